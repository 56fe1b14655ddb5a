"""A dashboard that has lost its kernel, and a kernel whose dashboard the page has lost."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

DASHBOARD = """
import workbench as wb
model = wb.nn.sequential((2,), [wb.nn.Dense(8), wb.nn.ReLU(), wb.nn.Dense(2)])
wb.Workbench(model, wb.data.moons())
"""
CONTEXT = "jupyterapp.shell.currentWidget.context"
SESSION = f"{CONTEXT}.sessionContext"
LOSSES = {
    "restart": f"{SESSION}.restartKernel()",
    "crash": f"void {SESSION}.session.kernel.requestExecute({{code: 'import os; os._exit(1)'}})",
    "shutdown": f"{SESSION}.shutdown()",
}


def start_training(notebook):
    notebook.show(DASHBOARD)
    notebook.press("Train")
    expect(notebook.dashboard.locator(".wb-state")).to_have_text("Training")
    expect(notebook.reading("Steps per second")).to_be_visible()


@pytest.fixture
def alone(notebook):
    """Afterwards the shared notebook has a kernel again, with its usual imports."""
    yield notebook
    dialog = notebook.page.locator(".jp-Dialog .jp-mod-accept")
    if dialog.count():
        dialog.click()
    notebook.page.evaluate(f"async () => void await {SESSION}.changeKernel({{name: 'python3'}})")
    notebook.wait_for_kernel()
    notebook.run_cell("first", "None")
    notebook.run("import numpy as np, workbench as wb")


def reload(notebook):
    notebook.page.once("dialog", lambda dialog: dialog.accept())
    notebook.page.reload()
    notebook.page.wait_for_function("window.jupyterapp?.shell.currentWidget?.context?.isReady")
    notebook.wait_for_kernel()


@pytest.mark.parametrize("loss", LOSSES)
def test_without_its_kernel_it_says_so_and_no_longer_claims_to_train(alone, loss):
    start_training(alone)
    alert = alone.dashboard.locator(".wb-absence:visible")
    expect(alert).to_have_count(0)
    alone.page.evaluate(LOSSES[loss])
    expect(alert).to_contain_text("The kernel is gone")
    expect(alert).to_contain_text("run the cells above this one, and then this one")
    expect(alone.dashboard.locator(".wb-state")).to_be_hidden()
    expect(alone.reading("Steps per second")).to_be_hidden()
    expect(alone.dashboard.locator("button:not([inert] *)")).to_have_count(0)
    if loss == "crash":
        expect(alone.page.locator(".jp-Dialog")).to_be_visible()
    if loss == "restart":
        alone.screenshot("kernel_gone")
        alone.wait_for_kernel()
        start_training(alone)
        expect(alert).to_have_count(0)


def test_it_is_grey_only_while_the_connection_is_lost(notebook):
    start_training(notebook)
    meanwhile = notebook.page.evaluate(f"""async () => {{
        const connected = {SESSION}.session.kernel.reconnect();
        const text = document.querySelector(".wb-absence")?.textContent;
        await connected;
        return text;
    }}""")
    assert "The kernel cannot be reached" in meanwhile
    expect(notebook.dashboard.locator(".wb-absence")).to_have_count(0)
    notebook.press("Pause")
    expect(notebook.dashboard.locator(".wb-state")).to_have_text("Paused")


def test_after_a_reload_without_saving_a_note_brings_the_running_dashboard_back(alone):
    alone.run_cell("first", "None")
    alone.page.evaluate(f"{CONTEXT}.save()")
    start_training(alone)
    reload(alone)
    note = alone.page.locator(".wb-way-back")
    expect(note).to_contain_text("A dashboard still runs in notebooks/scratch.ipynb")
    expect(alone.page.locator(".wb-dashboard")).to_have_count(0)

    alone.run(note.locator("code").inner_text())
    expect(note).to_have_count(0)
    expect(alone.dashboard.locator(".wb-state")).to_have_text("Training")
    alone.press("Pause")
    expect(alone.dashboard.locator(".wb-state")).to_have_text("Paused")
    assert alone.number("Step") == alone.ask("wb.Workbench.opened().session.step_count") > 0
