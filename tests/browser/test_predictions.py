import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

SELECTED = "panel._workspace.selection.sample"


def test_the_boundary_follows_training_and_its_points_can_be_chosen(notebook):
    notebook.show("""
data = wb.data.spirals(samples=1500, noise=0.1)
layers = [wb.nn.Dense(9), wb.nn.Tanh(), wb.nn.Dense(12), wb.nn.Tanh(), wb.nn.Dense(3)]
session = wb.TrainingSession(wb.nn.sequential((2,), layers), optimizer=wb.Adam(lr=0.03))
panel = wb.widgets.PredictionsPanel(session, data)
panel
""")
    plane = notebook.control("img", "Predictions over the plane")
    before = plane.screenshot()
    notebook.run("session.fit(data, epochs=15, progress=False);")
    accuracy = notebook.ask("session.evaluate(data)['accuracy']")
    expect(notebook.dashboard.locator("header")).to_contain_text(f"{accuracy:.1%} right")
    assert plane.screenshot() != before
    plane.click()
    notebook.settle()
    assert notebook.ask(f"float(np.abs(data.x[{SELECTED}]).max())") < 0.3
    notebook.control("combobox", "Hidden layer").select_option("tanh2")
    expect(notebook.dashboard).to_contain_text("12 hidden units")
    assert notebook.ask("panel._workspace.selection.node") == "tanh2"


def test_pictures_are_browsed_explained_and_filtered_by_the_matrix(notebook):
    notebook.show("""
test = wb.data.fashion_mnist()[1]
test.class_names[6] = "<img src=x>"
session = wb.TrainingSession(wb.load("../assets/fashion_mlp.onnx"))
session.fit(test, progress=False)
found = wb.analysis.predict(session, test)
panel = wb.widgets.PredictionsPanel(session, test)
panel
""")
    tiles = notebook.dashboard.locator(".wb-thumbnails button")
    notebook.press("Next page")
    tiles.nth(1).press("Enter")
    notebook.settle()
    assert notebook.ask(SELECTED) == 25
    notebook.enter("Sample", "100")
    expect(tiles.nth(4)).to_have_attribute("aria-pressed", "true")
    notebook.press("Previous page")
    expect(notebook.dashboard).to_contain_text("73\N{EN DASH}96 of 1,000")
    notebook.press("Occlusion")
    second = notebook.dashboard.locator(".wb-score").nth(1)
    second.click()
    expect(second).to_have_attribute("aria-pressed", "true")
    assert notebook.ask("panel._browser._saliency[2].method") == "occlusion"
    notebook.press("Worst")
    assert notebook.ask(f"bool({SELECTED} == found.worst()[0])")

    notebook.press("Confusion")
    notebook.control("button", "labelled <img src=x>").wait_for()
    notebook.dashboard.locator(".wb-cell").first.focus()
    for key in ("ArrowDown", "ArrowRight", "Enter"):
        notebook.page.keyboard.press(key)
    count = notebook.ask("len(found.where(label=1, predicted=1))")
    expect(notebook.dashboard.locator(".wb-paging")).to_contain_text(f"of {count}")
    assert notebook.ask(f"int(test.y[{SELECTED}])") == 1
    notebook.press("Show all samples")
    expect(notebook.dashboard.locator(".wb-paging")).to_contain_text("of 1,000")


def test_residuals_are_shown_for_the_chosen_output(notebook):
    notebook.show("""
x = np.random.default_rng(0).normal(size=(50, 3))
model, data = wb.nn.sequential((3,), [wb.nn.Dense(2)]), (x, x[:, :2] * [1, 9])
panel = wb.widgets.PredictionsPanel(model, data)
panel
""")
    notebook.press("Residuals")
    notebook.control("combobox", "Output").select_option("1")
    notebook.settle()
    error = notebook.ask("float(np.abs(model.run(x)['output'] - data[1])[:, 1].mean())")
    assert notebook.number("Mean absolute error") == pytest.approx(error, rel=0.01)
