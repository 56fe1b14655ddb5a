"""What a user's loss can read, soft labels, sample weights, and metrics by name."""

import pickle

import numpy as np
import pytest

import workbench as wb
from tests.support import assert_close, floats, parse, small_batch, small_classifier, state_of
from workbench import ops

X, W, V = floats(8, 3), floats(3, 3, seed=1), floats(3, 2, seed=2)
TWO_HEADS = """(float[B, 3] x, float[B] unused) => (float[B, 3] scores, float[B, 2] size) {
    scores = MatMul(x, w)
    hidden = Tanh(scores)
    size = MatMul(hidden, v)
}"""
SOFT = np.random.default_rng(0).dirichlet(np.ones(3), 8)
LOGS = X @ W - np.logaddexp.reduce(X @ W, 1, keepdims=True)


def session_with(loss, **options):
    return wb.TrainingSession(wb.load(parse(TWO_HEADS, w=W, v=V)), loss=loss, **options)


def everything(*, size, scores, hidden, unused, v, extra, power=2):
    return (size[:, 0] + scores[:, -1] * unused + hidden.mean(1) - extra) ** power + v.sum()


def test_a_function_reads_outputs_inner_values_parameters_and_feeds_by_name():
    session = pickle.loads(pickle.dumps(session_with(everything)))
    feeds, hidden = {"x": X, "unused": X[:, 0], "extra": X[:, 1]}, np.tanh(X @ W)
    assert session.training_input_names == list(feeds)
    error = (hidden @ V)[:, 0] + (X @ W)[:, -1] * X[:, 0] + hidden.mean(1) - X[:, 1]
    assert session.evaluate(feeds, batch_size=3)["loss"] == pytest.approx(
        (error**2).mean() + V.sum()
    )
    assert not session.profile(feeds).numpy_steps
    session.train_step(feeds)
    expected = np.ones_like(V) + np.outer(2 * error @ hidden / 8, [1, 0])
    assert_close(session.parameters["v"].grad, expected.astype(np.float32))
    assert_close(session.predict(feeds)["size"], hidden @ V)
    with pytest.raises(wb.WorkbenchError, match="'extra' must be given"):
        session.step({"x": X, "unused": X[:, 0]})


def test_underscores_stand_for_what_python_does_not_allow():
    def penalised(logits, labels, dense1_weight):
        picked = ops.log_softmax(logits)[np.arange(logits.shape[0]), labels]
        return abs(dense1_weight).sum() - picked.mean()

    model, batch = small_classifier(), small_batch()
    plain = wb.TrainingSession(model)
    expected = abs(plain.parameters["dense1.weight"].value).sum() + plain.step(batch)
    assert wb.TrainingSession(model, loss=penalised).step(batch) == pytest.approx(expected)


def test_a_function_that_reads_nothing_of_the_model_is_refused():
    with pytest.raises(wb.WorkbenchError, match="one of 'scores', 'size'"):
        session_with(lambda *, scorse: scorse)


def test_a_loss_without_labels_trains_on_a_dataset_and_claims_none_of_its_classes():
    data = wb.data.moons(samples=32)
    model = wb.nn.sequential((2,), [wb.nn.Dense(2)])
    session = wb.TrainingSession(model, loss=lambda y, *, input: (y - input) ** 2)
    assert np.diff(session.fit(data, epochs=2, progress=False).loss) < 0
    assert session.class_names is None


def test_distillation_teaches_the_teachers_answers():
    def distillation(logits, *, teacher):
        return -4 * (ops.softmax(teacher / 2) * ops.log_softmax(logits / 2)).sum(-1)

    x = floats(256, 6)
    (teacher,) = small_classifier(seed=1).run(x).values()
    session = wb.TrainingSession(small_classifier(), loss=distillation, optimizer=wb.Adam(lr=0.03))
    session.fit({"input": x, "teacher": teacher}, epochs=30, progress=False)
    (student,) = session.predict(x).values()
    assert (student.argmax(1) == teacher.argmax(1)).mean() > 0.9


def test_contrastive_training_brings_partners_together():
    def contrastive(embeddings):
        unit = embeddings / (embeddings**2).sum(-1, keepdims=True) ** 0.5
        pairs = np.arange(unit.shape[0] // 2)
        return -ops.log_softmax(unit[0::2] @ unit[1::2].T / 0.1)[pairs, pairs]

    def views(seed):  # partners share only their first three features
        shared = np.repeat(floats(8, 3, seed=seed), 2, 0)
        return {"input": np.hstack([shared, 2 * floats(16, 3, seed=seed + 1000)])}

    session = wb.TrainingSession(small_classifier(), loss=contrastive, optimizer=wb.Adam(lr=0.03))
    unseen = [views(seed) for seed in range(500, 510)]
    assert session.evaluate(unseen)["loss"] > 2
    session.fit([views(seed) for seed in range(200)], progress=False)
    assert session.evaluate(unseen)["loss"] < 0.6


def test_soft_labels_follow_pytorchs_formula():
    session = session_with(wb.losses.CrossEntropy(weight=[1, 2, 3], label_smoothing=0.2))
    targets, feeds = (0.8 * SOFT + 0.2 / 3) * [1, 2, 3], {"x": X, "labels": SOFT}
    results = session.evaluate(feeds, batch_size=3)
    assert results["loss"] == pytest.approx(-(targets * LOGS).sum(1).mean())
    assert results["accuracy"] == (LOGS.argmax(1) == SOFT.argmax(1)).mean()
    assert not session.profile(feeds).numpy_steps
    session.train_step(feeds)
    slope = X.T @ (np.exp(LOGS) * targets.sum(1, keepdims=True) - targets) / 8
    assert_close(session.parameters["w"].grad, slope.astype(np.float32))


def test_one_hot_labels_are_their_classes():
    session, y = session_with("cross_entropy"), SOFT.argmax(1)
    assert session.evaluate((X, np.eye(3)[y])) == pytest.approx(session.evaluate((X, y)))


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        (np.vstack([SOFT[:7], [0.5, 0.5, 0.5]]), "sample 7 add up to 1.5.*loss='mse'"),
        (np.tile([1.5, -0.5, 0], (8, 1)), "outside the range 0 to 1"),
        (SOFT[:, :2], "Soft labels have the shape of the scores"),
    ],
)
def test_labels_that_are_no_probabilities_change_nothing(labels, words):
    session = session_with("cross_entropy")
    before = state_of(session)
    with pytest.raises(wb.WorkbenchError, match=words):
        session.fit((X, labels), batch_size=2, progress=False)
    with pytest.raises(wb.WorkbenchError):
        session.step({"x": X, "labels": labels})
    assert state_of(session) == before


@pytest.mark.parametrize(
    ("loss", "labels", "each"),
    [
        ("cross_entropy", np.zeros(8, int), -LOGS[:, 0]),
        ("cross_entropy", SOFT, -(SOFT * LOGS).sum(1)),
        ("mse", SOFT, ((X @ W - SOFT) ** 2).mean(1)),
        ("bce_with_logits", np.zeros((8, 3)), np.logaddexp(0, X @ W).mean(1)),
    ],
)
def test_sample_weights_multiply_each_samples_loss(loss, labels, each):
    session, feeds = session_with(loss), {"x": X, "labels": labels, "sample_weight": np.arange(8)}
    expected = (np.arange(8) * each).mean()
    assert session.evaluate(feeds, batch_size=3)["loss"] == pytest.approx(expected)
    with pytest.raises(wb.WorkbenchError, match="one number per sample"):
        session.step(feeds | {"sample_weight": np.ones(7)})


def identity(columns, loss, ending="Identity"):
    text = f"(float[B, {columns}] x) => (float[B, {columns}] y) {{z = Mul(x, w) y = {ending}(z)}}"
    model = wb.load(parse(text, w=np.ones(columns, np.float32)))
    return wb.TrainingSession(model, loss=loss, trainable="w")


GUESSES = np.array([0, 0, 1, 1, 1, 2, 0])


@pytest.mark.parametrize(
    ("session", "x", "y", "expected"),
    [
        (  # class 3 does not occur, and the last label does not count
            (4, wb.losses.CrossEntropy(ignore_index=9)),
            np.eye(4)[GUESSES],
            [0, 1, 1, 1, 2, 0, 9],
            [(1 / 2 + 2 / 3) / 3] * 3,
        ),
        (
            (2, "cross_entropy"),
            np.eye(2)[GUESSES % 2],
            [1, 1, 1, 1, 0, 0, 0],
            [2 / 3, 1 / 2, 4 / 7],
        ),
        (
            (1, "bce_with_logits", "Sigmoid"),
            GUESSES[:, None] % 2 - 0.5,
            [1, 1, 1, 1, 0, 0, 0],
            [2 / 3, 1 / 2, 4 / 7],
        ),
        ((2, "bce_with_logits"), [[1, -1], [1, -1]], [[1, 1], [0, 0]], [1 / 4, 1 / 2, 1 / 3]),
    ],
)
def test_precision_recall_and_f1_are_over_all_batches(session, x, y, expected):
    names = ["precision", "recall", "f1"]
    results = identity(*session).evaluate((x, y), metrics=names, batch_size=2)
    assert [results[name] for name in names] == pytest.approx(expected)


def test_fit_reports_named_metrics_and_stops_by_them():
    session, data = identity(2, "cross_entropy"), (np.eye(2), [0, 1])
    stopping = wb.EarlyStopping(monitor="val_f1", patience=1)
    metrics = {"f1": "f1", "count": lambda outputs, labels: len(labels)}
    history = session.fit(data, epochs=9, validation=data, metrics=metrics, callbacks=[stopping])
    assert [(x["val_f1"], x["val_count"]) for x in history.metrics] == [(1, 2)] * 2
    with pytest.raises(wb.WorkbenchError, match="no metric 'f1'"):
        identity(2, "mse").evaluate((np.eye(2), np.eye(2)), metrics="f1")
