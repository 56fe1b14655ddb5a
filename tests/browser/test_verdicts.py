import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def test_verdicts_cover_every_value_and_row_and_go_out_of_date(notebook):
    notebook.show("""
model = wb.nn.sequential((2,), [wb.nn.Dense(300), wb.nn.Dense(300), wb.nn.Dense(2)])
bench = wb.Workbench(model, wb.data.moons(samples=100), wb.data.moons(samples=5000))
bench
""")
    accuracy = notebook.ask("bench.runner.evaluate()['accuracy']")
    expect(notebook.reading("Validation accuracy")).to_have_text(f"{accuracy:.1%}")
    notebook.open_tab("Diagnosis")
    notebook.press("Check the samples")
    expect(notebook.reading("Scope")).to_contain_text("All 5,000 validation samples and all 100")
    expect(notebook.reading("Verdict")).to_have_text("No NaN and no infinity.")

    notebook.run("""
weight = bench.session.get_parameters()["dense2.weight"]
weight[123, 200:209], weight[7, 7] = np.nan, 50
bench.session.load_parameters({"dense2.weight": weight})
""")
    expect(notebook.reading("Outdated")).to_contain_text("Out of date")
    expect(notebook.reading("Verdict")).to_be_empty()
    notebook.press("Check the samples")
    expect(notebook.reading("Verdict")).to_contain_text("dense2.weight")
    expect(notebook.reading("Outdated")).to_be_empty()

    notebook.open_tab("Node")
    notebook.press("weight dense2.weight")
    node = notebook.control("group", "Node")
    expect(node.locator("[data-reading='NaN, ∞']")).to_have_text("9")
    expect(node.locator("[data-reading='Max']")).to_have_text("50.0")


def test_a_long_comparison_is_paged_to_its_output(notebook):
    notebook.show("""
model = wb.nn.sequential((2,), [wb.nn.Dense(2), *[wb.nn.ReLU()] * 410, wb.nn.Dense(2)])
wb.widgets.DiagnosisPanel(model, wb.data.moons())
""")
    rows = notebook.dashboard.locator("button.wb-node-row")
    notebook.press("Compare")
    notebook.press("Compare with the start")
    notebook.press("Next page")
    expect(notebook.dashboard).to_contain_text("Rows 201 to 400 of 412.")
    notebook.press("Last page")
    expect(rows).to_have_count(12)
    expect(rows.last).to_contain_text(notebook.ask("next(iter(model.outputs))"))
    expect(notebook.control("button", "Next page")).to_be_disabled()
