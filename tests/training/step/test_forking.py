"""A child process has the sessions of its parent, but none of its other threads."""

import multiprocessing
import threading

import pytest

import workbench as wb
from tests.support import assert_close, small_batch, small_classifier
from workbench.training.step import lock

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

DATA = small_batch(64)


def in_child(function):
    def answer():
        try:
            sender.send(function())
        except wb.WorkbenchError as error:
            sender.send(str(error))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=answer)
    child.start()
    try:
        assert receiver.poll(60), "The child hangs."
        return receiver.recv()
    finally:
        child.kill()
        child.join()


def test_a_child_finds_the_session_between_two_steps_and_can_train_on(threads):
    def train_on():
        was_running = runner.running
        runner.start(steps=2)
        runner.wait()
        return was_running, session.step_count, session.get_parameters()

    threads(2)
    session, calm = (wb.TrainingSession(small_classifier()) for _ in range(2))
    with wb.Runner(session, DATA, batch_size=8) as runner:
        runner.step(9)
        runner.start()
        answers = [in_child(train_on) for _ in range(3)]
        assert runner.running
    for was_running, step, parameters in answers:
        assert not was_running
        if step > calm.step_count:
            wb.Runner(calm, DATA, batch_size=8).step(step - calm.step_count)
        assert_close(parameters, calm.get_parameters(), 0)


def test_a_step_that_does_not_end_gives_the_child_an_error(monkeypatch):
    def batches():
        inside.set()
        may_go_on.wait()
        yield DATA

    monkeypatch.setattr(lock, "_FORK_PATIENCE", 0.01)
    inside, may_go_on = threading.Event(), threading.Event()
    session = wb.TrainingSession(small_classifier())
    with wb.Runner(session, batches()) as runner:
        runner.start(steps=1)
        inside.wait()
        try:
            assert "was forked while" in in_child(lambda: session.predict(DATA))
        finally:
            may_go_on.set()
        runner.wait()
    assert session.step_count == 1


def test_the_thread_that_trains_may_fork_as_a_data_loader_does():
    def batches():
        yield in_child(lambda: {**DATA, "labels": session.predict(DATA)["output"].argmax(1)})

    session = wb.TrainingSession(small_classifier())
    assert len(session.fit(batches(), progress=False).loss) == 1
