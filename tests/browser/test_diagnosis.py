import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

NODE = "bench._workspace.selection.node"


def test_a_diverging_run_is_diagnosed_rescued_compared_and_profiled(notebook):
    notebook.show("""
model = wb.nn.sequential((1,), [wb.nn.Dense(9), wb.nn.LeakyReLU(), wb.nn.Dense(1)])
model.with_parameters({"dense2.bias": [5]}).save("other.onnx")
session = wb.TrainingSession(model, loss="mse", optimizer=wb.SGD(lr=2))
bench = wb.Workbench(session, wb.data.wave())
bench._workspace.select_node(bend := model._graph.nodes[1].name)
bench
""")
    panel, verdict = notebook.dashboard.locator(".wb-diagnosis"), notebook.reading("Verdict")
    rows = panel.locator("button.wb-node-row")
    expect(panel).to_be_hidden()
    notebook.control("button", "Train").click()
    expect(panel.get_by_role("alert")).to_contain_text("Training paused")
    expect(rows).to_have_count(3)
    notebook.wait_until(lambda: not notebook.ask("bench.runner.running"))
    assert notebook.ask(NODE) in ("dense1", "dense2")
    notebook.press("Lower the learning rate to 0.2")
    notebook.press("Go back to step 0")
    assert notebook.ask("[session.step_count, session.learning_rate]") == [0, 0.2]
    notebook.run("bench.runner.step();")
    expect(panel.get_by_role("alert")).to_be_hidden()
    notebook.press("Check the samples")
    expect(verdict).to_have_text("No NaN and no infinity.")

    panel.get_by_role("button", name="Compare", exact=True).click()
    notebook.press("Compare with the start")
    expect(verdict).to_contain_text("of node 'dense1'")
    notebook.enter("Other model", "absent.onnx")
    expect(notebook.notice("diagnosis")).to_contain_text("no file")
    notebook.control("textbox", "Other model").fill("other.onnx")
    notebook.press("Compare with the file")
    expect(panel).to_contain_text("against other.onnx")
    notebook.enter("Tolerance", "0.5")
    expect(verdict).to_contain_text("of node 'dense2'")
    panel.get_by_role("button", name="Weights").click()
    rows.filter(has_text="dense1.weight").click()
    notebook.settle()
    assert notebook.ask(NODE) == "dense1"

    notebook.press("Profile")
    notebook.press("Time a training step")
    expect(rows.filter(has_text="optimizer")).to_be_disabled()
    notebook.press("Time a run")
    expect(rows.filter(has_text="optimizer")).to_have_count(0)
    rows.filter(has_text="LeakyRelu").press("Enter")
    notebook.settle()
    assert notebook.ask(NODE) == notebook.ask("bend")
