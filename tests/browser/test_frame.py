import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

DASHBOARD = """
train, test = wb.data.fashion_mnist()
bench = wb.Workbench("../assets/fashion_mlp.onnx", train, test)
bench
"""


def threads(notebook, job):
    names = notebook.ask("[thread.name for thread in __import__('threading').enumerate()]")
    return names.count(f"workbench-{job}")


def test_running_the_cell_again_leaves_no_thread_training(notebook):
    notebook.show(DASHBOARD)
    panels = threads(notebook, "panel")
    notebook.press("Train")
    expect(notebook.dashboard.locator(".wb-echo code")).to_have_text("bench.runner.start()")
    assert threads(notebook, "runner") == 1
    notebook.screenshot("frame")
    notebook.show(DASHBOARD)
    assert (threads(notebook, "runner"), threads(notebook, "panel")) == (0, panels)
