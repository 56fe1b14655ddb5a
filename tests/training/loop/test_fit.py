import signal
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.support import small_batch, small_classifier, state_of
from workbench.backends.cpu.runtime import threads

DATA = small_batch(50)
X, Y = DATA.values()


def fitted(data, seed=0, **options):
    session = wb.TrainingSession(small_classifier(), seed=seed)
    return session, session.fit(data, **{"batch_size": 16, "progress": False, **options})


def test_the_sample_classifier_passes_80_percent_wholly_on_native_kernels():
    model = wb.load(Path(__file__).parents[3] / "assets" / "fashion_mlp.onnx")
    session, (train, test) = wb.TrainingSession(model), wb.data.fashion_mnist()
    session.fit(train, epochs=6, progress=False)
    accuracy = np.mean(session.predict(test.x)["output"].argmax(1) == test.y)
    assert accuracy > 0.8
    assert session.evaluate(test)["accuracy"] == pytest.approx(accuracy)
    for size in (64, len(train) % 64):
        profile = session.profile({"input": train.x[:size], "labels": train.y[:size]})
        assert len(profile) > 10
        assert profile.numpy_steps == []


def test_the_history_has_a_loss_per_step_and_metrics_per_epoch():
    session, history = fitted(DATA, epochs=3, validation=DATA)
    assert len(history.loss) == session.step_count == 12
    assert [(m["epoch"], m["step"]) for m in history.metrics] == [(1, 4), (2, 8), (3, 12)]
    last = history.metrics[-1]
    assert last["loss"] == pytest.approx(np.average(history.loss[-4:], weights=[16, 16, 16, 2]))
    assert last["val_loss"] == pytest.approx(session.eval_step(DATA)["loss"])
    assert [axes.get_ylabel() for axes in history.plot().axes] == ["Loss", "Validation accuracy"]
    assert len(session.fit(DATA, progress=False).loss) == 1
    assert len(session.history.loss) == 13


def test_every_form_of_data_trains_alike_and_the_seed_decides_the_order():
    expected = state_of(fitted(DATA)[0])
    for data in [
        (X, Y),
        (X.tolist(), Y.astype(np.uint8)),
        ({"input": X}, Y),
        wb.data.Dataset(X, Y),
    ]:
        assert state_of(fitted(data)[0], schema=False) == expected
    assert state_of(fitted(DATA, seed=1)[0])["parameters"] != expected["parameters"]


def test_an_epoch_sees_every_sample_once():
    session = wb.TrainingSession(small_classifier(), optimizer=wb.SGD(lr=0))
    losses = session.fit(DATA, epochs=2, batch_size=1, progress=False).loss
    each = [session.evaluate((X[[i]], Y[[i]]))["loss"] for i in range(50)]
    assert sorted(losses[:50]) == sorted(losses[50:]) == pytest.approx(sorted(each))
    assert losses[:50].tolist() != losses[50:].tolist()


def test_feeds_are_taken_in_the_order_given():
    batches = [small_batch(seed=seed) for seed in range(2)]
    by_hand = wb.TrainingSession(small_classifier())
    assert fitted(batches, epochs=2)[1].loss.tolist() == [by_hand.step(b) for b in batches * 2]
    with pytest.raises(wb.WorkbenchError, match="only once"):
        fitted(iter(batches), epochs=2)


def test_an_interrupted_epoch_is_finished_first():
    session = wb.TrainingSession(small_classifier())
    wb.Runner(session, DATA, batch_size=16).step(3)
    assert len(session.fit(DATA, epochs=2, batch_size=16, progress=False).loss) == 5
    assert state_of(session) == state_of(fitted(DATA, epochs=2)[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": (X, np.append(Y[:-1], 3))}, r"Label 3 at position \[49\]"),
        ({"data": (X, Y[:40])}, "one row per sample"),
        ({"data": (X[:0], Y[:0])}, "no samples"),
        ({"data": "train.csv"}, "Data must be"),
        ({"data": DATA, "validation": (X[:, :2], Y)}, "'input' has shape"),
        ({"data": DATA, "batch_size": 0}, "batch_size must be"),
        ({"data": DATA, "epochs": 1.5}, "epochs must be"),
    ],
)
def test_wrong_data_is_refused_before_the_first_step(options, message):
    session = wb.TrainingSession(small_classifier())
    before = state_of(session)
    with pytest.raises(wb.WorkbenchError, match=message):
        session.fit(**{"batch_size": 4, "progress": False, **options})
    assert state_of(session) == before


def test_the_progress_bar_counts_steps_and_shows_the_results(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")  # tqdm cuts its line to the terminal's width
    fitted(DATA, epochs=2, validation=DATA, progress=True)
    last_line = capsys.readouterr().err.split("\r")[-1]
    assert all(part in last_line for part in ("Epoch 2/2", "8/8", "val_accuracy="))


def test_without_shuffling_batches_come_in_order():
    by_hand = wb.TrainingSession(small_classifier())
    expected = [
        by_hand.step({"input": X[i : i + 16], "labels": Y[i : i + 16]}) for i in range(0, 50, 16)
    ]
    assert fitted(DATA, shuffle=False)[1].loss.tolist() == expected


def test_metrics_see_all_samples_at_once_and_do_not_depend_on_batches():
    data, loss = small_batch(700), wb.losses.CrossEntropy(ignore_index=0, weight=[1, 1, 3])
    session = wb.TrainingSession(small_classifier(), loss=loss)
    metrics = {"median": lambda outputs, labels: np.median(outputs[range(700), labels])}
    last = session.fit(data, validation=data, metrics=metrics, progress=False).metrics[-1]
    scores, labels = session.predict(data)["output"], data["labels"]
    assert last["val_median"] == metrics["median"](scores, labels)
    assert last["val_loss"] == pytest.approx(session.eval_step(data)["loss"])
    assert last["val_accuracy"] == pytest.approx(np.mean((scores.argmax(1) == labels)[labels > 0]))


def test_callbacks_see_each_step_and_epoch_and_can_stop():
    seen = []

    class StopAtSix(wb.Callback):
        def on_step(self, session, loss):
            return session.step_count == 6

    callbacks = [StopAtSix(), lambda session, metrics: seen.append(metrics["step"])]
    assert len(fitted(DATA, epochs=5, callbacks=callbacks)[1].loss) == 6
    assert seen == [4]


def test_early_stopping_ends_with_the_best_parameters():
    opposite = {"input": X, "labels": (Y + 1) % 3}
    stopping = wb.EarlyStopping(patience=2)
    for _ in range(2):  # it can be used again
        session = wb.TrainingSession(small_classifier(), optimizer=wb.SGD(lr=1))
        history = session.fit(
            DATA, epochs=50, validation=opposite, callbacks=[stopping], progress=False
        )
        losses = [epoch["val_loss"] for epoch in history.metrics]
        assert len(losses) == np.argmin(losses) + 3
        assert session.evaluate(opposite)["loss"] == min(losses)
        assert session.snapshot().marks[-1].label == "back to the best epoch"
    with pytest.raises(wb.WorkbenchError, match="needs validation data"):
        fitted(DATA, callbacks=[stopping])


@pytest.mark.parametrize("accumulate", [1, 3])
def test_ctrl_c_leaves_a_session_that_continues_as_if_never_stopped(monkeypatch, accumulate):
    calm, stopped = (
        wb.TrainingSession(small_classifier(), accumulate=accumulate) for _ in range(2)
    )
    options = {"batch_size": 16, "validation": DATA, "progress": False}
    calm.fit(DATA, epochs=3, **options)
    run, calls = threads.run, count()

    def run_then_interrupt(*arguments):
        passed = run(*arguments)
        if next(calls) in (0, 2, 3, 4, 7, 9):
            signal.raise_signal(signal.SIGINT)
        return passed

    monkeypatch.setattr(threads, "run", run_then_interrupt)
    while len(stopped.history.metrics) < 3:
        with suppress(KeyboardInterrupt):
            stopped.fit(DATA, epochs=3 - len(stopped.history.metrics), **options)
    assert state_of(stopped) == state_of(calm)


def test_validation_takes_batches_of_the_size_that_training_does():
    def loss(scores, labels):
        sizes.add(scores.shape[0])
        return scores * scores

    sizes, data = set(), small_batch(600)
    session = wb.TrainingSession(small_classifier(), loss=loss)
    session.fit(small_batch(8), batch_size=4, validation=data, progress=False)
    assert sizes == {4}
    runner = wb.Runner(session, small_batch(12), batch_size=4, validation=data)
    runner.batch_size = 6
    runner.evaluate()
    session.evaluate(data, batch_size=5)
    assert sizes == {4, 5, 6}
