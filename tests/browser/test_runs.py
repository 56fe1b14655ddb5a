import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

SWEEP = """
import time, warnings

def endless(step):
    time.sleep(0.01 if step < 2000 else 1)
    return 1

train, validation = wb.data.spirals().split(0.8)
model = wb.nn.sequential((2,), [wb.nn.Dense(32), wb.nn.ReLU(), wb.nn.Dense(3)])
runs = [{"lr": 1e30}, {"lr": 0.1}, {"lr": 0.01}, {"lr": 0.001}, {"lr": 0.03, "schedule": endless}]
options = {"validation": validation, "monitor": "val_accuracy", "epochs": 300}
with warnings.catch_warnings(action="ignore"):
    results = wb.cluster.sweep(model, train, runs, **options)
"""


def picture(notebook):
    canvas = notebook.control("img", "The loss of each run")
    return canvas.evaluate("canvas => canvas.toDataURL()")


def test_curves_stream_while_the_cell_blocks_and_an_interrupt_keeps_them(notebook):
    notebook.command("notebook:clear-all-cell-outputs")
    notebook.page.evaluate(
        """(source) => {
            const { content } = jupyterapp.shell.currentWidget;
            content.activeCellIndex = 0;
            content.activeCell.model.sharedModel.setSource(source);
            jupyterapp.commands.execute("notebook:run-cell");
        }""",
        SWEEP,
    )
    summary = notebook.dashboard.locator(".wb-summary")
    expect(summary).to_have_text("1 diverged, 3 finished, 1 running")
    before = picture(notebook)
    notebook.wait_until(lambda: picture(notebook) != before)
    notebook.screenshot("runs")

    notebook.command("kernelmenu:interrupt")
    expect(summary).to_have_text("1 diverged, 3 finished, 1 interrupted")
    notebook.wait_for_kernel()
    rows = notebook.dashboard.locator("tbody tr")
    best = notebook.ask("results.reset_index().iloc[0][['run', 'val_accuracy']].tolist()")
    expect(rows.first.locator(".wb-key")).to_have_text(f"{best[0]:.0f}")
    expect(rows.first.locator("td").last).to_have_text(f"{best[1]:.1%}")

    log, plot = (
        notebook.control("checkbox", "Log scale"),
        notebook.control("img", "The loss of each run"),
    )
    for use in (log.check, rows.nth(1).focus, lambda: plot.press("+")):
        before = picture(notebook)
        use()
        notebook.wait_until(lambda before=before: picture(notebook) != before)
