import numpy as np
import pytest

import workbench as wb
from workbench.analysis.progress import Progress
from workbench.analysis.scoring import MAX_SAMPLES, Scorer

X = np.random.default_rng(0).normal(size=(128, 4))
DATA = X, (X[:, 0] > 0).astype(int)


@pytest.fixture
def session():
    return wb.TrainingSession(wb.nn.sequential((4,), [wb.nn.Dense(2)]))


def test_curves_read_in_pieces_equal_the_history(session):
    progress, runner = Progress(session), wb.Runner(session, DATA, validation=DATA)
    for steps in (1, 4, 2):
        runner.step(steps)
        progress.update()
    history = session.history
    assert (progress.step, progress.epoch) == (7, 3.5)
    np.testing.assert_array_equal(progress.loss.points()[:, 2], history.loss)
    np.testing.assert_allclose(
        progress.validation_loss.points()[:, [0, 2]],
        [(epoch["step"], epoch["val_loss"]) for epoch in history.metrics],
        rtol=1e-6,
    )


def test_a_restore_drops_the_curve_and_the_marks_that_came_later(session):
    progress, runner = Progress(session), wb.Runner(session, DATA)
    runner.step(2)
    progress.mark("swap", "earlier")
    runner.step(1)
    snapshot = session.snapshot()
    runner.step(2)
    progress.mark("swap", "later")
    progress.update()

    session.restore(snapshot)
    progress.update()
    assert len(progress.loss.points()) == 3
    assert [(mark.step, mark.label) for mark in progress.marks] == [(2, "earlier"), (3, "restored")]


def test_only_the_last_learning_rate_of_a_step_is_marked(session):
    progress = Progress(session)
    for session.learning_rate in (0.1, 0.2):
        progress.update()
    assert [mark.label for mark in progress.marks] == ["lr 0.2"]


def test_a_score_samples_all_of_data_that_is_sorted_by_class(session):
    session.load_parameters({"dense1.weight": np.zeros((2, 4)), "dense1.bias": [1, 0]})
    scorer = Scorer(session, (np.zeros((10_000, 4)), np.repeat([0, 1], 5000)))
    assert scorer.samples == MAX_SAMPLES
    assert scorer.score().accuracy == pytest.approx(0.5, abs=0.01)
