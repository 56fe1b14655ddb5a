"""`onnxruntime.training.api`, on artifacts that are generated here."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.support import assert_close, run_onnxruntime, small_batch, small_classifier
from workbench.compat.onnxruntime.training import api, artifacts, onnxblock

BATCH = small_batch()
X, Y = BATCH.values()
WEIGHTS = ["dense1.weight", "dense2.weight", "dense2.bias"]


def generate(folder, **options):
    small_classifier().save(folder / "forward.onnx")
    defaults = {"loss": artifacts.LossType.CrossEntropyLoss, "optimizer": artifacts.OptimType.SGD}
    artifacts.generate_artifacts(
        onnx.load(folder / "forward.onnx"),
        requires_grad=WEIGHTS,
        frozen_params=["dense1.bias"],
        artifact_directory=folder,
        **{**defaults, **options},
    )


@pytest.fixture
def objects(tmp_path):
    generate(tmp_path)
    state = api.CheckpointState.load_checkpoint(tmp_path / "checkpoint")
    module = api.Module(tmp_path / "training_model.onnx", state, tmp_path / "eval_model.onnx")
    return state, module, api.Optimizer(tmp_path / "optimizer_model.onnx", module)


@pytest.mark.parametrize(
    ("kind", "loss", "labels"),
    [
        ("CrossEntropyLoss", "cross_entropy", Y),
        ("MSELoss", "mse", X[:, :3]),
        ("BCEWithLogitsLoss", "bce_with_logits", X[:, :3] > 0),
    ],
)
def test_generated_artifacts_train_as_the_plain_model_does(tmp_path, kind, loss, labels):
    clipped = onnxblock.optim.SGD(clip_grad=onnxblock.optim.ClipGradNorm(0.1))
    generate(tmp_path, loss=artifacts.LossType[kind], optimizer=clipped, prefix="a_")
    supplied = wb.TrainingSession.from_artifacts(tmp_path)
    plain = wb.TrainingSession(
        small_classifier(), loss=loss, optimizer=wb.SGD(), trainable=WEIGHTS, clip_norm=0.1
    )
    for session in (supplied, plain):
        session.learning_rate = 0.5
        session.fit((X, labels), epochs=3, batch_size=5, progress=False)
    assert_close(supplied.history.loss, plain.history.loss)
    assert_close(supplied.predict(X), plain.predict(X))
    norm = np.sqrt(sum(np.sum(supplied.parameters[name].grad ** 2) for name in WEIGHTS))
    assert norm == pytest.approx(0.1, rel=1e-4), "the graph clips the gradient buffers themselves"


def test_a_lazy_reset_takes_effect_at_the_next_train_step(objects):
    state, module, _ = objects
    bias = state.parameters["dense2.bias"]
    assert module(X, Y) == module(X, Y)
    twice = bias.grad
    module.lazy_reset_grad()
    with pytest.raises(wb.WorkbenchError, match="Label 9"):
        module(X, Y * 0 + 9)
    module.eval()(X, Y)
    assert_close(bias.grad, twice, 0)
    module.train()(X, Y)
    assert_close(2 * bias.grad, twice)


def test_parameters_are_live_and_can_be_assigned(objects, tmp_path):
    state, module, optimizer = objects
    assert [name for name, _ in state.parameters] == sorted([*WEIGHTS, "dense1.bias"])
    assert state.parameters["dense1.bias"].grad is None
    view = state.parameters["dense2.bias"].data
    state.parameters["dense2.bias"] = np.zeros(3)
    module(X, Y)
    optimizer.step()
    assert_close(view, -0.001 * state.parameters["dense2.bias"].grad, 1e-9)
    with pytest.raises(KeyError):
        state.parameters["absent"]

    module.copy_buffer_to_parameters(np.zeros(module.get_parameters_size()))
    module.export_model_for_inferencing(tmp_path / "out.onnx", ["output"])
    assert not run_onnxruntime(tmp_path / "out.onnx", {"input": X})["output"].any()


def test_a_label_of_minus_one_is_ignored_and_one_too_large_is_refused(objects):
    module = objects[1]
    assert module(X, [*Y[:5], -1, -1, -1]) == pytest.approx(module(X[:5], Y[:5]))
    with pytest.raises(wb.WorkbenchError, match="Label 3"):
        module(X, Y * 0 + 3)


def test_the_scheduler_takes_its_arguments_in_the_documented_order(objects):
    optimizer, rates = objects[2], []
    scheduler = api.LinearLRScheduler(optimizer, 2, 6, 0.1)
    for _ in range(8):
        rates.append(optimizer.get_learning_rate())
        optimizer.step()
        scheduler.step()
        scheduler.step()
    assert rates == pytest.approx([0, 0.05, 0.1, 0.075, 0.05, 0.025, 0, 0])
    with pytest.raises(wb.WorkbenchError, match="swap them back"):
        api.LinearLRScheduler(optimizer, 6, 2, 0.1)


def test_modules_on_one_state_share_gradients_and_steps(objects, tmp_path):
    state, module, optimizer = objects
    second = api.Module(
        tmp_path / "training_model.onnx", state, tmp_path / "eval_model.onnx"
    ).eval()
    module(X, Y)
    optimizer.step()
    assert second(X, Y) == module.eval()(X, Y)
    assert state.parameters["dense2.bias"].grad.any()
    api.CheckpointState.save_checkpoint(
        state, tmp_path / "checkpoint", include_optimizer_state=True
    )
    assert wb.TrainingSession.from_artifacts(tmp_path).step_count == 1
