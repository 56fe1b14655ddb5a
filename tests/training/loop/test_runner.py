import threading

import numpy as np
import pytest

import workbench as wb
from tests.support import small_batch, small_classifier, state_of

DATA = small_batch(50)


@pytest.fixture
def session():
    return wb.TrainingSession(small_classifier())


def test_background_steps_give_the_bits_of_fit(session):
    other = wb.TrainingSession(small_classifier())
    other.fit(DATA, epochs=3, batch_size=10, validation=DATA, progress=False)
    runner = wb.Runner(session, DATA, batch_size=10, validation=DATA)
    runner.start(steps=13)
    runner.wait()
    assert runner.step(2) == other.history.loss[-1]
    assert state_of(session) == state_of(other)


def test_other_threads_see_only_whole_steps(session):
    with wb.Runner(session, DATA, batch_size=10) as runner:
        runner.start()
        snapshots = {}
        while len(snapshots) < 10:
            assert runner.running, runner.error
            state = state_of(session)
            snapshots[len(state["losses"]) // 4] = state
    assert not runner.running

    replay = wb.Runner(wb.TrainingSession(small_classifier()), DATA, batch_size=10)
    for steps, state in sorted(snapshots.items()):
        if steps:
            replay.step(steps - replay.session.step_count)
            assert state_of(replay.session) == state


def test_an_error_stops_the_runner_and_is_kept(session):
    session.parameters["dense2.bias"].value = [0, np.nan, 0]
    runner = wb.Runner(session, DATA)
    runner.start()
    with pytest.raises(wb.WorkbenchError, match="loss is NaN"):
        runner.wait()
    assert (runner.running, session.step_count) == (False, 0)
    session.parameters["dense2.bias"].value = [0, 0, 0]
    runner.start(steps=2)
    runner.wait()
    assert (runner.error, session.step_count) == (None, 2)


def test_a_second_runner_stops_the_first(session):
    with wb.Runner(session, DATA) as first, wb.Runner(session, DATA) as second:
        first.start()
        second.start()
        assert (first.running, second.running) == (False, True)


def test_a_runner_that_nothing_refers_to_stops(session):
    runner, before = wb.Runner(session, DATA), set(threading.enumerate())
    runner.start()
    (thread,) = (t for t in set(threading.enumerate()) - before if t.name == "workbench-runner")
    del runner
    thread.join(timeout=120)
    assert not thread.is_alive()


def test_a_generator_may_use_the_session_while_another_thread_does(session):
    def self_labelled():
        while True:
            yield {**DATA, "labels": session.predict(DATA)["output"].argmax(1)}

    def poll():
        while runner.running:
            session.snapshot()

    runner = wb.Runner(session, self_labelled())
    runner.start(steps=300)
    poller = threading.Thread(target=poll, daemon=True)
    poller.start()
    poller.join(timeout=120)
    assert (runner.error, session.step_count) == (None, 300)


def test_a_refused_single_step_is_the_runners_error_until_the_next():
    session = wb.TrainingSession(small_classifier())
    runner, sound = wb.Runner(session, small_batch()), session.get_parameters()
    session.parameters["dense2.bias"].value = [float("nan"), 0, 0]
    with pytest.raises(wb.WorkbenchError) as refusal:
        runner.train_step()
    assert str(runner.error) == str(refusal.value)
    session.load_parameters(sound)
    runner.step()
    assert runner.error is None


def test_it_evaluates_on_the_validation_data_or_else_the_training_data():
    session, data, held_out = wb.TrainingSession(small_classifier()), small_batch(), small_batch(5)
    assert wb.Runner(session, data).evaluate() == session.evaluate(data)
    assert wb.Runner(session, data, validation=held_out).evaluate() == session.evaluate(held_out)
