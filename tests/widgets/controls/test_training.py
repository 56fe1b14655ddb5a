"""The controls, the curves and the timeline, driven by the commands that their scripts send."""

import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import workbench as wb
from tests.support import small_batch, small_classifier, state_of
from workbench.training.loop.runner import rest_left

DATA = small_batch(128)


@pytest.fixture
def linked(opened):
    """Stands in for a dashboard, without the panels that are not tested here."""

    def link(subject=None, data=DATA, validation=DATA):
        controls = opened(wb.widgets.ControlsPanel(subject or small_classifier(), data, validation))
        workspace = controls._workspace
        return SimpleNamespace(
            controls=controls,
            curves=opened(wb.widgets.CurvesPanel(controls)),
            strip=opened(wb.widgets.TimelinePanel(controls)),
            workspace=workspace,
            session=workspace.session,
            runner=workspace.runner,
            timeline=workspace.session and wb.Timeline(workspace.session),
        )

    return link


@pytest.fixture
def bench(linked):
    return linked()


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def points(content, name="training"):
    return np.frombuffer(content[name]).reshape(-1, 4)


def test_each_echo_does_what_its_control_did(linked):
    bench, twin = linked(), linked()
    for panel, command, details in [
        (bench.controls, "step", {}),
        (bench.controls, "set_learning_rate", {"text": "2e-2"}),
        (bench.controls, "run", {"text": "24"}),
        (bench.controls, "reset_grad", {}),
        (bench.controls, "train_step", {}),
        (bench.controls, "optimizer_step", {}),
        (bench.controls, "evaluate", {}),
        (bench.controls, "set_optimizer", {"name": "SGD with momentum"}),
        (bench.controls, "set_batch_size", {"text": "1,000"}),
        (bench.controls, "set_layer", {"name": "dense1", "trainable": False}),
        (bench.controls, "set_pattern", {"patterns": "*.bias", "trainable": True}),
        (bench.strip, "keep", {}),
        (bench.strip, "move", {"by": -2}),
        (bench.strip, "rewind", {"branch": "main"}),
        (bench.strip, "set_budget", {"text": "0.5"}),
        (bench.strip, "set_budget", {"text": "2"}),
        (bench.curves, "smooth", {"smoothing": 0.5}),
        (bench.curves, "move", {"scale": 0.5}),
    ]:
        earlier = bench.workspace.echo
        panel._perform(command, **details)
        assert not panel.notice.get("error")
        assert bench.workspace.echo != earlier
        exec(bench.workspace.echo, {"bench": twin, "wb": wb})
        bench.runner.wait()
        twin.runner.wait()
        assert state_of(bench.session) == state_of(twin.session)
        assert bench.timeline.budget == twin.timeline.budget
    assert (bench.session.step_count, bench.runner.batch_size) == (26, 1000)
    assert bench.session.optimizer == wb.SGD(lr=0.02, momentum=0.9)


def test_a_step_shows_in_the_status_and_on_the_curve(bench):
    bench.controls._perform("expand", expanded=True)
    bench.controls._perform("step")
    status, (loss,) = bench.controls.content, bench.session.history.loss
    assert (status["step"], status["epoch"], status["loss"]) == (1, 0.5, loss)
    assert status["validation_loss"] == bench.session.evaluate(DATA)["loss"]
    assert bench.curves.content["now"] == status["validation_loss"]
    assert points(bench.curves.content).tolist() == [[1, loss, loss, loss]]
    grads = np.concatenate([x.grad.ravel() for x in bench.session.parameters.values()])
    assert status["more"]["gradient_norm"] == pytest.approx(np.linalg.norm(grads))


def test_the_view_follows_and_pauses_a_runner_of_the_users_own(bench):
    runner, controls = wb.Runner(bench.session, DATA), bench.controls
    runner.start()
    eventually(lambda: controls.content["running"] and controls.content["step"] > 2)
    bench.session.learning_rate = 0.02
    eventually(lambda: controls.content["learning_rate"] == 0.02)
    controls._perform("pause")
    assert not runner.running
    assert controls.content["step"] == bench.session.step_count


def test_pause_answers_before_a_long_step_has_ended(linked):
    begun, finish = threading.Event(), threading.Event()

    def batches():
        yield from [DATA, DATA]
        begun.set()
        finish.wait()
        yield from [DATA] * 5

    bench = linked(data=batches(), validation=None)
    bench.runner.start()
    begun.wait()
    try:
        bench.controls._receive(None, {"ticket": 1, "command": "pause", "details": {}}, [])
        eventually(lambda: bench.controls.content.get("pausing"))
        assert bench.runner.running
    finally:
        finish.set()
    eventually(lambda: "pausing" not in bench.controls.content)
    assert (bench.controls.content["running"], bench.session.step_count) == (False, 2)


def test_a_stream_of_clicks_leaves_training_half_of_the_time(bench, monkeypatch):
    clock, resting = SimpleNamespace(monotonic=lambda: now), []
    monkeypatch.setattr("workbench.training.loop.runner.time", clock)
    for now in np.arange(100, 130, 0.01):  # noqa: B007
        bench.workspace.make_way()
        resting.append(rest_left(bench.session._trainer) > 0)
    assert np.mean(resting) == pytest.approx(0.5, abs=0.03)


def test_bad_input_is_shown_and_changes_nothing(bench):
    before = state_of(bench.session)
    for panel, command, details in [
        *((bench.controls, "set_learning_rate", {"text": x}) for x in ("fast", "", "-1", "nan")),
        *((bench.controls, "set_batch_size", {"text": x}) for x in ("0", "1.5", "1,5")),
        (bench.controls, "run", {"text": "-3"}),
        (bench.controls, "set_pattern", {"patterns": "", "trainable": False}),
        *((bench.strip, "set_budget", {"text": x}) for x in ("lots", "-1", "inf")),
        (bench.strip, "rewind", {"branch": "other"}),
        (bench.curves, "show", {"quantity": "other"}),
    ]:
        panel._perform(command, **details)
        assert panel.notice["error"]
        assert "Error:" not in panel.notice["text"]
    assert (state_of(bench.session), bench.timeline.budget) == (before, 256 << 20)
    bench.controls._perform("step")
    assert (bench.controls.notice, bench.session.step_count) == ({}, 1)


def test_an_error_in_the_background_is_shown_until_the_session_goes_back(bench):
    bench.runner.step(2)
    bench.session.parameters["dense2.bias"].value = [np.nan, 0, 0]
    bench.controls._perform("train")
    eventually(lambda: bench.controls.notice and not bench.runner.running)
    bench.workspace.settle()
    assert bench.controls.notice == {"text": str(bench.runner.error), "error": True}
    assert bench.controls.content["validation_loss"] == "nan"

    bench.strip._perform("rewind", branch="main", step=0)
    assert bench.controls.notice == {}
    assert np.isfinite(bench.runner.step())


def test_going_back_while_training_pauses_and_keeps_the_head(bench):
    bench.controls._perform("train")
    eventually(lambda: bench.session.step_count > 25)
    bench.strip._perform("rewind", branch="main", step=10)
    assert bench.workspace.echo == "bench.runner.pause(); bench.timeline.rewind(10, branch='main')"
    assert (bench.runner.running, bench.session.step_count) == (False, 10)
    assert bench.strip.content["forks"]
    bench.strip._perform("move", by=999)
    assert bench.session.step_count == bench.timeline.branch.last_step > 25


def test_the_old_branch_is_drawn_from_where_the_session_left_it(bench):
    bench.runner.step(25)
    old = bench.session.history.loss
    bench.strip._perform("rewind", branch="main", step=10)
    for bench.session.learning_rate in (0.1, 0.2):
        pass
    bench.runner.step(3)
    bench.workspace.settle()
    (main,) = bench.curves.backdrop["branches"]
    np.testing.assert_array_equal(points(main)[:, 2], old[9:])
    np.testing.assert_array_equal(points(bench.curves.content)[:, 2], bench.session.history.loss)
    assert bench.curves.backdrop["marks"] == [(10, "lr 0.2")]
    assert bench.curves.content["steps"] == bench.strip.content["steps"] == 25
    assert [
        (lane["name"], lane["shared"], lane["stops"]) for lane in bench.strip.content["lanes"]
    ] == [
        ("main", 10, [0, 10, 20, 25]),
        ("branch 1", 13, [0, 10]),
    ]

    bench.strip._perform("rewind", branch="main")
    assert [branch["name"] for branch in bench.curves.backdrop["branches"]] == ["branch 1"]
    assert bench.curves.backdrop["marks"] == []


def test_many_branches_and_a_million_steps_reach_the_browser_bounded(bench):
    for _ in range(12):
        bench.runner.step(2)
        bench.timeline.rewind(0)
    bench.runner.step()
    state = bench.session._trainer.state
    for column in state.losses, state.rates:
        column.frombytes(np.ones(999_999, np.float32).tobytes())
    bench.workspace.settle()
    assert len(bench.strip.content["lanes"]) == len(bench.curves.backdrop["branches"]) + 1 == 8
    assert 256 <= len(points(bench.curves.content)) <= 512

    bench.curves._perform("zoom", first=700_000.2, last=700_010.2)
    assert points(bench.curves.content)[1:-1, 0].tolist() == list(range(700_000, 700_011))
    assert bench.strip.content["window"] == [700_000, 700_010]


def test_it_says_how_much_lies_on_disk(bench):
    used = bench.strip.content["used"]
    assert bench.strip.content["on_disk"] == ""
    bench.strip._perform("set_budget", text="0")
    assert (bench.strip.content["used"], bench.strip.content["on_disk"]) == ("0 bytes", used)


def test_without_data_there_is_a_hint_and_the_session_can_still_be_steered(linked):
    bench = linked(data=None, validation=None)
    assert "give the dashboard data" in bench.controls.content["obstacle"]
    bench.controls._perform("train")
    assert "give the dashboard data" in bench.controls.notice["text"]
    bench.controls._perform("set_learning_rate", text="0.5")
    assert bench.session.learning_rate == 0.5


def test_without_weights_each_panel_gives_the_reason(linked):
    bench = linked(wb.nn.sequential((6,), [wb.nn.ReLU()]))
    for panel in bench.controls, bench.curves, bench.strip:
        assert "nothing to train" in panel.content["obstacle"]


def test_a_generator_loses_no_batch_to_the_panels(linked):
    batches = [small_batch(8, seed) for seed in (1, 2)]
    bench = linked(data=iter(batches), validation=None)
    bench.controls._perform("evaluate")
    assert "use up the generator" in bench.controls.notice["text"]
    assert bench.runner.step() == wb.TrainingSession(small_classifier()).step(batches[0])
