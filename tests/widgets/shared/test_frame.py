"""What holds for the dashboard as a whole, and for any panel."""

import base64
import gc
import threading
import time
import weakref
from io import BytesIO
from pathlib import Path

import ipywidgets
import numpy as np
import onnx.parser
import pytest
from IPython.core.interactiveshell import InteractiveShell
from PIL import Image

import workbench as wb
from workbench.widgets import dashboard
from workbench.widgets.shared.panel import Panel

DATA = wb.data.moons(samples=64)
MODEL = wb.nn.sequential((2,), [wb.nn.Dense(8), wb.nn.ReLU(), wb.nn.Dense(2)])


class Counter(Panel):
    """Shows the step and the selection, and counts how often it has."""

    def _prepare(self):
        self.drawings, self.broken = 0, set()

    def _commands(self):
        return {"divide": lambda by: f"{1 / by}"}

    def _version(self):
        assert "version" not in self.broken, "no version"
        return super()._version()

    def _describe(self):
        assert "describe" not in self.broken, "no picture"
        self.drawings += 1
        workspace = self._workspace
        bias = workspace.session.parameters["dense2.bias"].value[0]
        return {"step": workspace.session.step_count, "bias": bias, **workspace.selection._asdict()}


@pytest.fixture
def shell(monkeypatch, tmp_path):
    shell = InteractiveShell(ipython_dir=str(tmp_path))
    monkeypatch.setattr("workbench.widgets.shared.cells.get_ipython", lambda: shell)
    return shell


@pytest.fixture
def leaves_nothing():
    def alive():
        threads = [t for t in threading.enumerate() if t.name.endswith(("-panel", "-runner"))]
        return {*threads, *ipywidgets.widgets.widget._instances}

    before = alive()
    yield
    assert alive() <= before


def enter_cell(shell, code, cell_id=None):
    request = {"metadata": {"cellId": cell_id}, "content": {"code": code}}
    shell.parent_header = {"msg_type": "execute_request", **request}


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def visit_every_tab(bench):
    for title in dashboard._pages(bench._workspace):
        bench._workspace.show(title)
        bench._workspace.settle()
    return {type(panel).__name__: panel.notice for panel in bench._panels.values() if panel.notice}


# Opening


def test_paths_become_a_session_with_a_fitting_loss_and_the_repr_stays(opened, here):
    model = wb.nn.sequential((2,), [wb.nn.Dense(1)])
    model.save("model.onnx")
    Path("train.csv").write_text("a,b,price\n1,2,30\n2,1,10\n")
    Path("test.csv").write_text("price,b,a\n7,0,1\n")
    bench = opened(wb.Workbench("model.onnx", "train.csv", here / "test.csv"))
    errors = model.run([[1, 2], [2, 1]])["output"][:, 0] - [30, 10]
    assert bench.runner.step() == pytest.approx(np.mean(errors**2))
    assert np.asarray(bench._workspace.validation.x).tolist() == [[1, 0]]
    assert repr(bench) == "Workbench(1 nodes, 3 parameters)"


@pytest.mark.usefixtures("leaves_nothing", "here")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((42,), "needs a Model"),
        ((None, DATA), "needs a model"),
        ((".",), "no file 'checkpoint'"),
        ((MODEL, "missing.csv"), "no file"),
        ((MODEL, wb.data.wave()), "takes"),
    ],
)
def test_what_cannot_be_opened_is_refused(arguments, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.Workbench(*arguments)


@pytest.mark.usefixtures("leaves_nothing")
def test_a_panel_that_fails_to_open_takes_the_others_with_it(monkeypatch):
    monkeypatch.setattr(wb.widgets.FilesPanel, "_prepare", lambda self: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        wb.Workbench(MODEL, DATA)


def test_every_tab_draws_without_data_and_without_weights(opened):
    text = '<ir_version: 9, opset_import: ["": 20]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
    for model in (MODEL, wb.load(onnx.parser.parse_model(text))):
        bench = opened(wb.Workbench(model))
        assert (bench.runner, visit_every_tab(bench)) == (None, {})
    assert "nothing to train" in bench._workspace.obstacle


def test_data_without_labels_is_looked_at(opened, here):
    np.save("points.npy", DATA.x)
    for data in (DATA.x, "points.npy"):
        bench = opened(wb.Workbench(MODEL, data))
        assert (bench.session, len(bench._workspace.samples)) == (None, len(DATA))
        assert not visit_every_tab(bench)


def test_a_generator_loses_no_batch_to_the_dashboard(opened):
    batches = [{"input": DATA.x[i:][:8], "labels": DATA.y[i:][:8]} for i in (0, 8)]
    bench = opened(wb.Workbench(MODEL, iter(batches)))
    assert not visit_every_tab(bench)
    assert bench.runner.step() == wb.TrainingSession(MODEL).step(batches[0])


def test_a_saved_notebook_gets_a_small_picture_of_the_weights(opened):
    bench = opened(wb.Workbench(MODEL))
    first = bench._repr_mimebundle_()["image/png"]
    assert Image.open(BytesIO(base64.b64decode(first))).size == (760, 300)
    assert len(first) < 50_000
    bench.session.parameters["dense1.weight"].value = np.ones((8, 2))
    assert bench._repr_mimebundle_()["image/png"] != first


# Panels


def test_linked_panels_share_the_selection_and_lone_ones_do_not(opened):
    first, lone = opened(Counter(MODEL, DATA)), opened(Counter(MODEL, DATA))
    linked = opened(Counter(first))
    first._workspace.select_parameter("dense2.bias")
    first._workspace.settle()
    assert (linked.content["node"], lone.content["node"]) == ("dense2", "dense1")
    with pytest.raises(wb.WorkbenchError, match="linked"):
        Counter(first, DATA)


def test_only_the_shown_tab_works_and_only_on_news(opened, monkeypatch):
    class Hidden(Counter):
        pass

    monkeypatch.setattr(dashboard, "_pages", lambda _: {"Shown": Counter, "Hidden": Hidden})
    bench = opened(wb.Workbench(MODEL, DATA))
    shown, hidden, workspace = bench._panels[Counter], bench._panels[Hidden], bench._workspace
    workspace.settle()
    assert (shown.drawings, hidden.drawings) == (1, 0)
    bench.runner.step(3)
    workspace.settle()
    assert (shown.content["step"], hidden.drawings) == (3, 0)
    workspace.show("Hidden")
    workspace.settle()
    assert (hidden.content["step"], hidden.drawings, shown.layout.display) == (3, 1, "none")


def test_any_error_shows_in_the_panel_whose_thread_carries_on(opened):
    panel = opened(Counter(MODEL, DATA))
    panel._perform("divide", by=0)
    assert panel.notice == {"text": "ZeroDivisionError: division by zero", "error": True}
    for part, message in [("describe", "no picture"), ("version", "no version")]:
        panel.broken = {part}
        panel._perform("divide", by=1)
        assert message in panel.notice["text"]
    panel.broken = set()
    panel._perform("divide", by=2)
    assert panel.notice == {"text": "0.5", "error": False}


def test_cells_use_the_session_while_it_trains_and_the_view_follows(shell, opened):
    shell.user_ns.update(bench=(bench := opened(wb.Workbench(MODEL, DATA))), data=DATA)
    panel = opened(Counter(bench))
    bench.runner.start()
    eventually(lambda: panel.content["step"] > 2)
    code = "s = bench.session; s.restore(s.snapshot()); s.predict(data.x); s.evaluate(data)"
    shell.run_cell(code).raise_error()
    assert bench.runner.running
    bench.runner.pause()
    shell.run_cell("s.parameters['dense2.bias'].value = [float('nan'), 0]").raise_error()
    eventually(lambda: panel.content["bias"] == "nan")


# Closing


@pytest.mark.usefixtures("leaves_nothing")
def test_closing_leaves_no_thread_widget_or_hook_and_frees_the_session(shell):
    hooks = {event: list(callbacks) for event, callbacks in shell.events.callbacks.items()}
    bench = wb.Workbench(MODEL, DATA, DATA)
    bench.runner.start()
    assert not visit_every_tab(bench)
    bench.close()
    bench.close()
    assert not bench.runner.running
    assert bench.session.evaluate(DATA)["loss"] > 0
    assert shell.events.callbacks == hooks

    session = weakref.ref(bench.session)
    del bench
    gc.collect()
    assert session() is None


@pytest.mark.usefixtures("leaves_nothing")
def test_training_stops_with_the_last_of_linked_panels():
    first = Counter(MODEL, DATA)
    second, runner = Counter(first), first._workspace.runner
    runner.start()
    first.close()
    assert runner.running
    second.close()
    assert not runner.running


@pytest.mark.usefixtures("leaves_nothing")
@pytest.mark.parametrize("kind", [wb.Workbench, Counter])
@pytest.mark.parametrize("cell_id", ["home", None])
def test_only_its_own_cell_closes_it(shell, kind, cell_id):
    enter_cell(shell, "'dashboard'", cell_id)
    runner = kind(MODEL, DATA)._workspace.runner
    runner.start()
    shell.run_cell("'other'", cell_id=cell_id and "other")
    assert runner.running
    shell.run_cell("'edited'" if cell_id else "'dashboard'", cell_id=cell_id)
    assert not runner.running


@pytest.mark.usefixtures("leaves_nothing")
def test_a_dashboard_from_the_form_belongs_to_the_cell_of_the_form(shell):
    enter_cell(shell, "'form'")
    form = (bench := wb.Workbench())._form
    enter_cell(shell, "'other'")
    form._perform("sample", title="Spirals")
    form._perform("start")
    form._worker._thread.join(60)
    shell.run_cell("'other'")
    assert all(panel.comm for panel in bench._panels.values())
    shell.run_cell("'form'")
