import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.compat.test_generate_support import generated_gradients, run_generated
from tests.support import assert_close, floats, ints, make_proto, node
from workbench.checkpoints.ort_format import read_ort_checkpoint
from workbench.compat.onnxruntime.training import artifacts, onnxblock
from workbench.compat.onnxruntime.training.onnxblock import loss, optim
from workbench.errors import ArgumentError, CheckpointError

SCORES, TARGET = 3 * floats(4, 3), floats(4, 3, low=0, high=1)
LABELS, WEIGHT = ints(0, 2, 1, 2), np.array([0.5, 1, 2], np.float32)


def model_of(scores):
    return make_proto([node("Identity", ["w"], ["y"])], {}, ["y"], {"w": scores})


def generate(folder, block, scores=SCORES, optimizer=None):
    artifacts.generate_artifacts(model_of(scores), ["w"], None, block, optimizer, folder)


def test_the_public_names():
    assert artifacts.__all__ == ["LossType", "OptimType", "generate_artifacts"]
    assert loss.__all__ == ["BCEWithLogitsLoss", "CrossEntropyLoss", "L1Loss", "MSELoss"]
    assert optim.__all__ == ["SGD", "AdamW", "ClipGradNorm"]


def binary(x, positive=1):
    return positive * TARGET * np.logaddexp(0, -x) + (1 - TARGET) * np.logaddexp(0, x)


def surprise(x):
    return np.logaddexp.reduce(x, axis=1) - x[range(4), LABELS]


@pytest.mark.parametrize(
    ("block", "formula"),
    [
        (artifacts.LossType.MSELoss, lambda x: np.mean((x - TARGET) ** 2)),
        (artifacts.LossType.L1Loss, lambda x: np.mean(np.abs(x - TARGET))),
        (artifacts.LossType.BCEWithLogitsLoss, lambda x: np.mean(binary(x))),
        (artifacts.LossType.CrossEntropyLoss, lambda x: np.mean(surprise(x))),
        (loss.MSELoss("sum"), lambda x: np.sum((x - TARGET) ** 2)),
        (loss.L1Loss("none"), lambda x: np.abs(x - TARGET)),
        (loss.BCEWithLogitsLoss(WEIGHT, "sum", 3), lambda x: np.sum(WEIGHT * binary(x, 3))),
        (loss.CrossEntropyLoss(WEIGHT), lambda x: np.average(surprise(x), weights=WEIGHT[LABELS])),
        (loss.CrossEntropyLoss(None, "none", 2), lambda x: surprise(x) * (LABELS != 2)),
    ],
)
def test_a_loss_and_its_gradient_follow_the_formula(block, formula, tmp_path):
    generate(tmp_path, block)
    name = onnx.load(tmp_path / "eval_model.onnx").graph.input[0].name
    feeds, x = {name: {"target": TARGET, "labels": LABELS}[name]}, SCORES.astype(np.float64)
    for kind in ["training", "eval"]:
        assert_close(run_generated(tmp_path, kind, feeds)[0], np.float32(formula(x)))
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    slopes = [np.sum(formula(x + step) - formula(x - step)) / 2e-6 for step in steps]
    assert_close(generated_gradients(tmp_path, feeds)["w"], np.float32(slopes).reshape(x.shape))


def test_binary_cross_entropy_stays_finite_at_large_logits(tmp_path):
    generate(tmp_path, loss.BCEWithLogitsLoss(reduction="none"), np.float32([20, 200, -200, -200]))
    feeds = {"target": np.float32([1, 0, 1, 0])}
    assert_close(run_generated(tmp_path, "training", feeds)[0], np.float32([0, 200, 200, 0]))
    assert_close(generated_gradients(tmp_path, feeds)["w"], np.float32([0, 1, -1, 0]))


def test_a_label_of_minus_one_is_ignored_by_default(tmp_path):
    generate(tmp_path, loss.CrossEntropyLoss())
    (found,) = run_generated(tmp_path, "eval", {"labels": ints(0, 2, 1, -1)})
    assert_close(found, surprise(SCORES)[:3].mean())


def test_labels_have_the_shape_of_the_scores_without_the_class_axis(tmp_path):
    generate(tmp_path, loss.CrossEntropyLoss(), floats(2, 3, 4, 5))
    labels = onnx.load(tmp_path / "training_model.onnx").graph.input[0]
    assert labels == helper.make_tensor_value_info("labels", onnx.TensorProto.INT64, [2, 4, 5])


def optimizer_graph(folder, block):
    generate(folder, loss.MSELoss(), optimizer=block)
    return onnx.load(folder / "optimizer_model.onnx").graph


def test_adamw_has_onnx_runtimes_defaults(tmp_path):
    graph = optimizer_graph(tmp_path, artifacts.OptimType.AdamW)
    found = {a.name: helper.get_attribute_value(a) for a in graph.node[0].attribute}
    expected = {"alpha": 0.9, "beta": 0.999, "epsilon": 1e-6, "weight_decay": 0}
    assert found == pytest.approx(expected | {"correct_bias": 1, "adam_mode": 1})
    moments = ["first_order_moments", "second_order_moments"]
    assert [x.name for x in graph.input] == [
        "learning_rate",
        "step",
        "params",
        "gradients",
        *moments,
    ]


def test_clipping_comes_before_the_update(tmp_path):
    clip, update = optimizer_graph(tmp_path, optim.SGD(optim.ClipGradNorm(2))).node
    assert (clip.op_type, clip.attribute[0].f) == ("InplaceClipGradNorm", 2)
    assert update.input == ["learning_rate", "params", clip.output[0]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: loss.MSELoss("average"),
        lambda: loss.CrossEntropyLoss(ignore_index="pad"),
        lambda: loss.BCEWithLogitsLoss(weight="sum"),
        lambda: optim.AdamW(betas=(0.9, 1)),
        lambda: optim.AdamW(eps=float("nan")),
        lambda: optim.SGD(clip_grad=1.0),
    ],
)
def test_a_block_refuses_a_bad_setting(make):
    with pytest.raises(ArgumentError, match="must be"):
        make()


def test_a_checkpoint_goes_from_tensors_to_a_models_initializers(tmp_path):
    tensors = [numpy_helper.from_array(TARGET, "w")], [numpy_helper.from_array(WEIGHT, "other")]
    onnxblock.save_checkpoint(tensors, tmp_path / "c")
    assert list(read_ort_checkpoint(tmp_path / "c").frozen) == ["other"]
    model = model_of(SCORES)
    onnxblock.load_checkpoint_to_model(tmp_path / "c", model)
    assert model == model_of(TARGET)


@pytest.mark.parametrize(
    ("name", "nominal", "phrase"),
    [("w", True, "nominal"), ("w", False, "shape or type differs"), ("v", False, "no such")],
)
def test_a_checkpoint_that_does_not_fit_changes_nothing(name, nominal, phrase, tmp_path):
    tensors = [numpy_helper.from_array(WEIGHT, name)], []
    onnxblock.save_checkpoint(tensors, tmp_path / "c", nominal)
    model = model_of(SCORES)
    with pytest.raises(CheckpointError, match=phrase):
        onnxblock.load_checkpoint_to_model(tmp_path / "c", model)
    assert model == model_of(SCORES)
