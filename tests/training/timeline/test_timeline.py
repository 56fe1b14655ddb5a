from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import workbench as wb
from tests.support import small_batch, small_classifier, state_of
from workbench.analysis import Buffers, Edits
from workbench.limits import MemoryLimitError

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


@pytest.mark.parametrize("lowered", [False, True])
def test_ends_and_kept_moments_outlast_any_budget_on_disk(session, runner, lowered):
    timeline = wb.Timeline(session, budget=None if lowered else 0)
    runner.step(33)
    kept, then = timeline.keep(), state_of(session)
    runner.step(167)
    end = state_of(session)
    assert 100 < timeline.rewind(199).step < 200
    runner.step(20)
    timeline.budget = 0
    assert (timeline.nbytes, timeline.disk_bytes > 0) == (0, True)
    timeline.rewind(200, branch="main")
    assert state_of(session) == end
    assert timeline.rewind(33) is kept
    assert state_of(session) == then


def test_frozen_parameters_are_stored_once():
    model = wb.nn.sequential((6,), [wb.nn.Dense(5000), wb.nn.Dense(8), wb.nn.Dense(3)])
    session = wb.TrainingSession(model, trainable="dense3.*")
    timeline = wb.Timeline(session)
    session.load_parameters(
        {"dense1.weight": np.ones_like(model.parameters["dense1.weight"].value)}
    )
    wb.Runner(session, DATA).step(60)
    assert len(timeline.moments) > 6
    assert 0 < timeline.nbytes - 4 * 6 * 5000 < 10_000


def test_with_neither_memory_nor_disk_training_goes_on_and_no_end_is_left(
    session, runner, monkeypatch
):
    def refuse(*_, **__):
        raise MemoryLimitError("no room")

    def full(**_):
        raise OSError(28, "No space left on device")

    timeline = wb.Timeline(session)
    monkeypatch.setattr("workbench.training.timeline.archive.require_memory", refuse)
    runner.step(12)
    assert timeline.disk_bytes
    monkeypatch.setattr("tempfile.TemporaryFile", full)
    runner.step(12)
    expected = state_of(session)
    for leave in (lambda: timeline.rewind(0), lambda: Edits(session).fill("*", 0)):
        with pytest.raises(wb.WorkbenchError, match="No space left"):
            leave()
    assert (state_of(session), [moment.step for moment in timeline.moments]) == (expected, [0, 10])


def test_a_deleted_branch_frees_its_moments_and_spares_those_that_grew_from_it(session, runner):
    timeline = wb.Timeline(session)
    runner.step(25)
    timeline.rewind(10)
    runner.step(30)
    expected, used = state_of(session), timeline.nbytes
    with pytest.raises(wb.WorkbenchError, match="stands on 'branch 1'"):
        timeline.delete("branch 1")
    timeline.delete("main")
    assert [(b.name, b.parent, b.first_step) for b in timeline.branches] == [("branch 1", None, 0)]
    assert timeline.nbytes < used
    timeline.rewind(10)
    runner.step(30)
    assert (state_of(session), timeline.branch.name) == (expected, "branch 2")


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


def test_a_step_is_found_along_the_named_branch_and_its_ancestors(session, runner):
    timeline = wb.Timeline(session)
    runner.step(35)
    timeline.rewind(20)
    runner.step(15)
    found = [timeline.rewind(step, branch="branch 1") for step in (15, 20, 99)]
    assert [(m.branch.name, m.step) for m in found] == [
        ("main", 10),
        ("branch 1", 20),
        ("branch 1", 35),
    ]
    assert timeline.rewind(34, branch="main").branch is timeline.branch is timeline.branches[0]
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'main'"):
        timeline.rewind(0, branch="mian")
    assert session.step_count == 30


def test_rewinding_to_the_present_loses_no_step(session, runner):
    timeline = wb.Timeline(session)
    runner.step(25)
    expected = state_of(session)
    assert timeline.rewind(25).step == 25
    assert state_of(session) == expected


def test_a_swap_at_the_end_does_not_replace_it(session, runner):
    timeline, buffers = wb.Timeline(session), Buffers(session)
    runner.step(25)
    trained = state_of(session)
    buffers.swap_in("initial")
    swapped = state_of(session)
    timeline.rewind(0)
    assert timeline.rewind(25).label == "swapped in initial"
    assert (state_of(session), timeline.branch.name) == (swapped, "branch 1")
    timeline.rewind(25, branch="main")
    assert state_of(session) == trained


@pytest.mark.parametrize("before", ["keep", "rewind"])
def test_parameters_that_are_loaded_outlast_the_next_rewind(session, runner, before):
    timeline = wb.Timeline(session)
    runner.step(25)
    timeline.keep() if before == "keep" else timeline.rewind(20)
    session.load_parameters_buffer(np.ones(session.parameters_size()))
    expected = state_of(session)
    timeline.rewind(10)
    timeline.rewind(25, branch="branch 1")
    assert state_of(session) == expected


def test_undo_belongs_to_its_place_on_the_timeline(session, runner):
    timeline, edits = wb.Timeline(session), Edits(session)
    runner.step(54)
    trained = session.get_contiguous_parameters()
    edits.prune("dense1.weight", 0.5)
    timeline.rewind(0)
    with pytest.raises(wb.WorkbenchError, match="no edit to undo"):
        edits.undo()
    timeline.rewind(54)
    edits.undo()
    assert (session.get_contiguous_parameters() == trained).all()

    edits.prune("dense1.weight", 0.5)
    runner.step(3)
    expected = state_of(session)
    with pytest.raises(wb.WorkbenchError, match="from step 54 to 57") as caught:
        edits.undo()
    assert (state_of(session), edits.labels) == (expected, [])
    exec(str(caught.value).rpartition("call ")[2].rstrip("."), {"timeline": timeline})
    assert (session.get_contiguous_parameters() == trained).all()


def test_a_loop_that_writes_at_every_step_counts_as_training(session, runner):
    timeline, weight = wb.Timeline(session), session.parameters["dense1.weight"]
    for _ in range(300):
        runner.step()
        weight.value = weight.value.clip(-0.1, 0.1)
    expected = state_of(session)
    assert len(timeline.moments) < 70
    session.restore(timeline.moments[0].snapshot())
    timeline.rewind(300, branch="main")
    assert state_of(session) == expected


def test_a_kept_moment_outlasts_a_change_at_its_step(session, runner):
    timeline = wb.Timeline(session)
    runner.step(5)
    expected = state_of(session)
    timeline.keep()
    session.load_parameters_buffer(np.zeros(session.parameters_size()))
    runner.step(3)
    assert [moment.step for moment in timeline.moments] == [0, 5, 5]
    timeline.rewind(5)
    assert state_of(session) == expected


def test_the_first_moment_has_the_batch_size_of_a_runner_that_came_later(session):
    timeline = wb.Timeline(session)
    runner = wb.Runner(session, DATA, batch_size=8)
    runner.step(2)
    runner.batch_size = 20
    timeline.rewind(0)
    assert runner.batch_size == 8


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_replay_is_exact_on_a_list_of_batches(accumulate):
    session = wb.TrainingSession(small_classifier(), accumulate=accumulate)
    runner = wb.Runner(session, [small_batch(4, seed) for seed in range(7)])
    timeline = wb.Timeline(session)
    while session.step_count < 25:
        runner.step()
    expected = state_of(session)
    for moment in timeline.moments:
        timeline.rewind(moment)
        while session.step_count < 25:
            runner.step()
        assert state_of(session) == expected


def test_room_for_the_end_is_not_made_by_dropping_the_moment_gone_back_to(session, runner):
    timeline = wb.Timeline(session)
    timeline.budget = 2 * timeline.nbytes + timeline._recorder._snapshot_size
    runner.step(45)
    for wanted in timeline.moments[1:2]:
        timeline.rewind(wanted)
    assert {wanted.step, 45} <= {moment.step for moment in timeline.moments}


def test_asking_for_the_timeline_again_changes_nothing(session, runner):
    timeline = wb.Timeline(session)
    runner.step(3)
    assert wb.Timeline(session) is timeline
    runner.step(3)
    assert [moment.step for moment in timeline.moments] == [0]


def test_a_closed_timeline_takes_no_snapshots(session, runner):
    timeline = wb.Timeline(session)
    timeline.close()
    runner.step(10)
    with pytest.raises(wb.WorkbenchError, match="closed"):
        timeline.keep()
    assert timeline.nbytes == 0


def test_in_the_background_costly_snapshots_wait_but_not_that_of_a_change(monkeypatch):
    clock = SimpleNamespace(monotonic=count().__next__)  # a snapshot takes as long as a step
    monkeypatch.setattr("workbench.training.timeline.recorder.time", clock)
    session = wb.TrainingSession(wb.nn.sequential((2,), [wb.nn.Dense(30_000), wb.nn.Dense(2)]))
    timeline, runner = wb.Timeline(session), wb.Runner(session, wb.data.moons(), batch_size=2)
    for rate in (0.01, 0.02):
        session.learning_rate = rate
        runner.start(steps=40)
        runner.wait()
    assert [moment.step for moment in timeline.moments] == [0, 40]
    runner.step(15)
    assert [moment.step for moment in timeline.moments] == [0, 40, 80, 90]
