from contextlib import suppress
from pathlib import Path

import pytest

import workbench as wb

TRAIN, TEST = wb.data.fashion_mnist()
MODEL = wb.load(Path(__file__).parents[3] / "assets" / "fashion_mlp.onnx")


def started(batch_size=64, model=MODEL, data=TRAIN, **settings):
    session = wb.TrainingSession(model, **settings)
    return session, wb.Runner(session, data, batch_size=batch_size), wb.Timeline(session)


def accuracy(session):
    return session.evaluate(TEST)["accuracy"]


@pytest.mark.parametrize("rate", [1, 10, 100, 1000])
def test_a_ruinous_rate_is_noticed_and_taken_back(rate):
    session, runner, timeline = started()
    runner.step(200)
    good = accuracy(session)
    assert timeline.divergence is None
    session.learning_rate = rate
    for steps in (40, 400):
        with suppress(wb.WorkbenchError):  # the highest rate ends in infinity
            runner.step(steps)
        assert timeline.divergence.best < 0.7 < 2 < timeline.divergence.loss
    timeline.budget = 0  # the way back is no snapshot to spare
    assert timeline.recover().step > 180
    assert (accuracy(session), session.learning_rate) == (pytest.approx(good, abs=0.02), 0.001)
    runner.step(100)
    assert (timeline.divergence, accuracy(session) > 0.8) == (None, True)


@pytest.mark.parametrize("by_schedule", [False, True])
def test_after_a_gradual_rise_the_way_back_leads_to_a_good_model(by_schedule):
    schedule = (lambda step: 1.02 ** max(step - 300, 0)) if by_schedule else None
    session, runner, timeline = started(schedule=schedule)
    runner.step(300)
    for _ in range(25):
        if not by_schedule:
            session.learning_rate *= 1.5
        runner.step(20)
    assert accuracy(session) < 0.2
    timeline.recover()
    assert accuracy(session) > 0.75
    runner.step(300)
    assert (session.learning_rate < 0.005, accuracy(session) > 0.8) == (True, True)


def test_the_way_back_has_the_optimizer_and_the_schedule_from_before():
    session, runner, timeline = started(schedule=wb.schedules.Cosine(1000))
    runner.step(100)
    optimizer, rate = session.optimizer, session.learning_rate
    session.optimizer = wb.SGD(lr=50)
    runner.step(60)
    assert timeline.recover().step == 100
    assert (session.optimizer, session.learning_rate) == (optimizer, rate)
    runner.step()
    assert session.learning_rate < rate


def test_a_run_that_was_ruinous_from_its_start_goes_back_with_a_lower_rate():
    session, runner, timeline = started(optimizer=wb.AdamW(lr=10))
    runner.step(500)
    assert (timeline.recover().step, session.learning_rate) == (0, 1)


@pytest.mark.parametrize("batch_size", [1, 2, 4, 16, 256])
@pytest.mark.parametrize("warmup", [0, 500])
def test_noise_and_warm_up_raise_no_alarm(batch_size, warmup):
    schedule = wb.schedules.Constant(warmup_steps=warmup)
    optimizer = wb.AdamW(lr=0.01 if warmup else 0.001)
    _, runner, timeline = started(batch_size, optimizer=optimizer, schedule=schedule)
    for _ in range(100):
        runner.step(8)
        assert timeline.divergence is None


def test_other_parameters_or_other_data_raise_no_alarm():
    session, runner, timeline = started(optimizer=wb.AdamW(lr=0.002))
    buffers = wb.analysis.Buffers(session)
    runner.step(200)
    session.learning_rate = 0
    wb.Runner(session, (TEST.x, (TEST.y + 1) % 10)).step(50)
    assert timeline.divergence is None
    runner.step(50)
    buffers.swap_in("initial")
    runner.step(50)
    assert timeline.divergence is None
    with pytest.raises(wb.WorkbenchError, match="has not diverged"):
        timeline.recover()
