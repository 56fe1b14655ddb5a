"""What shapes an update: schedules, clipping, accumulation, freezing, and training modes."""

from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from tests.support import (
    assert_close,
    floats,
    make_proto,
    node,
    parse,
    run_onnxruntime,
    small_batch,
    small_classifier,
    state_of,
)
from workbench import schedules

BATCH = small_batch(12)
X, Y = BATCH.values()


def sgd_session(model=None, lr=1.0, **options):
    return wb.TrainingSession(model or small_classifier(), optimizer=wb.SGD(lr=lr), **options)


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        (schedules.Constant(warmup_steps=4), [0.25, 0.5, 0.75, 1, 1, 1]),
        (schedules.Linear(4, warmup_steps=2), [0.5, 1, 1, 0.5, 0, 0]),
        (schedules.Cosine(3, final=0.2), [1, 0.8, 0.4, 0.2, 0.2, 0.2]),
        (schedules.Step(2, gamma=0.5), [1, 1, 0.5, 0.5, 0.25, 0.25]),
        (lambda step: 1 / (1 + step), [1, 1 / 2, 1 / 3, 1 / 4, 1 / 5, 1 / 6]),
    ],
)
def test_a_schedule_scales_each_update_and_continues_from_a_checkpoint(schedule, factors, tmp_path):
    session = sgd_session(lr=0.5, schedule=schedule)
    for factor in factors:
        assert session.learning_rate == pytest.approx(0.5 * factor)
        bias = session.parameters["dense2.bias"]
        before = bias.value
        session.step(BATCH)
        assert_close(bias.value, before - 0.5 * factor * bias.grad)
        session.save_checkpoint(tmp_path / "run")
        session = sgd_session(schedule=None if isinstance(schedule, schedules.Cosine) else schedule)
        session.load_checkpoint(tmp_path / "run")


def test_assigning_a_rate_ends_the_schedule():
    session = sgd_session(schedule=schedules.Step(1))
    session.learning_rate = 0.3
    session.step(BATCH)
    assert session.learning_rate == 0.3


@pytest.mark.parametrize("limit", [0.01, 100])
def test_clipping_limits_the_joint_norm_of_the_update(limit):
    session = sgd_session(clip_norm=limit)
    before = session.get_contiguous_parameters()
    session.step(BATCH)
    norm = np.sqrt(sum(np.sum(p.grad**2) for p in session.parameters.values()))
    moved = np.linalg.norm(session.get_contiguous_parameters() - before)
    assert moved == pytest.approx(min(limit, norm), rel=1e-3)


def test_accumulated_batches_of_any_sizes_equal_one_joined_batch():
    loss = wb.losses.CrossEntropy(ignore_index=2)
    joined, pieces = sgd_session(loss=loss), sgd_session(loss=loss, accumulate=3)
    for _ in range(2):
        joined.step(BATCH)
        for rows in np.split(np.arange(12), [2, 9]):
            assert pieces.step_count == joined.step_count - 1
            pieces.step({"input": X[rows], "labels": Y[rows]})
    assert_close(pieces.get_parameters(), joined.get_parameters())
    assert_close(pieces.history.loss, joined.history.loss)


def two_heads(**options):
    """Two losses whose labels weigh a batch in different ways, and one that counts samples."""
    proto = parse(
        """(float[n, 6] x) => (float[n, 3] a, float[n, 3] b, float[n, 3] c) {
            h = MatMul(x, w) t = Tanh(h) a = MatMul(t, u) b = MatMul(t, v) c = Mul(a, b) }""",
        w=floats(6, 5),
        u=floats(5, 3),
        v=floats(5, 3, seed=1),
    )
    loss = {
        "a": wb.losses.CrossEntropy(ignore_index=2),
        "b": wb.losses.CrossEntropy(weight=[1, 9, 0.1], scale=0.5),
        "c": "mse",
    }
    return sgd_session(wb.load(proto), lr=0.1, loss=loss, **options)


def headed(rows):
    ignoring = np.array([2, 2, 0, 1, 2, 0, 0, 1, 2, 2, 2, 1])
    feeds = {"x": X, "labels/a": ignoring, "labels/b": Y, "labels/c": floats(12, 3)}
    return {name: x[rows] for name, x in feeds.items()}


@pytest.mark.parametrize("cuts", [[2, 9], [5, 8, 11]])
def test_accumulating_a_dict_of_losses_equals_one_joined_batch(cuts, tmp_path):
    joined, pieces = two_heads(), two_heads(accumulate=len(cuts) + 1)
    for _ in range(2):
        joined.step(headed(slice(None)))
        for rows in np.split(np.arange(12), cuts):
            pieces.step(headed(rows))
            pieces.save_checkpoint(tmp_path / "run")
            (pieces := two_heads()).load_checkpoint(tmp_path / "run")
    assert_close(pieces.get_parameters(), joined.get_parameters())
    assert_close(pieces.history.loss, joined.history.loss)
    assert pieces._trainer.objective.loss_parts == 2  # the third needs no pass of its own


def test_losses_per_token_and_per_sample_accumulate_over_batches_of_different_lengths():
    text = """(float[n, t, 6] x) => (float[n, t, 3] a, float[n, 3] b) {
        a = MatMul(x, w) b = ReduceMean<axes = [1], keepdims = 0>(a) }"""
    model = wb.load(parse(text, opset=17, w=floats(6, 3)))
    batches = [
        {"x": floats(n, t, 6), "labels/a": floats(n, t, 3), "labels/b": floats(n, 3)}
        for n, t in [(2, 7), (3, 1)]
    ]

    def change(*outputs):
        session = sgd_session(model, loss=dict.fromkeys(outputs, "mse"), accumulate=2)
        for batch in batches:
            session.step({name: batch[name] for name in session.training_input_names})
        return session.parameters["w"].value - floats(6, 3)

    assert_close(change("a", "b"), change("a") + change("b"))


def test_pending_batches_from_a_checkpoint_without_their_parts_are_weighed_by_samples():
    session, first, second = two_heads(accumulate=2), headed(slice(4)), headed(slice(4, 12))
    grads = []
    for batch in (first, second):
        (alone := two_heads()).train_step(batch)
        grads.append(alone.parameters["w"].grad)
    session.step(first)
    snapshot = session.snapshot()
    slots = {key: x for key, x in snapshot.optimizer_state.items() if key.startswith("step/")}
    session.restore(replace(snapshot, optimizer_state=slots))
    session.step(second)
    assert_close(session.parameters["w"].grad, (grads[0] + 2 * grads[1]) / 3)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (wb.Adam(), wb.Adam(amsgrad=True)),
        (wb.RMSprop(), wb.RMSprop(momentum=0.9)),
        (wb.RMSprop(momentum=0.9), wb.RMSprop(centered=True)),
    ],
)
def test_an_optimizer_of_the_same_kind_keeps_every_slot_that_both_have(old, new):
    session = wb.TrainingSession(small_classifier(), optimizer=old)
    session.fit(BATCH, epochs=3, progress=False)
    before = session.snapshot().optimizer_state
    session.optimizer = new
    after = dict(session.snapshot().optimizer_state)
    assert after["second_moment/dense1.weight"].any()
    assert_close(after, {key: before.get(key, np.zeros_like(x)) for key, x in after.items()}, 0)


def test_a_momentum_that_sgd_gains_starts_undamped():
    session, bias = sgd_session(), "dense2.bias"
    session.step(BATCH)
    session.optimizer, before = wb.SGD(lr=1, momentum=0.9, dampening=0.5), session.get_parameters()
    session.step(BATCH)
    assert_close(session.parameters[bias].value, before[bias] - session.parameters[bias].grad)


def test_an_epoch_ends_with_an_update_for_what_is_left():
    pieces, joined = sgd_session(accumulate=4), sgd_session()
    pieces.fit(BATCH, epochs=2, batch_size=2, progress=False)
    joined.fit(BATCH, epochs=2, batch_size=8, progress=False)
    assert pieces.step_count == 4
    assert_close(pieces.get_parameters(), joined.get_parameters())


def test_freezing_removes_work_and_state_and_a_late_layer_starts_gently():
    session = wb.TrainingSession(small_classifier(), optimizer=wb.Adam(lr=0.01))
    session.step(BATCH)
    steps, state = len(session.profile(BATCH)), session.snapshot().optimizer_state
    session.freeze("dense1.*")
    kept = {name: x for name, x in state.items() if "dense2" in name}
    assert_close(dict(session.snapshot().optimizer_state), kept, 0)
    products = [row for row in session.profile(BATCH) if row.step.startswith("matmul")]
    assert len(products) == 3  # both layers forward, and the last one's weight gradient
    assert len(session.profile(BATCH)) < steps

    frozen = session.parameters["dense1.bias"].value
    for _ in range(30):
        session.step(BATCH)
    assert_close(session.parameters["dense1.bias"].value, frozen, 0)
    session.parameters["dense1.bias"].trainable = True
    session.step(BATCH)
    assert abs(session.parameters["dense1.bias"].value - frozen) == pytest.approx(0.01, rel=1e-3)


def test_with_everything_frozen_a_step_says_so():
    session = sgd_session()
    session.freeze("*")
    assert session.get_contiguous_parameters(trainable_only=True).size == 0
    with pytest.raises(wb.WorkbenchError, match="Every parameter is frozen"):
        session.step(BATCH)
    session.unfreeze("dense2.bias")
    session.step(BATCH)


def model_with(*middle, constants=None, **options):
    nodes = [node("MatMul", ["input", "u"], ["a"]), *middle, node("MatMul", ["b", "v"], ["y"])]
    weights = {"u": floats(6, 4), "v": floats(4, 3), **(constants or {})}
    return wb.load(make_proto(nodes, {"input": X}, ["y"], weights, free=1, **options))


STATISTICS = {
    "scale": floats(4),
    "bias": floats(4, seed=1),
    "mean": floats(4, seed=2),
    "variance": np.ones(4, "f"),
}


@pytest.mark.parametrize(
    ("exported", "batch_norm", "uses_batch"),
    [
        (1, "as_exported", True),
        (0, "as_exported", False),
        (0, "batch", True),
        (1, "running", False),
    ],
)
def test_batch_norm_follows_the_mode_in_train_steps_only(
    exported, batch_norm, uses_batch, tmp_path
):
    outputs = ["b", "new_mean", "new_variance"] if exported else ["b"]
    normalize = node(
        "BatchNormalization", ["a", *STATISTICS], outputs, training_mode=exported, momentum=0.75
    )
    session = sgd_session(model_with(normalize, constants=STATISTICS), lr=0, batch_norm=batch_norm)
    before = session.eval_step(BATCH)["loss"]
    assert (session.step(BATCH) != pytest.approx(before)) == uses_batch

    a, share = X @ floats(6, 4), 0.25 * uses_batch
    mean = (1 - share) * STATISTICS["mean"] + share * a.mean(0)
    variance = 1 - share + share * a.var(0)
    assert_close(session.parameters["mean"].value, mean)
    assert_close(session.parameters["variance"].value, variance)
    b = (a - mean) / np.sqrt(variance + 1e-5) * STATISTICS["scale"] + STATISTICS["bias"]
    assert_close(session.predict(X)["y"], b @ floats(4, 3))
    session.export(tmp_path / "out.onnx")
    assert_close(run_onnxruntime(tmp_path / "out.onnx", {"input": X})["y"], b @ floats(4, 3))

    state = state_of(session)
    with pytest.raises(wb.WorkbenchError, match="Label 7"):
        session.step({"input": X, "labels": Y * 0 + 7})
    assert state_of(session) == state


def test_dropout_is_seeded_in_train_steps_and_off_elsewhere(tmp_path):
    nodes = [node("Mul", ["x", "w"], ["a"]), node("Dropout", ["a", "ratio", "on"], ["y"])]
    ones = np.ones((1, 4000), np.float32)
    constants = {"w": ones, "ratio": np.float32(0.25), "on": np.array(True)}
    proto = make_proto(nodes, {"x": ones}, ["y"], constants, free=1)

    def masks(seed, engine="auto"):
        model = wb.load(proto, engine=engine)
        session = sgd_session(model, 0, loss=lambda y, _: wb.ops.sum(y), trainable="w", seed=seed)
        feeds, found = {"x": ones, "labels": [0]}, []
        for _ in range(2):
            assert session.step(feeds) == pytest.approx(session.parameters["w"].grad.sum())
            found.append(session.parameters["w"].grad[0])
        assert session.eval_step(feeds)["loss"] == 4000
        session.export(tmp_path / "out.onnx")
        assert_close(run_onnxruntime(tmp_path / "out.onnx", {"x": ones})["y"], ones)
        return np.array(found)

    first, other = masks(0), masks(1)
    assert np.unique(first) == pytest.approx([0, 4 / 3])
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.02)
    assert abs(np.corrcoef([*first, *other]) - np.eye(4)).max() < 0.06
    np.testing.assert_array_equal(masks(0, "reference"), first)


def test_float16_weights_train_on_a_float32_copy_and_export_as_float16(tmp_path):
    w = floats(6, 3).astype(np.float16)
    feeds = {"input": X.astype(np.float16)}
    proto = make_proto(
        [node("MatMul", ["input", "w"], ["y"])], feeds, [("y", np.float16)], {"w": w}
    )
    session = sgd_session(wb.load(proto), lr=1e-4)
    for _ in range(50):  # each too small for float16 to hold
        session.step(BATCH)
    value = session.parameters["w"].value
    assert value.dtype == np.float32
    assert_close(value - w, -50e-4 * session.parameters["w"].grad, 1e-4)
    assert_close(session.to_model().parameters["w"].value, value.astype(np.float16), 0)


@pytest.mark.parametrize(
    ("middle", "x", "cause"),
    [
        ([node("Log", ["a"], ["b"], name="log")], X, "first NaN comes from node 'log'"),
        ([node("Exp", ["a"], ["b"], name="exp")], 1e3 * X, "first infinity comes from node 'exp'"),
        ([node("Relu", ["a"], ["b"])], X * np.float32("nan"), "The input 'input' holds NaN"),
        (
            [node("Abs", ["a"], ["c"]), node("Sqrt", ["c"], ["b"], name="root")],
            0 * X,
            "from the gradient of node 'root'",
        ),
    ],
)
def test_a_non_finite_step_names_the_node_where_it_began(middle, x, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        sgd_session(model_with(*middle)).step({"input": x, "labels": Y})


@pytest.mark.parametrize(
    "middle",
    [
        [node("Round", ["a"], ["b"], name="wall")],
        [node("Cast", ["a"], ["i"], to=7, name="wall"), node("Cast", ["i"], ["b"], to=1)],
    ],
)
def test_parameters_that_no_gradient_reaches_are_reported_before_the_first_step(middle):
    session = sgd_session(model_with(*middle))
    with pytest.raises(wb.WorkbenchError, match=r"No gradient reaches 'u'.*'wall'"):
        session.fit(BATCH, progress=False)
    assert session.step_count == 0
    session.freeze("u")
    session.step(BATCH)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "crossentropy"}, "Did you mean 'cross_entropy'"),
        ({"optimizer": wb.SGD}, "is no optimizer"),
        ({"schedule": "cosine"}, "is no schedule"),
        ({"clip_norm": 0}, "clip_norm must be"),
        ({"accumulate": 0}, "accumulate must be"),
        ({"batch_norm": "train"}, "batch_norm must be"),
    ],
)
def test_senseless_options_are_refused(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.TrainingSession(small_classifier(), **options)


def test_the_tiny_gradients_of_a_float16_model_do_not_underflow():
    x, w = floats(40_000, 6).astype(np.float16), floats(6, 3).astype(np.float16)
    nodes = [node("MatMul", ["x", "w"], ["p"]), node("Cast", ["p"], ["y"], to=1)]
    session = sgd_session(wb.load(make_proto(nodes, {"x": x}, ["y"], {"w": w})), loss="mse")
    product = x.astype(np.float32) @ w.astype(np.float32)
    session.train_step({"x": x, "labels": product - 1e-3})
    assert_close(
        1e3 * session.parameters["w"].grad,
        2 / 3 * x.mean(0, np.float32)[:, None].repeat(3, 1),
        1e-4,
    )
    session.parameters["w"].value = np.full((6, 3), 1e5)
    with pytest.raises(wb.WorkbenchError, match="'w' must be float16, which cannot hold"):
        session.to_model()


def test_a_time_major_model_is_not_batched_along_time():
    nodes = [node("RNN", ["x", "w", "r"], ["y"], hidden_size=2)]
    weights, x = {"w": floats(1, 2, 6), "r": floats(1, 2, 2)}, floats(4, 9, 6)
    session = sgd_session(wb.load(make_proto(nodes, {"x": x}, ["y"], weights, free=2)), loss="mse")
    feeds = {"x": x, "labels": floats(4, 1, 9, 2)}
    with pytest.raises(wb.WorkbenchError, match="list of feeds"):
        session.fit(feeds, progress=False)
    assert len(session.fit([feeds], progress=False).loss) == 1


def test_unfreezing_first_makes_the_update_for_pending_batches():
    session = sgd_session(lr=0, accumulate=4, trainable="dense2.*")
    session.step(BATCH)
    session.unfreeze("*")
    session.step(BATCH)
    whole = sgd_session()
    whole.train_step(BATCH)
    assert session.step_count == 1
    assert_close(session.parameters["dense1.bias"].grad, whole.parameters["dense1.bias"].grad)
