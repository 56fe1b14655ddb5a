"""Each loss against its formula in float64, in value and in gradient."""

import numpy as np
import pytest

import workbench as wb
from tests.support import assert_close, floats, make_proto, node, state_of
from workbench import losses, ops


def session_on(scores, loss, ending=None, **attributes):
    """A model whose output is its one parameter."""
    nodes = [node("Add", ["zero", "scores"], ["y"])]
    nodes += [node(ending, ["y"], ["p"], **attributes)] if ending else []
    feeds = {"zero": np.zeros_like(scores)}
    proto = make_proto(nodes, feeds, [nodes[-1].output[0]], {"scores": scores}, free=1)
    return wb.TrainingSession(wb.load(proto), loss=loss, trainable="scores"), feeds


def cross_entropy(z, labels, axis=1, weight=None, ignore_index=None, label_smoothing=0):
    z = np.moveaxis(z, axis, -1).reshape(labels.size, -1)[labels.ravel() != ignore_index]
    labels, weight = labels[labels != ignore_index], np.ones(z.shape[1]) * (weight or 1)
    log_p = z - np.logaddexp.reduce(z, 1, keepdims=True)
    target = (1 - label_smoothing) * np.eye(z.shape[1])[labels] + label_smoothing / z.shape[1]
    return -(target * weight * log_p).sum() / weight[labels].sum()


def bce(z, labels, pos_weight=1):
    return np.mean(
        np.multiply(pos_weight, labels) * np.logaddexp(0, -z) + (1 - labels) * np.logaddexp(0, z)
    )


def huber(z, labels, delta=1):
    error = abs(z - labels)
    return np.mean(np.where(error < delta, error**2 / 2, delta * (error - delta / 2)))


def classes(*shape):
    return np.random.default_rng(0).integers(3, size=shape)


ROWS, TARGETS = floats(7, 3), floats(7, 3, low=0, high=1, seed=1)
EVERYTHING = {"weight": [1, 2, 0.5], "ignore_index": 1, "label_smoothing": 0.2}
CASES = {
    "classes": (losses.CrossEntropy, cross_entropy, {}, ROWS, classes(7)),
    "weighted": (losses.CrossEntropy, cross_entropy, {"weight": [1, 2, 0.5]}, ROWS, classes(7)),
    "smoothed": (losses.CrossEntropy, cross_entropy, {"label_smoothing": 0.1}, ROWS, classes(7)),
    "tokens": (
        losses.CrossEntropy,
        cross_entropy,
        {"axis": -1, "ignore_index": -100},
        floats(2, 5, 3),
        np.where(classes(2, 5) == 2, -100, classes(2, 5)),
    ),
    "pixels": (
        losses.CrossEntropy,
        cross_entropy,
        EVERYTHING,
        floats(2, 3, 4, 5),
        classes(2, 4, 5),
    ),
    "1×1 maps": (losses.CrossEntropy, cross_entropy, {}, floats(7, 3, 1, 1), classes(7)),
    "bce": (losses.BCEWithLogits, bce, {}, ROWS, TARGETS),
    "bce weighted": (losses.BCEWithLogits, bce, {"pos_weight": [1, 5, 2]}, ROWS, TARGETS.round()),
    "mse": (losses.MSE, lambda z, y: np.mean((z - y) ** 2), {}, ROWS, TARGETS),
    "l1": (losses.L1, lambda z, y: np.mean(abs(z - y)), {}, ROWS, TARGETS),
    "huber": (losses.Huber, huber, {"delta": 0.7}, ROWS, TARGETS),
}


@pytest.mark.parametrize(
    ("kind", "formula", "options", "scores", "labels"), CASES.values(), ids=CASES
)
@pytest.mark.parametrize("size", [1, 1e4])
def test_a_loss_follows_its_formula_also_at_huge_scores(
    kind, formula, options, scores, labels, size
):
    scores = np.float32(size) * scores
    session, feeds = session_on(scores, kind(**options))
    feeds["labels"], z = labels, scores.astype(np.float64)
    assert session.profile(feeds).numpy_steps == []
    assert session.train_step(feeds)["loss"] == pytest.approx(
        formula(z, labels, **options), rel=1e-5
    )
    step = 1e-5 * floats(*z.shape, seed=4).astype(np.float64)
    slope = (formula(z + step, labels, **options) - formula(z - step, labels, **options)) / 2
    assert np.sum(session.parameters["scores"].grad * step) == pytest.approx(slope, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "ending", "labels"),
    [
        ("cross_entropy", "Softmax", classes(7)),
        ("cross_entropy", "LogSoftmax", classes(7)),
        ("bce_with_logits", "Sigmoid", TARGETS),
    ],
)
def test_a_loss_on_logits_passes_over_the_models_ending(name, ending, labels):
    (plain, feeds), (ended, _) = (session_on(200 * ROWS, name, e) for e in (None, ending))
    assert ended.step({**feeds, "labels": labels}) == plain.step({**feeds, "labels": labels})


def test_the_class_axis_comes_from_the_labels_or_the_ending_and_is_never_guessed():
    labels = classes(2, 3)
    for scores, ending, axis in [
        (floats(2, 3, 4), None, -1),
        (floats(2, 4, 3), None, 1),
        (floats(2, 3, 3), "Softmax", 1),
    ]:
        session, feeds = session_on(scores, "cross_entropy", ending, axis=axis)
        expected = cross_entropy(scores, labels, axis)
        assert session.step({**feeds, "labels": labels}) == pytest.approx(expected, rel=1e-5)
    session, feeds = session_on(floats(2, 3, 3), "cross_entropy")
    with pytest.raises(wb.WorkbenchError, match="could lie on axis 1 or on the last"):
        session.step({**feeds, "labels": labels})


def test_a_batch_of_ignored_labels_has_no_loss():
    session, feeds = session_on(ROWS, losses.CrossEntropy(ignore_index=-1))
    assert session.step({**feeds, "labels": [-1] * 7}) == 0
    assert not session.parameters["scores"].grad.any()


@pytest.mark.parametrize(
    ("loss", "labels", "message"),
    [
        ("bce_with_logits", 2 * TARGETS.round(), "Label 2 at .* outside the range 0 to 1"),
        ("mse", TARGETS[:, 0], r"labels have shape \(7,\)"),
        (losses.CrossEntropy(weight=[1, 2]), classes(7), "2 numbers for 3 classes"),
        (losses.CrossEntropy(ignore_index=-1), [-2] * 7, "Label -2"),
        (lambda output, labels: np.mean(output), classes(7), "workbench.ops"),
        (lambda output, labels: output * labels, classes(7), "float32 and int64.*cast"),
    ],
)
def test_labels_that_do_not_fit_the_loss_change_nothing(loss, labels, message):
    session, feeds = session_on(ROWS, loss)
    before = state_of(session)
    with pytest.raises(wb.WorkbenchError, match=message):
        session.step({**feeds, "labels": labels})
    assert state_of(session) == before


def test_a_users_function_trains_on_the_executable():
    def hinge(output, labels):
        one_hot = ops.cast(
            ops.equal(ops.reshape(labels, (-1, 1)), ops.constant([0, 1, 2])), "float32"
        )
        return ops.relu(1 - (2 * one_hot - 1) * output)

    session, feeds = session_on(ROWS, hinge)
    feeds["labels"], signs = classes(7).astype(np.int8), 2 * np.eye(3, dtype="f")[classes(7)] - 1
    assert session.profile(feeds).numpy_steps == []
    assert session.step(feeds) == pytest.approx(np.maximum(1 - signs * ROWS, 0).mean())
    assert_close(session.parameters["scores"].grad, -signs * (signs * ROWS < 1) / 21)


def test_several_inputs_and_outputs_each_have_their_feeds():
    nodes = [
        node("Add", ["a", "b"], ["h"]),
        node("MatMul", ["h", "u"], ["kind"]),
        node("MatMul", ["h", "v"], ["size"]),
    ]
    x, weights = {"a": ROWS, "b": TARGETS}, {"u": floats(3, 3), "v": floats(3, 1)}
    model = wb.load(make_proto(nodes, x, ["kind", "size"], weights, free=1))
    session = wb.TrainingSession(
        model, loss={"kind": "cross_entropy", "size": losses.L1(scale=0.5)}
    )
    assert session.training_input_names == ["a", "b", "labels/kind", "labels/size"]

    y, outputs = {"kind": classes(7), "size": ROWS[:, 0]}, model.run(x)
    parts = (
        cross_entropy(outputs["kind"], y["kind"]),
        np.mean(abs(outputs["size"][:, 0] - y["size"])),
    )
    results = session.evaluate((x, y))
    assert [results[name] for name in ("kind_loss", "size_loss")] == pytest.approx(parts)
    assert results["loss"] == pytest.approx(parts[0] + 0.5 * parts[1])
    assert session.fit((x, y), progress=False).loss[0] == pytest.approx(results["loss"])

    one_head = wb.TrainingSession(model, loss=losses.MSE(output="size"))
    assert [p.trainable for p in one_head.parameters.values()] == [False, True]


@pytest.mark.parametrize(
    "ending",
    [
        [node("Softmax", ["z"], ["p"]), node("Transpose", ["p"], ["y"], perm=[0, 2, 1])],
        [
            node("Reshape", ["z", "rows"], ["r"]),
            node("Softmax", ["r"], ["p"]),
            node("Reshape", ["p", "back"], ["y"]),
        ],
    ],
)
def test_an_ending_is_passed_over_also_when_it_is_rearranged(ending):
    x, w, labels = floats(2, 4, 6), floats(6, 3), classes(2, 4)
    constants = {"w": w, "rows": np.array([-1, 3]), "back": np.array([-1, 4, 3])}
    proto = make_proto(
        [node("MatMul", ["x", "w"], ["z"]), *ending], {"x": x}, ["y"], constants, free=1
    )
    for engine in ("auto", "reference"):
        session = wb.TrainingSession(wb.load(proto, engine=engine))
        assert session.evaluate((x, labels))["loss"] == pytest.approx(
            cross_entropy(x @ w, labels, -1)
        )


def test_the_sum_of_several_losses_does_not_depend_on_the_batches():
    nodes = [node("MatMul", ["x", "w"], ["a"]), node("Neg", ["a"], ["b"])]
    model = wb.load(make_proto(nodes, {"x": ROWS}, ["a", "b"], {"w": floats(3, 3)}, free=1))
    session = wb.TrainingSession(model, loss={"a": losses.CrossEntropy(ignore_index=0), "b": "mse"})
    feeds = {"x": ROWS, "labels/a": np.array([0, 0, 1, 1, 2, 2, 1]), "labels/b": TARGETS}
    parts = [{name: x[rows] for name, x in feeds.items()} for rows in (slice(3), slice(3, None))]
    assert session.evaluate(parts)["loss"] == pytest.approx(session.eval_step(feeds)["loss"])
