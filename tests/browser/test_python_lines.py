"""The last line of the dashboard runs as it stands, and follows the controls."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

OPENING = """
globals().pop("bench", None)
model = wb.nn.sequential((2,), [wb.nn.Dense(8), wb.nn.ReLU(), wb.nn.Dense(2)])
session = wb.TrainingSession(model)
wb.Workbench(session, wb.data.moons())
"""


def line(notebook):
    return notebook.dashboard.locator(".wb-echo code")


def test_a_line_runs_without_a_name_for_the_dashboard_and_takes_one_up(notebook):
    notebook.show(OPENING)
    notebook.press("Step")
    expect(line(notebook)).to_contain_text(".runner.step()")
    notebook.run(f"{line(notebook).inner_text()};")
    assert notebook.ask("session.step_count") == 2

    notebook.run("mine = wb.Workbench.opened()")
    expect(line(notebook)).to_have_text("mine.runner.step()")
    notebook.open_tab("Buffers")
    expect(notebook.dashboard.locator(".wb-echo .wb-caption")).to_have_text("Earlier, in Python")


def test_lines_follow_the_graph_and_the_views_of_the_buffers(notebook):
    notebook.show(OPENING)
    notebook.run("mine = wb.Workbench.opened(); mine.runner.step(5);")
    notebook.dashboard.locator(".wb-graph svg").get_by_text("Relu", exact=True).click()
    expect(line(notebook)).to_have_text(
        "wb.analysis.node_activations(mine.session, 'relu1', mine.sample)"
    )
    assert notebook.ask(f"{line(notebook).inner_text()}['relu1'].shape") == [1, 8]

    notebook.open_tab("Buffers")
    landscape = "loss_landscape(mine.session, mine.data, through=[None], seed={})"
    for control, call, label in [
        ("Blend", "blend_losses(mine.session, 'initial', None, mine.data)", "Share of current"),
        ("Difference", "buffer_difference(mine.session, 'initial', None)", "Relative difference"),
        ("Landscape", landscape.format(0), "First random direction"),
        ("Other directions", landscape.format(1), "First random direction"),
    ]:
        notebook.press(control)
        expect(line(notebook)).to_have_text(f"wb.plots.{call}")
        expect(notebook.dashboard.locator(".wb-echo .wb-caption")).to_have_text("In Python")
        assert notebook.ask(f"wb.plots.{call}.axes[0].get_xlabel()").startswith(label)
