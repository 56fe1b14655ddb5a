"""Panels are driven as their scripts drive them: by commands, with `content` as the answer."""

import threading
import time
from collections import namedtuple

import ipywidgets
import numpy as np
import onnx.parser
import pytest
from IPython.core.interactiveshell import InteractiveShell

import workbench as wb

X = np.random.default_rng(0).normal(size=(128, 4))
DATA = X, (X[:, 0] > 0).astype(int)
MODEL = wb.nn.sequential((4,), [wb.nn.Dense(8), wb.nn.ReLU(), wb.nn.Dense(2)])


@pytest.fixture
def open_bench():
    opened = []

    def open_one(*arguments):
        opened.append(wb.Workbench(*arguments))
        return opened[-1]

    yield open_one
    for bench in opened:
        bench.close()


@pytest.fixture
def bench(open_bench):
    return open_bench(MODEL, DATA, DATA)


@pytest.fixture
def shell(monkeypatch, tmp_path):
    shell = InteractiveShell(ipython_dir=str(tmp_path))
    monkeypatch.setattr("workbench.widgets.cells.get_ipython", lambda: shell)
    return shell


def panels(bench):
    names = [type(panel).__name__.removesuffix("Panel").lower() for panel in bench.children]
    return namedtuple("Panels", names)(*bench.children)


def buffers_of(bench):
    return {buffer["name"]: buffer for buffer in panels(bench).buffers.content["buffers"]}


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_path_becomes_a_session_and_the_repr_does_not_change(open_bench, tmp_path):
    MODEL.save(tmp_path / "model.onnx")
    bench = open_bench(tmp_path / "model.onnx", DATA)
    bench.runner.step()
    assert bench.session.step_count == 1
    assert repr(bench) == "Workbench(3 nodes, 58 parameters)"


@pytest.mark.parametrize("arguments", [(), (42,)])
def test_anything_but_a_model_is_refused(arguments):
    with pytest.raises(wb.WorkbenchError, match="needs a Model"):
        wb.Workbench(*arguments)


def test_without_data_it_shows_the_model_and_a_hint(open_bench):
    shown = panels(bench := open_bench(MODEL))
    assert bench.runner is None
    assert "give the dashboard data" in shown.controls.content["obstacle"]
    assert shown.parameters.content["heat_map"]["shape"] == (8, 4)


def test_a_model_without_weights_shows_its_graph(open_bench):
    proto = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 20]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
    )
    controls, graph = panels(bench := open_bench(wb.load(proto), DATA))
    assert bench.session is None
    assert "nothing to train" in controls.content["obstacle"]
    assert [box["heading"][0] for box in graph.drawing["boxes"]] == ["x", "Relu", "y"]


def test_a_generator_loses_no_batch_to_the_dashboard(open_bench):
    batches = [{"input": X[i:][:8], "labels": DATA[1][i:][:8]} for i in (0, 8)]
    bench = open_bench(MODEL, iter(batches))
    assert bench.runner.step() == wb.TrainingSession(MODEL).step(batches[0])


def test_a_step_shows_in_the_status_and_on_the_curve(bench):
    shown = panels(bench)
    shown.controls.perform("step")
    (loss,) = bench.session.history.loss
    assert (shown.controls.content["step"], shown.controls.content["loss"]) == (1, loss)
    assert shown.controls.content["validation_loss"] == bench.session.evaluate(DATA)["loss"]
    assert np.frombuffer(shown.curve.content["training"], np.float32).tolist() == [1, *[loss] * 3]


def test_the_view_follows_a_runner_that_python_drives(bench):
    controls = panels(bench).controls
    bench.runner.start()
    eventually(lambda: controls.content["running"] and controls.content["step"] > 2)
    bench.session.learning_rate = 0.02
    eventually(lambda: controls.content["learning_rate"] == 0.02)
    bench.runner.pause()
    eventually(lambda: not controls.content["running"])
    assert controls.content["step"] == bench.session.step_count


def test_the_view_follows_a_cell_that_writes_parameters(shell, open_bench):
    shell.user_ns["bench"] = bench = open_bench(MODEL, DATA)
    shell.run_cell("bench.session.parameters['dense1.weight'].value = [[7] * 4] * 8")
    eventually(lambda: panels(bench).parameters.content["statistics"]["mean"] == 7)


@pytest.mark.parametrize("text", ["fast", "", "-1", "nan"])
def test_a_bad_learning_rate_is_shown_and_changes_nothing(bench, text):
    controls = panels(bench).controls
    controls.perform("set_learning_rate", text=text)
    assert controls.notice["error"]
    assert bench.session.learning_rate == 1e-3
    controls.perform("step")
    assert (controls.notice, bench.session.step_count) == ({}, 1)


def test_an_error_in_the_background_is_shown_and_a_swap_recovers(bench):
    shown = panels(bench)
    bench.session.parameters["dense2.bias"].value = [np.nan, 0]
    shown.controls.perform("train")
    eventually(lambda: shown.controls.notice)
    assert shown.controls.notice == {"text": str(bench.runner.error), "error": True}
    eventually(lambda: shown.controls.content["validation_loss"] == "nan")

    shown.buffers.perform("swap", name="initial")
    shown.controls.perform("step")
    assert (shown.controls.notice, bench.session.step_count) == ({}, 1)


def test_a_swap_keeps_unkept_work_once_and_marks_the_curve(bench):
    shown, initial = panels(bench), bench.session.get_contiguous_parameters()
    bench.runner.step(3)
    trained = bench.session.get_contiguous_parameters()

    for name, expected in [("initial", initial), ("step 3", trained)]:
        shown.buffers.perform("swap", name=name)
        np.testing.assert_array_equal(bench.session.get_contiguous_parameters(), expected)
        assert [n for n, buffer in buffers_of(bench).items() if buffer["in_use"]] == [name]
    assert list(buffers_of(bench)) == ["initial", "step 3"]
    assert shown.curve.content["marks"] == [{"step": 3, "label": "swapped in step 3"}]


def test_no_buffer_is_overwritten_and_initial_cannot_be_removed(bench):
    buffers = panels(bench).buffers
    for name in ("", " ", "mine"):
        buffers.perform("keep", name=name)
    for command, name in [("keep", "mine"), ("remove", "initial"), ("swap", "unknown")]:
        buffers.perform(command, name=name)
        assert buffers.notice["error"]
    buffers.perform("remove", name="step 0")
    assert list(buffers_of(bench)) == ["initial", "step 0 (2)", "mine"]


def test_a_new_dashboard_on_the_same_session_has_the_same_buffers(bench, open_bench):
    panels(bench).buffers.perform("keep", name="mine")
    bench.close()
    assert list(buffers_of(open_bench(bench.session, DATA))) == ["initial", "mine"]


def test_loading_a_checkpoint_keeps_unkept_work_and_a_failed_load_changes_nothing(bench, tmp_path):
    storage, path = panels(bench).storage, str(tmp_path / "run.safetensors")
    storage.perform("save", path=path)
    bench.runner.step(2)
    storage.perform("load", path=path + ".missing")
    assert storage.notice["error"]
    assert (bench.session.step_count, list(buffers_of(bench))) == (2, ["initial"])

    storage.perform("load", path=path)
    assert (bench.session.step_count, list(buffers_of(bench))) == (0, ["initial", "step 2"])


def test_the_selected_parameter_shows_its_values_gradients_or_change(bench):
    shown, parameter = panels(bench), bench.session.parameters["dense2.weight"]
    start = parameter.value
    bench.runner.step(2)
    shown.graph.perform("select", name="dense2.weight")
    value = parameter.value
    expected = {"values": value, "gradients": parameter.grad, "change": value - start}
    for quantity, tensor in expected.items():
        shown.parameters.perform("show", quantity=quantity)
        assert shown.parameters.content["statistics"]["maximum"] == tensor.max()


def test_a_frozen_parameter_says_that_it_has_no_gradient(open_bench):
    parameters = panels(open_bench(wb.TrainingSession(MODEL, trainable="dense2.*"))).parameters
    parameters.perform("show", quantity="gradients")
    assert "frozen" in parameters.content["absence"]


def test_closing_leaves_no_thread_or_widget_and_a_usable_session(open_bench):
    threads, widgets = set(threading.enumerate()), set(ipywidgets.widgets.widget._instances)
    bench = open_bench(MODEL, DATA)
    panels(bench).controls.perform("train")
    assert bench.runner.running
    bench.close()
    assert set(threading.enumerate()) <= threads
    assert set(ipywidgets.widgets.widget._instances) <= widgets
    assert bench.session.evaluate(DATA)["loss"] > 0


@pytest.mark.parametrize("cell_id", ["home", None])
def test_only_its_own_cell_closes_a_dashboard(shell, open_bench, cell_id):
    shell.parent_header = {"metadata": {"cellId": cell_id}, "content": {"code": "'dashboard'"}}
    bench = open_bench(MODEL, DATA)
    bench.runner.start()
    shell.run_cell("'other'", cell_id=cell_id and "other")
    assert bench.runner.running
    shell.run_cell("'edited'" if cell_id else "'dashboard'", cell_id=cell_id)
    assert not bench.runner.running
