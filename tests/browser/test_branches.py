"""Curves of several branches, as they are painted, and the controls in a narrow window."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

DASHBOARD = """
x = np.random.default_rng(0).normal(size=(640, 4)).astype("float32")
y = x[:, :1].copy()
session = wb.TrainingSession(wb.nn.sequential((4,), [wb.nn.Dense(1)]), loss="mse")
session.fit((x, y), batch_size=32, progress=False)
bench = wb.Workbench(session, (x, y))
runner, timeline = bench.runner, bench.timeline
runner.step(80)
bench
"""
WATCH_THE_TEXTS = """canvas => {
    const pen = canvas.getContext("2d");
    pen.fillText = (text, ...place) => {
        (canvas.texts ??= []).push({ text, align: pen.textAlign });
        CanvasRenderingContext2D.prototype.fillText.call(pen, text, ...place);
    };
    pen.scale = (...factors) => {  // each painting begins with it
        canvas.texts = [];
        CanvasRenderingContext2D.prototype.scale.call(pen, ...factors);
    };
}"""


class Painted:
    """The texts on the curves' canvas."""

    def __init__(self, notebook):
        self._canvas = notebook.control("img", "The curves, by step")
        self._canvas.evaluate(WATCH_THE_TEXTS)

    def texts(self, align):
        found = self._canvas.evaluate("canvas => canvas.texts ?? []")
        return [each["text"] for each in found if each["align"] == align]

    def top(self):
        powers = str.maketrans({"K": "e3", "M": "e6", "B": "e9"})
        return float(self.texts("right")[-1].translate(powers))


def test_the_axis_fits_each_branch_and_leaves_a_spike_out(notebook):
    notebook.show(DASHBOARD)
    painted = Painted(notebook)
    notebook.run("session.step({'input': x[:8], 'labels': y[:8] + 20}); runner.step(50);")
    spike, usual = notebook.ask("sorted(map(float, session.history.loss))[:-3:-1]")
    assert spike > 50 * usual
    notebook.wait_until(lambda: painted.texts("left") == [f"↑ {spike:.0f}"])
    assert usual <= painted.top() <= 2 * usual
    notebook.screenshot("curves_spike")

    notebook.run(
        "timeline.rewind(50); session.optimizer = wb.SGD(lr=1.2); runner.step(20)\n"
        "timeline.rewind(100, branch='main');"
    )
    highest = notebook.ask("float(max(timeline.branches[1].history.loss))")
    assert highest > 1000 * usual
    expect(notebook.control("checkbox", "Log scale")).to_be_checked()
    notebook.wait_until(lambda: painted.top() >= highest)
    assert float(painted.texts("right")[0]) < usual
    notebook.screenshot("curves_diverged")

    notebook.control("checkbox", "Log scale").uncheck()
    notebook.wait_until(lambda: painted.texts("right")[0] == "0")
    expect(notebook.dashboard.locator(".wb-echo code")).to_contain_text("log=False")

    notebook.press("Learning rate")
    notebook.wait_until(lambda: "Learning rate" in painted.texts("center"))
    assert 1.2 <= painted.top() <= 1.5


def test_no_two_shown_branches_have_one_colour(notebook):
    notebook.show(DASHBOARD)
    notebook.run(
        "for n in range(11):\n"
        "    timeline.rewind(50, branch='main'); session.learning_rate = (n + 1) / 500\n"
        "    runner.step(30)"
    )
    keys = notebook.dashboard.locator(".wb-curves .wb-key")
    expect(keys).to_have_text(["training", "main", *(f"branch {n}" for n in range(5, 11))])
    colours = keys.evaluate_all("all => all.map((x) => getComputedStyle(x, '::before').background)")
    assert len(set(colours)) == 8
    notebook.screenshot("curves_branches")


def test_more_controls_are_whole_in_a_narrow_window_and_keep_the_batch_size(notebook):
    notebook.show(DASHBOARD)
    size = notebook.page.viewport_size
    notebook.page.set_viewport_size({"width": 900, "height": 1500})
    notebook.command("application:toggle-left-area")  # as JupyterLab opens
    try:
        notebook.press("More controls")
        expect(notebook.control("textbox", "Batch size")).to_have_value("32")
        optimizer = notebook.control("combobox", "Optimizer")
        optimizer.select_option("SGD with momentum")
        notebook.settle()
        notebook.screenshot("more_narrow")
        cut = """more => [...more.querySelectorAll("button, select, input")].filter(
            (x) => x.getBoundingClientRect().right > more.getBoundingClientRect().right
        ).map((x) => x.textContent)"""
        assert notebook.dashboard.locator(".wb-more").evaluate(cut) == []
        width = optimizer.bounding_box()["width"]
        optimizer.evaluate("list => list.style.width = 'max-content'")
        assert width == optimizer.bounding_box()["width"]
    finally:
        notebook.command("application:toggle-left-area")
        notebook.page.set_viewport_size(size)
