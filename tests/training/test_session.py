import numpy as np
import onnx
import pytest

import workbench as wb
from tests.support import (
    assert_close,
    floats,
    make_proto,
    node,
    run_onnxruntime,
    small_batch,
    small_classifier,
    state_of,
)
from workbench.backends.cpu.runtime import threads

BATCH = small_batch()
X, Y = BATCH.values()


@pytest.fixture(params=["auto", "reference"])
def session(request, tmp_path):
    small_classifier().save(tmp_path / "model.onnx")
    session = wb.TrainingSession(wb.load(tmp_path / "model.onnx", engine=request.param))
    session.step(small_batch(seed=1))
    return session


def grads_of(session):
    return {name: parameter.grad for name, parameter in session.parameters.items()}


def test_the_loss_and_gradients_match_a_float64_calculation(session):
    def loss(p):
        logits = np.tanh(X @ p["dense1.weight"].T + p["dense1.bias"]) @ p["dense2.weight"].T
        logits += p["dense2.bias"]
        return np.mean(np.log(np.exp(logits).sum(1)) - logits[range(len(Y)), Y])

    values = {name: x.astype(np.float64) for name, x in session.get_parameters().items()}
    assert session.step(BATCH) == pytest.approx(loss(values), rel=1e-6)
    for name, value in values.items():
        step = 1e-6 * floats(*value.shape).astype(np.float64)
        change = loss({**values, name: value + step}) - loss({**values, name: value - step})
        assert np.sum(session.parameters[name].grad * step) == pytest.approx(change / 2, rel=1e-4)


def test_step_is_reset_train_step_and_optimizer_step(session):
    start = session.snapshot()
    loss = session.step(BATCH)
    after_step = session.get_parameters(), grads_of(session), session.history.loss
    session.restore(start)
    session.reset_grad()
    assert session.train_step(BATCH)["loss"] == loss
    session.optimizer_step()
    assert_close(session.get_parameters(), after_step[0], 1e-6)
    assert_close(grads_of(session), after_step[1], 1e-6)
    assert_close(session.history.loss, after_step[2], 0)
    assert session.step_count == 2


def test_train_steps_add_up_and_only_the_optimizer_moves_parameters(session):
    before = session.get_parameters()
    session.reset_grad()
    first = session.train_step(BATCH)
    once = grads_of(session)
    assert session.train_step(BATCH) == first == session.eval_step(BATCH)
    assert_close(grads_of(session), {name: 2 * grad for name, grad in once.items()}, 0)
    assert_close(session.get_parameters(), before, 0)
    assert session.training_input_names == session.eval_input_names == ["input", "labels"]
    assert session.training_output_names == session.eval_output_names == ["loss"]


WRONG_FEEDS = {
    "name": ({"x": X, "labels": Y}, "no input 'x', and 'input' must be given"),
    "no labels": ({"input": X}, "'labels' must be given"),
    "bare array": (X, "Expected a dict with the inputs 'input', 'labels'"),
    "shape": ({"input": X[:, :4], "labels": Y}, r"'input' has shape \(8, 4\).*\(batch, 6\)"),
    "label count": ({"input": X, "labels": Y[:5]}, r"shape \(5,\), but must have \(8,\)"),
    "no probabilities": ({"input": X, "labels": 1 - np.eye(3)[Y]}, "bce_with_logits"),
    "text": ({"input": X, "labels": Y.astype(str)}, "'labels' holds text"),
    "fraction": ({"input": X, "labels": Y * 0 + 1.5}, "cannot hold the 1.5"),
    "large label": ({"input": X, "labels": [0] * 7 + [3]}, r"Label 3 at position \[7\].* 0 to 2"),
    "negative label": ({"input": X, "labels": [-1] * 8}, r"Label -1 at position \[0\]"),
    "empty": ({"input": X[:0], "labels": Y[:0]}, "batch is empty"),
}


@pytest.mark.parametrize(("feeds", "message"), WRONG_FEEDS.values(), ids=WRONG_FEEDS)
def test_wrong_feeds_are_explained_and_change_nothing(session, feeds, message):
    before = state_of(session)
    for step in (session.step, session.train_step, session.eval_step):
        with pytest.raises(wb.WorkbenchError, match=message):
            step(feeds)
    assert state_of(session) == before


@pytest.mark.parametrize(("poison", "message"), [(np.nan, "loss is NaN"), (np.inf, "gradients is")])
def test_nan_never_reaches_the_parameters(session, poison, message):
    before, x = state_of(session), X.copy()
    x[3, 2] = poison
    for step in (session.step, session.train_step):
        with pytest.raises(wb.WorkbenchError, match=message):
            step({"input": x, "labels": Y})
    assert state_of(session) == before


def test_an_interrupt_just_after_the_update_leaves_a_whole_step(monkeypatch):
    calm, interrupted = (wb.TrainingSession(small_classifier()) for _ in range(2))
    calm.step(BATCH)
    run = threads.run

    def run_then_interrupt(*arguments):
        run(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(threads, "run", run_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        interrupted.step(BATCH)
    assert state_of(interrupted) == state_of(calm)


def test_the_buffer_is_every_parameter_in_order_and_swaps_in(session):
    buffer, loss = session.get_contiguous_parameters(), session.eval_step(BATCH)
    assert_close(buffer, np.concatenate([p.value.ravel() for p in session.parameters.values()]), 0)
    assert session.parameters_size() == len(buffer) == 93
    session.load_parameters_buffer(np.zeros(93))
    assert session.eval_step(BATCH)["loss"] == pytest.approx(np.log(3))
    session.load_parameters_buffer(buffer.tobytes())
    assert session.eval_step(BATCH) == loss


@pytest.mark.parametrize(
    ("buffer", "message"),
    [
        (np.zeros(92), "has 92 values.* 93 parameters"),
        (np.zeros((93, 1)), r"shape \(93, 1\)"),
        (bytes(93), "has 93 bytes.* take 372"),
        (["a"] * 93, "holds text"),
    ],
)
def test_a_wrong_buffer_is_explained_and_changes_nothing(session, buffer, message):
    before = state_of(session)
    with pytest.raises(wb.WorkbenchError, match=message):
        session.load_parameters_buffer(buffer)
    assert state_of(session) == before


def test_parameters_load_by_name_all_or_not_at_all(session):
    before = state_of(session)
    for wrong, message in [("dense2.bais", "Did you mean"), ("dense2.weight", "Transpose it")]:
        with pytest.raises(wb.WorkbenchError, match=message):
            session.load_parameters({"dense1.bias": np.ones(9), wrong: np.ones((9, 3))})
    assert state_of(session) == before
    session.load_parameters({"dense2.weight": np.zeros((3, 9))})
    session.parameters["dense2.bias"].value = [1, 2, 3]
    assert session.predict(BATCH)["output"].tolist() == [[1, 2, 3]] * 8


def test_frozen_parameters_stay_put_and_keep_their_place_in_the_buffer():
    session = wb.TrainingSession(small_classifier(), trainable=["dense2.*"])
    before = session.get_contiguous_parameters()
    session.step(BATCH)
    moved = session.get_contiguous_parameters() != before
    assert moved.tolist() == [False] * 63 + [True] * 30
    assert session.parameters["dense1.bias"].grad is None
    session.load_parameters_buffer(before[63:], trainable_only=True)
    assert_close(session.get_contiguous_parameters(), before, 0)
    with pytest.raises(wb.WorkbenchError, match=r"'conv\*' matches no weight"):
        wb.TrainingSession(small_classifier(), trainable="conv*")


def test_a_new_learning_rate_acts_at_once():
    session = wb.TrainingSession(small_classifier(), optimizer=wb.SGD(lr=1))
    session.step(BATCH)
    session.learning_rate = 0.25
    bias = session.parameters["dense2.bias"]
    before = bias.value
    session.step(BATCH)
    assert_close(bias.value, before - 0.25 * bias.grad)
    with pytest.raises(wb.WorkbenchError, match="lr must be"):
        session.learning_rate = float("nan")
    assert session.learning_rate == 0.25


def test_the_export_is_plain_onnx_that_onnxruntime_runs_alike(session, tmp_path):
    for outputs in (None, ["tanh1"]):
        session.export(tmp_path / "out.onnx", outputs)
        onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
        expected = session.predict(X, outputs)
        assert_close(run_onnxruntime(tmp_path / "out.onnx", {"input": X}), expected)
    assert len(onnx.load(tmp_path / "out.onnx").graph.initializer) == 2


def test_the_loss_attaches_before_a_final_softmax():
    layers = [wb.nn.Dense(3)]
    plain, ending = (
        wb.TrainingSession(wb.nn.sequential((6,), layers + more))
        for more in ([], [wb.nn.Softmax()])
    )
    assert [plain.step(BATCH) for _ in range(3)] == [ending.step(BATCH) for _ in range(3)]
    assert_close(ending.to_model().run(X)["output"].sum(1), np.ones(8, "f"))


def test_mse_compares_each_sample_with_its_own_target():
    session = wb.TrainingSession(wb.nn.sequential((6,), [wb.nn.Dense(1)]), loss="mse")
    expected = np.mean((session.predict(X)["output"][:, 0] - X[:, 0]) ** 2)
    assert session.eval_step({"input": X, "labels": X[:, 0]})["loss"] == pytest.approx(expected)


def test_a_model_may_compute_its_own_loss():
    nodes = [node("MatMul", ["x", "w"], ["p"]), node("ReduceSumSquare", ["p"], ["y"])]
    model = wb.load(make_proto(nodes, {"x": X}, ["y"], {"w": floats(6, 2)}))
    session = wb.TrainingSession(model, loss=None)
    assert session.step(X) == pytest.approx(np.sum((X @ floats(6, 2)) ** 2))
    assert_close(session.parameters["w"].grad, 2 * X.T @ X @ floats(6, 2))
