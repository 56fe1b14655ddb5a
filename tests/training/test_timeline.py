import pytest

import workbench as wb
from tests.support import small_batch, small_classifier, state_of

DATA = small_batch(50)


@pytest.fixture
def session():
    return wb.TrainingSession(small_classifier(), schedule=wb.schedules.Cosine(200))


@pytest.fixture
def runner(session):
    return wb.Runner(session, DATA, batch_size=8, validation=DATA)


def test_a_replay_from_any_moment_is_exact(session, runner):
    timeline = wb.Timeline(session)
    runner.step(45)
    expected, moments = state_of(session), timeline.moments
    assert [moment.step for moment in moments] == [0, 10, 20, 30, 40]
    for moment in moments:
        timeline.rewind(moment)
        runner.step(45 - moment.step)
        assert state_of(session) == expected


def test_a_change_starts_a_branch_and_the_old_one_stays_whole(session, runner):
    timeline = wb.Timeline(session)
    runner.step(25)
    old_end, old_losses = state_of(session), session.history.loss
    assert timeline.rewind(17).step == 10
    session.learning_rate = 0.1
    runner.step(5)

    main, branch = timeline.branches
    assert (branch.parent, branch.first_step, branch.last_step) == (main, 10, 15)
    assert main.history.loss.tolist() == old_losses.tolist()
    assert branch.history.loss[:11].tolist() == old_losses[:11].tolist()
    assert branch.history.loss[11] != old_losses[11]
    assert [(mark.step, mark.label) for mark in branch.history.marks] == [(10, "lr 0.1")]
    assert main.history.marks == []

    timeline.rewind(next(m for m in timeline.moments if (m.branch, m.step) == (main, 25)))
    assert state_of(session) == old_end
    runner.step(1)
    assert (timeline.branches, main.last_step) == ([main, branch], 26)


def test_going_back_and_forth_without_training_makes_no_branch(session, runner):
    timeline = wb.Timeline(session)
    runner.step(25)
    assert [timeline.rewind(step).step for step in (0, 20, 10, 99)] == [0, 20, 10, 25]
    runner.step(1)
    assert len(timeline.branches) == 1


def test_a_rewind_brings_back_the_batch_size_optimizer_and_frozen_layers(session, runner):
    timeline = wb.Timeline(session)
    runner.step(12)
    expected = state_of(session)
    runner.batch_size, session.optimizer = 20, wb.SGD(lr=0.1)
    session.freeze("dense1.*")
    runner.step(10)
    labels = [mark.label for mark in session.history.marks]
    assert labels == ["batch size 20", "SGD", "froze 2 tensors"]

    timeline.rewind(10)
    assert runner.batch_size == 8
    runner.step(2)
    assert state_of(session) == expected


def test_snapshots_stay_within_the_budget_and_spread_over_the_run(session, runner):
    size = wb.Timeline(session).nbytes
    timeline = wb.Timeline(session, budget=8 * size)
    for _ in range(20):
        runner.step(20)
        assert timeline.nbytes <= timeline.budget
    steps = [moment.step for moment in timeline.moments]
    assert steps[0] == 0
    assert max(b - a for a, b in zip(steps, [*steps[1:], 400], strict=True)) < 200


def test_a_budget_below_one_snapshot_keeps_none_and_says_so(session, runner):
    timeline = wb.Timeline(session, budget=100)
    runner.step(12)
    with pytest.raises(wb.WorkbenchError, match="larger budget"):
        timeline.rewind(10)
    with pytest.raises(wb.WorkbenchError, match="budget is 100"):
        timeline.keep()
    assert session.step_count == 12


def test_loading_a_checkpoint_forks_where_it_was_saved_and_loses_nothing(session, runner, tmp_path):
    timeline = wb.Timeline(session)
    runner.step(3)
    session.save_checkpoint(tmp_path / "run")
    runner.step(4)
    session.load_checkpoint(tmp_path / "run")
    runner.step(1)
    main, branch = timeline.branches
    assert (branch.parent, branch.first_step) == (main, 3)
    assert [m.step for m in timeline.moments if m.branch is main] == [0, 7]


def test_the_history_has_the_learning_rate_of_every_step(session, runner):
    rates = []
    for _ in range(3):
        rates.append(session.learning_rate)
        runner.step()
    assert session.history.learning_rate.tolist() == pytest.approx(rates)


def test_single_steps_through_the_runner_equal_whole_ones(session, runner):
    other = wb.Runner(wb.TrainingSession(small_classifier()), DATA, batch_size=8)
    session.learning_rate = other.session.learning_rate
    for _ in range(9):
        session.reset_grad()
        assert runner.train_step() == pytest.approx(other.step(), rel=1e-5)
        session.optimizer_step()
