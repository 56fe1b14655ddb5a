import numpy as np
import onnxruntime
import pytest
from playwright.sync_api import expect

import workbench as wb

pytestmark = pytest.mark.browser


def threads(notebook, job):
    names = notebook.ask("[thread.name for thread in __import__('threading').enumerate()]")
    return names.count(f"workbench-{job}")


def train(notebook, *, steps):
    goal = notebook.number("Step") + steps
    notebook.press("Train")
    notebook.wait_until(lambda: notebook.number("Step") >= goal)
    notebook.press("Pause")


def picture(notebook, name):
    return notebook.control("img", name).evaluate("canvas => canvas.toDataURL()")


def test_train_makes_the_loss_fall_live_and_pause_stops_it(notebook):
    assert notebook.number("Validation loss") == pytest.approx(2.3, abs=0.05)
    notebook.press("Train")
    notebook.wait_until(lambda: notebook.number("Step") > 200)
    notebook.wait_until(lambda: notebook.number("Validation loss") < 0.8)
    for name in ("The loss at each step", "Heat map"):
        earlier = picture(notebook, name)
        notebook.wait_until(lambda name=name, earlier=earlier: picture(notebook, name) != earlier)
    assert threads(notebook, "runner") == 1

    notebook.press("Pause")
    assert threads(notebook, "runner") == 0
    assert notebook.number("Step") == notebook.ask("live.step_count")


def test_step_takes_exactly_one_step(notebook):
    for count in (1, 2):
        notebook.press("Step")
        assert notebook.ask("live.step_count") == notebook.number("Step") == count


def test_the_keyboard_trains_and_pauses(notebook):
    notebook.control("button", "Train").press("Enter")
    expect(notebook.control("button", "Pause")).to_be_focused()
    assert notebook.ask("bench.runner.running")
    notebook.page.keyboard.press("Space")
    expect(notebook.control("button", "Train")).to_be_focused()
    assert not notebook.ask("bench.runner.running")


def test_the_learning_rate_follows_the_field_the_slider_and_cells(notebook):
    field = notebook.control("textbox", "Learning rate")
    notebook.enter("Learning rate", "1e-2")
    assert notebook.ask("live.learning_rate") == 0.01

    notebook.control("slider", "Learning rate, on a log scale").press("ArrowRight")
    notebook.settle()
    assert notebook.ask("live.learning_rate") == 0.013

    notebook.enter("Learning rate", "fast")
    expect(notebook.notice("controls")).to_contain_text("must be a number")
    expect(field).to_have_value("0.013")

    notebook.run_cell("steps", "live.learning_rate = 0.25")
    expect(field).to_have_value("0.25")


def test_swapping_a_buffer_changes_the_loss_and_keeps_the_trained_one(notebook):
    untrained = notebook.number("Validation loss")
    train(notebook, steps=200)
    trained, step = notebook.number("Validation loss"), notebook.reading("Step").inner_text()
    assert trained < untrained / 2

    notebook.press("Swap in initial")
    assert notebook.number("Validation loss") == untrained
    assert notebook.ask("live.evaluate(test)['loss']") == pytest.approx(untrained, abs=1e-3)
    expect(notebook.notice("buffers")).to_contain_text(f"{trained:#.4g} → {untrained:#.4g}")

    notebook.press(f"Swap in step {step}")
    assert notebook.number("Validation loss") == trained


def test_a_checkpoint_brings_back_the_step_the_loss_and_the_learning_rate(notebook):
    train(notebook, steps=20)
    step, loss = notebook.number("Step"), notebook.number("Validation loss")
    notebook.press("Save")
    notebook.enter("Learning rate", "0.002")
    train(notebook, steps=20)

    notebook.press("Load")
    assert notebook.ask("live.step_count") == notebook.number("Step") == step
    assert notebook.number("Validation loss") == loss
    expect(notebook.control("textbox", "Learning rate")).to_have_value("0.0001")

    notebook.control("textbox", "Checkpoint path").fill("missing.safetensors")
    notebook.press("Load")
    expect(notebook.notice("storage")).to_contain_text("missing.safetensors")
    notebook.press("Step")
    assert notebook.number("Step") == step + 1


def test_onnxruntime_gets_the_same_outputs_from_the_export(notebook):
    train(notebook, steps=20)
    notebook.press("Export")
    exported = onnxruntime.InferenceSession(notebook.folder / "trained.onnx")
    (outputs,) = exported.run(None, {"input": wb.data.fashion_mnist()[1].x[:8]})
    expected = notebook.ask("live.predict(test.x[:8])['output'].tolist()")
    np.testing.assert_allclose(outputs, expected, atol=1e-4)


def test_a_click_in_the_graph_selects_the_parameter(notebook):
    graph, chosen = notebook.control("group", "Graph"), notebook.control("combobox", "Parameter")
    graph.locator("text", has_text="dense2").click()
    expect(chosen).to_have_value("dense2.weight")
    chosen.select_option("dense1.bias")
    expect(graph.locator(".wb-selected")).to_have_attribute("data-parameter", "dense1.bias")


def test_running_the_cell_again_stops_the_old_training(notebook):
    notebook.press("Train")
    notebook.run_cell("steps", "old = bench")
    assert notebook.ask("old.runner.running")

    notebook.run_cell("dashboard")
    expect(notebook.reading("Step")).to_have_text("0")
    assert notebook.ask("old is not bench and not old.runner.running")
    assert (threads(notebook, "runner"), threads(notebook, "follower")) == (0, 1)


def test_names_stay_text(notebook):
    name = '<b id="made">"$a$" & \\'
    notebook.run_cell(
        "dashboard",
        f"""import onnx
proto = onnx.load("../assets/fashion_mlp.onnx")
first = proto.graph.node[0]
first.name = first.input[1] = proto.graph.initializer[0].name = {name!r}
wb.Workbench(wb.load(proto), train)""",
    )
    expect(notebook.control("combobox", "Parameter")).to_have_value(name)
    expect(notebook.control("group", "Graph").locator(".wb-aside").nth(1)).to_have_text(name)
    for _ in range(2):  # the second is refused, with the name in the message
        notebook.enter("Buffer name", name)
    expect(notebook.dashboard.get_by_role("rowheader").last).to_have_text(name)
    expect(notebook.notice("buffers")).to_contain_text('named \'<b id="made">')
    expect(notebook.page.locator("#made")).to_have_count(0)


def test_a_deep_graph_scrolls_to_the_selection_and_zooms(notebook):
    notebook.run_cell(
        "dashboard",
        "wb.Workbench(wb.nn.sequential((8,), [wb.nn.Dense(8), wb.nn.ReLU()] * 150))",
    )
    expect(notebook.dashboard.locator(".wb-box-node")).to_have_count(300)
    expect(notebook.control("button", "Train")).to_be_disabled()
    notebook.dashboard.scroll_into_view_if_needed()
    first, last = (notebook.dashboard.locator(".wb-tensor").nth(i) for i in (0, -1))
    expect(last).not_to_be_in_viewport()
    notebook.control("combobox", "Parameter").select_option("dense150.bias")
    expect(last).to_be_in_viewport()
    notebook.screenshot("deep_graph_without_data")
    notebook.press("Fit")
    expect(first).to_be_in_viewport()
    expect(last).to_be_in_viewport()


def test_it_fits_in_both_themes_and_in_a_narrow_window(notebook):
    notebook.screenshot("ready")
    train(notebook, steps=1200)
    notebook.enter("Buffer name", "first try")
    notebook.press("Swap in initial")
    notebook.enter("Learning rate", "0.0003")
    train(notebook, steps=1200)
    notebook.enter("Buffer name", "faster")
    notebook.press("Save")
    notebook.press("Gradients")
    notebook.screenshot("light")

    light = picture(notebook, "The loss at each step")
    notebook.command("apputils:change-theme", theme="JupyterLab Dark")
    notebook.wait_until(lambda: picture(notebook, "The loss at each step") != light)
    expect(notebook.page.locator("#jupyterlab-splash")).to_have_count(0)
    notebook.press("Change")
    notebook.control("checkbox", "Log scale").check()
    notebook.screenshot("dark")

    notebook.page.set_viewport_size({"width": 900, "height": 2100})
    notebook.control("checkbox", "As images").uncheck()
    notebook.press("Swap in first try")
    notebook.enter("Learning rate", "-1")
    notebook.screenshot("narrow")
    overflows = "panels => panels.filter((p) => p.scrollWidth > p.clientWidth).length"
    assert notebook.dashboard.locator(".wb-panel").evaluate_all(overflows) == 0
