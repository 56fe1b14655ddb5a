"""What holds for the dashboard as a whole."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.browser.lab import ROOT

pytestmark = pytest.mark.browser

DASHBOARD = """
train, test = wb.data.fashion_mnist()
bench = wb.Workbench("../assets/fashion_mlp.onnx", train, test)
bench
"""
NAME = '<b id="made">"$a$" & \\'
NAMED_THROUGHOUT = f"""
import onnx
wb.nn.sequential((2,), [wb.nn.Dense(2)]).save("named.onnx")
proto, name = onnx.load("named.onnx"), {NAME!r}
graph, node = proto.graph, proto.graph.node[0]
node.name = node.doc_string = graph.name = graph.doc_string = proto.producer_name = name
node.input[0] = graph.input[0].name = name + "x"
node.input[1] = graph.initializer[0].name = name + "w"
node.output[0] = graph.output[0].name = name + "y"
graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
graph.output[0].type.tensor_type.shape.dim[0].dim_param = name
onnx.helper.set_model_props(proto, {{name: name}})
moons, names = wb.data.moons(), [name, name + "2"]
data = wb.data.Dataset(moons.x, moons.y, feature_names=names, class_names=names)
bench = wb.Workbench(wb.load(proto), data)
wb.analysis.Buffers(bench.session).keep(name)
bench.runner.step(2)
bench
"""


def threads(notebook, job):
    names = notebook.ask("[thread.name for thread in __import__('threading').enumerate()]")
    return names.count(f"workbench-{job}")


def each_tab(notebook):
    for title in notebook.dashboard.get_by_role("tab").all_inner_texts():
        notebook.open_tab(title)
        yield title
        assert not notebook.dashboard.locator(".wb-error").all_inner_texts()


def test_cells_work_beside_training_and_running_its_own_again_stops_it(notebook):
    notebook.show(DASHBOARD)
    panels = threads(notebook, "panel")
    notebook.press("Train")
    expect(notebook.dashboard.locator(".wb-echo code")).to_have_text("bench.runner.start()")
    notebook.run("old = bench; old.session.learning_rate = 0.002; old.session.evaluate(test);")
    expect(notebook.control("textbox", "Learning rate")).to_have_value("0.002")
    assert threads(notebook, "runner") == 1
    notebook.show(DASHBOARD)
    assert (threads(notebook, "runner"), threads(notebook, "panel")) == (0, panels)

    notebook.control("tab", "Node").press("ArrowLeft")
    expect(notebook.control("tab", "Files")).to_be_focused()
    expect(notebook.control("button", "Export")).to_be_visible()
    notebook.run("bench.close()")
    expect(notebook.dashboard).to_have_count(0)
    assert threads(notebook, "panel") == 0


def test_names_stay_text_in_every_tab(notebook):
    notebook.show(NAMED_THROUGHOUT)
    for title in each_tab(notebook):
        if title in ("Node", "Parameters", "Buffers"):
            expect(notebook.dashboard.locator(".wb-side > :visible").last).to_contain_text(NAME)
        expect(notebook.page.locator("#made, .wb-dashboard mjx-container")).to_have_count(0)


def test_every_tab_fits_in_both_themes_and_in_a_narrow_window(notebook):
    notebook.show(DASHBOARD)
    notebook.run("bench.runner.step(300);")
    size = notebook.page.viewport_size
    too_wide = "all => all.filter((p) => p.scrollWidth > p.clientWidth).map((p) => p.className)"
    notebook.screenshot("dashboard_light")
    curve = notebook.dashboard.locator(".wb-curves canvas").first
    light = curve.evaluate(pixels := "canvas => canvas.toDataURL()")
    try:
        notebook.use_theme("Dark")
        notebook.wait_until(lambda: curve.evaluate(pixels) != light)
        notebook.screenshot("dashboard_dark")
        notebook.page.set_viewport_size({"width": 900, "height": 2200})
        for _ in each_tab(notebook):
            assert not notebook.dashboard.locator(".wb-panel").evaluate_all(too_wide)
        notebook.screenshot("dashboard_narrow")
    finally:
        notebook.page.set_viewport_size(size)
        notebook.use_theme("Light")


def test_the_quick_start_trains_after_run_all(notebook):
    notebook.run_cell("first", "None")
    shutil.copy(ROOT / "notebooks/01_quick_start.ipynb", notebook.folder)
    with notebook.visiting("notebooks/01_quick_start.ipynb"):
        notebook.command("notebook:run-all-cells")
        assert notebook.ask("session.step_count > 0 and live.step_count == 0")
        expect(notebook.reading("Validation loss")).to_contain_text(".")
        untrained = notebook.number("Validation loss")
        assert untrained == pytest.approx(2.3, abs=0.05)
        notebook.press("Train")
        expect(notebook.reading("Validation loss")).to_have_text(re.compile(r"^0\.[0-7]"))
        notebook.press("Pause")
        assert notebook.number("Step") == notebook.ask("live.step_count")

        notebook.open_tab("Buffers")
        notebook.press("Swap in initial")
        expect(notebook.reading("Validation loss")).to_have_text(f"{untrained:.3f}")
