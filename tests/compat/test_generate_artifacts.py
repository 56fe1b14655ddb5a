import numpy as np
import onnx
import pytest

import workbench as wb
from tests.compat.test_generate_support import generated_gradients, run_generated
from tests.support import assert_close, floats, ints, make_proto, node, run_onnxruntime
from workbench.checkpoints.ort_format import read_ort_checkpoint
from workbench.compat.onnxruntime.training.artifacts import LossType, OptimType, generate_artifacts
from workbench.errors import ArgumentError, FileError, ModelError

X, TARGET = floats(4, 3), floats(4, 2)
WEIGHTS = {"w": floats(3, 2), "shift": floats(2), "b": floats(2, seed=1)}
DENSE = [
    node("Gemm", ["x", "w", "b"], ["product"]),
    node("Add", ["product", "shift"], ["hidden"]),
]


def network(*last, outputs=("y",), weights=WEIGHTS, **options):
    nodes = [*DENSE, *(last or [node("Tanh", ["hidden"], ["y"])])]
    return make_proto(nodes, {"x": X}, outputs, weights, free=1, **options)


def generate(folder, model=None, requires_grad=("w", "b"), **options):
    options = {"loss": LossType.MSELoss, "artifact_directory": folder} | options
    generate_artifacts(network() if model is None else model, requires_grad, **options)


def names(folder, kind, side):
    return [value.name for value in getattr(onnx.load(folder / f"{kind}_model.onnx").graph, side)]


def test_inputs_and_outputs_come_in_onnx_runtimes_order(tmp_path):
    generate(
        tmp_path, None, ["b", "w"], frozen_params=["shift"], additional_output_names=["hidden"]
    )
    first = ["x", "target", "w", "shift", "b"]
    buffers = ["w_grad.accumulation.buffer", "b_grad.accumulation.buffer"]
    assert names(tmp_path, "training", "input") == [*first, *buffers, "lazy_reset_grad"]
    assert names(tmp_path, "eval", "input") == first
    loss, *others = names(tmp_path, "training", "output")
    assert others == ["hidden", "w_grad.accumulation.out", "b_grad.accumulation.out"]
    assert names(tmp_path, "eval", "output") == [loss, "hidden"]


def test_unlisted_initializers_stay_constants(tmp_path):
    generate(tmp_path, requires_grad=["w"], frozen_params=["b"])
    saved = read_ort_checkpoint(tmp_path / "checkpoint")
    assert (list(saved.trainable), list(saved.frozen)) == (["w"], ["b"])
    assert "shift" in names(tmp_path, "training", "initializer")


def test_the_optional_files_and_the_prefix(tmp_path):
    generate(tmp_path, optimizer=OptimType.SGD, nominal_checkpoint=True, prefix="a_")
    graphs = {f"a_{kind}_model.onnx" for kind in ["training", "eval", "optimizer"]}
    assert {x.name for x in tmp_path.iterdir()} == {*graphs, "a_checkpoint", "a_nominal_checkpoint"}
    assert read_ort_checkpoint(tmp_path / "a_nominal_checkpoint").nominal


def test_the_callers_model_is_left_as_it_was(tmp_path):
    model = network()
    generate(tmp_path, model)
    assert model == network()


def test_a_path_brings_its_external_data(tmp_path):
    onnx.save(network(), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    generate(tmp_path, str(tmp_path / "m.onnx"))
    (y,) = run_generated(tmp_path, "eval", {"x": X}, ["y"])
    assert_close(y, wb.load(network()).run(X)["y"])


@pytest.mark.parametrize("rows", [1, 5])
def test_one_graph_serves_every_batch_size(rows, tmp_path):
    generate(tmp_path)
    x, target, model = floats(rows, 3), floats(rows, 2), wb.load(network(), engine="reference")
    seed = 2 * (model.run(x)["y"] - target) / target.size
    found = generated_gradients(tmp_path, {"x": x, "target": target})
    assert_close(found, model.gradients(x, seed, wrt=["w", "b"]))


def test_loss_input_names_pick_the_prediction_and_name_the_target(tmp_path):
    generate(
        tmp_path, network(outputs=["y", "hidden", "product"]), loss_input_names=["hidden", "t"]
    )
    (loss,) = run_generated(tmp_path, "training", {"x": X, "t": TARGET})
    assert_close(loss, np.mean((X @ WEIGHTS["w"] + WEIGHTS["b"] + WEIGHTS["shift"] - TARGET) ** 2))


def test_a_parameter_that_the_loss_ignores_has_a_gradient_of_zero(tmp_path):
    generate(tmp_path, requires_grad=["w", "shift"], loss_input_names=["product"])
    assert not generated_gradients(tmp_path, {"x": X, "target": TARGET})["shift"].any()


def test_dropout_passes_the_gradient_where_it_kept_the_value_and_is_off_in_eval(tmp_path):
    weights = WEIGHTS | {"ratio": np.float32(0.25), "on": np.True_}
    generate(tmp_path, network(node("Dropout", ["hidden", "ratio", "on"], ["y"]), weights=weights))
    nodes = onnx.load(tmp_path / "training_model.onnx").graph.node
    mask = next(x.output[1] for x in nodes if x.op_type == "Dropout")
    found = generated_gradients(tmp_path, {"x": X, "target": TARGET}, also=["y", mask])
    assert_close(found["b"], (2 * (found["y"] - TARGET) / TARGET.size * found[mask] / 0.75).sum(0))
    nodes = onnx.load(tmp_path / "eval_model.onnx").graph.node
    assert [x.input for x in nodes if x.op_type == "Dropout"] == [["hidden", "ratio"]]


NORM = {"scale": floats(2, seed=2), "mean": floats(2, seed=3), "var": floats(2, low=1, high=2)}


def normalized(extra_outputs=(), opset=21, before=(), weights=NORM, **attributes):
    inputs = ["hidden", "scale", "shift", "mean", "var"]
    norm = node("BatchNormalization", inputs, ["y", *extra_outputs], **attributes)
    return network(*before, norm, weights=WEIGHTS | weights, opset=opset)


@pytest.mark.parametrize(
    "model",
    [normalized(), normalized("mv", training_mode=1), normalized("mvst", opset=12)],
    ids=["eval mode", "training mode", "five outputs"],
)
def test_batch_normalization_trains_on_the_batch_and_evaluates_on_running_statistics(
    model, tmp_path
):
    generate(tmp_path, model, frozen_params=["mean", "var"], additional_output_names=["y"])
    hidden = X @ WEIGHTS["w"] + WEIGHTS["b"] + WEIGHTS["shift"]

    def expected(mean, variance):
        return (hidden - mean) / np.sqrt(variance + 1e-5) * NORM["scale"] + WEIGHTS["shift"]

    (y,) = run_generated(tmp_path, "training", {"x": X}, ["y"])
    assert_close(y, expected(hidden.mean(0), hidden.var(0)))
    feeds = {"x": X, "target": TARGET} | {k: (WEIGHTS | NORM)[k] for k in ["w", "b", "mean", "var"]}
    y = run_onnxruntime(tmp_path / "eval_model.onnx", feeds)["y"]
    assert_close(y, expected(NORM["mean"], NORM["var"]))


def test_running_statistics_are_frozen_even_if_listed_as_trainable(tmp_path):
    generate(tmp_path, normalized(), [*WEIGHTS, *NORM])
    assert list(read_ort_checkpoint(tmp_path / "checkpoint").frozen) == ["mean", "var"]


def test_running_statistics_that_cannot_move_are_warned_of(tmp_path):
    with pytest.warns(UserWarning, match="'mean', 'var'.*frozen_params"):
        generate(tmp_path, normalized())


def test_a_statistic_that_copies_a_weight_gets_memory_of_its_own(tmp_path):
    weights = {"scale": NORM["var"], "mean": NORM["mean"]}
    model = normalized(before=[node("Identity", ["scale"], ["var"])], weights=weights)
    generate(tmp_path, model, ["scale"], frozen_params=["mean"])
    saved = read_ort_checkpoint(tmp_path / "checkpoint")
    assert (list(saved.trainable), list(saved.frozen)) == (["scale"], ["mean", "var"])


@pytest.mark.parametrize(("opset", "written"), [(9, 14), (17, 17), (24, 21)])
def test_opsets_and_ir_versions_are_brought_into_range(opset, written, tmp_path):
    generate(tmp_path, network(opset=opset, ir_version=12), optimizer=OptimType.AdamW)
    for path in tmp_path.glob("*.onnx"):
        model = onnx.load(path)
        assert model.ir_version == 10
        assert {x.domain: x.version for x in model.opset_import}[""] == written


def test_every_node_without_a_gradient_is_listed(tmp_path):
    model = network(
        node("Mod", ["x", "x"], ["aside"], "off the path", fmod=1),
        node("Mod", ["hidden", "shift"], ["a"], "first", fmod=1),
        node("Cast", ["a"], ["wide"], "second", to=onnx.TensorProto.DOUBLE),
        node("Cast", ["wide"], ["c"], to=onnx.TensorProto.FLOAT),
        node("Einsum", ["c"], ["y"], equation="ii->i"),
        outputs=["y", "aside"],
    )
    with pytest.raises(ModelError) as error:
        generate(tmp_path, model, loss=None)
    for phrase in ["Mod, node 'first'", "'second': 'wide' is float64", "gives 'y': the term 'ii'"]:
        assert phrase in str(error.value)
    assert "off the path" not in str(error.value)
    assert not list(tmp_path.iterdir())


def test_an_equation_that_does_not_fit_is_refused(tmp_path):
    with pytest.raises(ModelError, match="'ijk->ij' does not fit"):
        generate(tmp_path, network(node("Einsum", ["hidden"], ["y"], equation="ijk->ij")))


def test_a_map_beside_the_path_to_the_loss_is_no_obstacle(tmp_path):
    to_map = node("ZipMap", ["y"], ["map"], domain="ai.onnx.ml", classlabels_int64s=[0, 1])
    model = network(node("Tanh", ["hidden"], ["y"]), to_map)
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
    generate(tmp_path, model)
    assert generated_gradients(tmp_path, {"x": X, "target": TARGET})["w"].any()


def test_a_weight_that_is_read_inside_a_branch_is_not_overlooked(tmp_path):
    branch = make_proto([node("Neg", ["hidden"], ["inner"])], {}, ["inner"]).graph
    choice = node("If", ["on"], ["chosen"], then_branch=branch, else_branch=branch)
    last = node("Add", ["chosen", "product"], ["y"])
    with pytest.raises(ModelError, match="If, the node that gives 'chosen'"):
        generate(tmp_path, network(choice, last, weights=WEIGHTS | {"on": np.True_}))


@pytest.mark.parametrize(
    ("options", "kind", "phrase"),
    [
        ({"ort_format": True}, ArgumentError, "use the .onnx files"),
        ({"custom_op_library": "ops.so"}, ArgumentError, "register_operator"),
        ({"requires_grad": ["shifd"]}, ArgumentError, "Did you mean 'shift'"),
        ({"requires_grad": "w"}, ArgumentError, "list of names"),
        ({"requires_grad": None}, ArgumentError, "depends on nothing in requires_grad"),
        ({"frozen_params": ["w"]}, ArgumentError, "Both requires_grad and frozen_params list 'w'"),
        ({"loss": "mse"}, ArgumentError, "LossType"),
        ({"optimizer": "sgd"}, ArgumentError, "OptimType"),
        ({"additional_output_names": ["hiden"]}, ArgumentError, "Did you mean 'hidden'"),
        ({"artifact_directory": "no/such/folder"}, FileError, "Create it first"),
        ({"model": "no such model.onnx"}, FileError, "There is no file"),
        ({"model": network(outputs=["y", "hidden", "product"])}, ArgumentError, "loss_input_names"),
        (
            {"model": network(weights=WEIGHTS | {"n": ints(1)}), "requires_grad": ["n"]},
            ArgumentError,
            "Only float32",
        ),
        (
            {"model": network(node("Swish", ["hidden"], ["y"]), opset=24)},
            ModelError,
            "opset 24 and cannot be converted to 21",
        ),
    ],
)
def test_a_refusal_names_the_way_out_and_writes_nothing(options, kind, phrase, tmp_path):
    with pytest.raises(kind, match=phrase):
        generate(tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_a_file_that_cannot_be_written_leaves_the_old_graphs(tmp_path):
    (tmp_path / "training_model.onnx").write_bytes(b"old")
    (tmp_path / "checkpoint").mkdir()
    with pytest.raises(FileError):
        generate(tmp_path)
    assert (tmp_path / "training_model.onnx").read_bytes() == b"old"


@pytest.mark.outside_data
@pytest.mark.parametrize("name", ["mlp", "cnn", "transformer", "regression"])
def test_the_graphs_give_what_onnx_runtimes_own_gave(name, outside_data, tmp_path):
    folder = outside_data / "ort-artifacts" / name
    recorded = np.load(folder / "expected.npz")
    trainable = recorded["trainable_names"].tolist()
    frozen = [x for x in recorded["param_names"].tolist() if x not in trainable]
    loss = LossType.MSELoss if name == "regression" else LossType.CrossEntropyLoss
    generate_artifacts(folder / "forward.onnx", trainable, frozen, loss, None, tmp_path)
    assert names(tmp_path, "training", "input") == names(folder, "training", "input")
    feeds = {x: recorded[f"feed/{x}"][0] for x in recorded["input_names"].tolist()}
    found = generated_gradients(tmp_path, feeds)
    assert_close(found, {x: recorded[f"grad/{x}"] for x in trainable})
