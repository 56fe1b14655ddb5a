import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

SESSION = """
points = wb.data.moons(samples=64)
layers = [wb.nn.Dense(8), wb.nn.BatchNorm(), wb.nn.ReLU(), wb.nn.Dense(2)]
session = wb.TrainingSession(wb.nn.sequential((2,), layers), optimizer=wb.Adam(lr=0.05))
buffers = wb.analysis.Buffers(session)
value = lambda name: session.parameters[name].value.tolist()
"""
TRAIN = "session.fit(points, epochs={}, progress=False);"


def pick(notebook, label, value):
    notebook.control("combobox", label).select_option(value)
    notebook.settle()


def test_the_parameters_panel_selects_shows_edits_and_undoes(notebook):
    notebook.show(f"{SESSION}panel = wb.widgets.ParametersPanel(session, points)\npanel")
    notebook.run(TRAIN.format(2))
    strip, chosen = notebook.control("slider", "Map of the parameters"), "Parameter"
    strip.click(position={"x": strip.bounding_box()["width"] - 3, "y": 9})
    expect(notebook.control("combobox", chosen)).to_have_value("dense2.bias")
    strip.press("ArrowLeft")
    strip.press("ArrowLeft")
    expect(strip).to_have_attribute("aria-valuetext", "batchnorm1.running_var, Running statistic")
    notebook.settle()
    assert notebook.ask("panel._workspace.selection.parameter") == "batchnorm1.running_var"

    pick(notebook, chosen, "batchnorm1.bias")
    pick(notebook, "Quantity", "second_moment")
    moment = "wb.analysis.parameter_tensor(session, 'batchnorm1.bias', quantity='second_moment')"
    mean = float(notebook.reading("Mean").inner_text().replace("\N{MINUS SIGN}", "-"))
    assert mean == pytest.approx(notebook.ask(f"float({moment}.mean())"), rel=0.01)

    pick(notebook, "Quantity", "values")
    notebook.press("Apply")
    expect(notebook.reading("Zeros")).to_have_text("50.0%")
    expect(notebook.dashboard).to_contain_text("Pruning holds 50.0% of this tensor at zero.")
    notebook.screenshot("pruned")
    notebook.press("Lift")
    expect(notebook.control("button", "Lift")).to_be_hidden()
    pruned = notebook.ask("value('batchnorm1.bias')")
    pick(notebook, "Edit", "fill")
    notebook.enter("Amount", "many")
    expect(notebook.notice("parameters")).to_contain_text("'many' is no number")
    notebook.enter("Amount", "-99")
    assert notebook.ask("value('batchnorm1.bias')") == [-99] * 8

    notebook.press("Dead units")
    expect(notebook.dashboard.locator("[data-name=relu1]")).to_contain_text("100.0%")
    notebook.press("relu1")
    assert notebook.ask("panel._workspace.selection.node") == "relu1"
    notebook.press("Update ratios")
    notebook.press("dense1.weight")
    notebook.press("Tensor")
    expect(notebook.control("combobox", chosen)).to_have_value("dense1.weight")
    notebook.press("Undo")
    assert notebook.ask("value('batchnorm1.bias')") == pruned


def test_a_filter_is_drawn_in_its_colours(notebook):
    notebook.show("""
session = wb.TrainingSession(wb.nn.sequential((3, 3, 3), [wb.nn.Conv2d(1, 3), wb.nn.Flatten()]))
session.load_parameters({"conv1.weight": np.ones((1, 3, 3, 3)) * [[[1]], [[0]], [[-1]]]})
wb.widgets.ParametersPanel(session)""")
    middle = "c => [...c.getContext('2d').getImageData(c.width / 2, c.height / 2, 1, 1).data]"
    picture = notebook.control("img", "Heat map")
    notebook.wait_until(lambda: picture.evaluate(middle) == [255, 128, 0, 255])
    notebook.control("checkbox", "As filters").uncheck()
    expect(notebook.dashboard).to_contain_text("1 × 27")


def test_the_buffers_panel_keeps_swaps_blends_and_compares(notebook):
    notebook.show(f"{SESSION}panel = wb.widgets.BuffersPanel(session, points)\npanel")
    notebook.run(TRAIN.format(12) + "np.savez('head.npz', **{'dense2.bias': [1, 2]})")
    loss = "session.evaluate(points)['loss']"
    trained, first_layer = notebook.ask(loss), notebook.ask("value('dense1.weight')")
    notebook.enter("Buffer name", "<b>mine")
    pick(notebook, "Source", "step 10 of main")
    notebook.press("Keep")
    pick(notebook, "Source", "file")
    notebook.control("checkbox", "Take what fits").check()
    notebook.enter("Path of the weights", "head.npz")
    assert notebook.ask("list(buffers)") == ["initial", "<b>mine", "step 10", "head.npz"]

    notebook.press("Swap in initial")
    effect = f"{trained:#.4g} → {notebook.ask(loss):#.4g}"
    expect(notebook.notice("buffers")).to_contain_text(effect)
    notebook.control("checkbox", "Swap in only some layers").check()
    notebook.control("checkbox", "dense2").check()
    notebook.press("Swap in head.npz")
    assert notebook.ask("value('dense2.bias')") == [1, 2]
    assert notebook.ask("value('dense1.weight')") != first_layer
    notebook.press("Remove head.npz")
    assert not notebook.ask("'head.npz' in buffers")

    notebook.press("Blend")
    pick(notebook, "To", "<b>mine")
    notebook.control("slider", "Blend").press("ArrowRight")
    expect(notebook.reading("Share")).to_have_text("51%")
    notebook.settle()
    notebook.press("Apply blend")
    assert notebook.number("Blend loss") == pytest.approx(notebook.ask(loss), rel=1e-3)

    notebook.press("Difference")
    pick(notebook, "From", "step 10")
    relative = "wb.analysis.buffer_difference(session, 'step 10', '<b>mine').rows[0].relative"
    row = notebook.dashboard.locator("[data-name=dense1]")
    expect(row).to_contain_text(f"{notebook.ask(relative):.1%}")

    notebook.press("Landscape")
    losses = notebook.ask("panel.content['losses']")
    notebook.press("Other directions")
    assert notebook.ask("panel.content['losses']") != losses
    notebook.press("Through three")
    expect(notebook.reading("Grid")).to_have_text("17 × 17 points")
    notebook.control("img", "Loss landscape").hover()
    expect(notebook.dashboard.locator(".wb-tip:visible")).to_contain_text("Loss")
    places = notebook.ask("[name for name, *_ in panel.content['places']]")
    assert places == ["step 10", "<b>mine", "initial"]
