"""The controls, the curves and the timeline."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

DASHBOARD = """
x = np.random.default_rng(0).normal(size=(640, 4))
data = x, (x[:, 0] > 0).astype(int)
model = wb.nn.sequential((4,), [wb.nn.Dense(8), wb.nn.ReLU(), wb.nn.Dense(2)])
bench = wb.Workbench(model, data, data)
live = bench.session
"""
CURVES = "The curves, by step"


def echo(notebook):
    return notebook.dashboard.locator(".wb-echo code")


def place(element, step, *, of, down):
    """On the page, along an axis that ends at step `of`."""
    element.scroll_into_view_if_needed()
    box = element.bounding_box()
    return box["x"] + 70 + (box["width"] - 92) * step / of, box["y"] + down


def drag(notebook, start, end):
    mouse = notebook.page.mouse
    mouse.move(*start)
    mouse.down()
    mouse.move(*end, steps=4)
    mouse.up()
    notebook.settle()


def press_key(notebook, element, key):
    element.press(key)
    notebook.settle()


def test_the_controls_train_step_and_steer(notebook):
    notebook.show(f"{DASHBOARD}bench")
    untrained = notebook.number("Validation loss")
    notebook.press("Step")
    assert notebook.ask("live.step_count") == notebook.number("Step") == 1

    notebook.press("More controls")
    notebook.press("Reset gradients")
    assert notebook.number("Gradient norm") == 0
    notebook.press("Forward and backward")
    assert notebook.number("Gradient norm") > 0
    notebook.press("Optimizer step")
    assert notebook.ask("live.step_count") == 2
    notebook.enter("Number of steps", "20")
    expect(notebook.reading("Step")).to_have_text("22")
    notebook.press("Run")
    expect(notebook.reading("Step")).to_have_text("42")
    notebook.press("Evaluate")
    loss = notebook.ask("live.evaluate(data)['loss']")
    expect(notebook.notice("controls")).to_contain_text(f"loss {loss:.4g}")

    notebook.control("button", "Train").press("Enter")
    expect(notebook.control("button", "Pause")).to_be_focused()
    notebook.enter("Learning rate", "1e-2")
    press_key(notebook, notebook.control("slider", "Learning rate, on a log scale"), "ArrowRight")
    notebook.enter("Learning rate", "fast")
    expect(notebook.notice("controls")).to_contain_text("must be a number")
    expect(notebook.control("textbox", "Learning rate")).to_have_value("0.013")
    notebook.control("combobox", "Optimizer").select_option("SGD with momentum")
    notebook.enter("Batch size", "32")
    notebook.control("checkbox", "Train dense1").click()
    notebook.settle()
    assert notebook.ask("live.optimizer == wb.SGD(lr=0.013, momentum=0.9)")
    assert notebook.ask("bench.runner.batch_size") == 32
    assert notebook.ask("live.parameters_size(trainable_only=True)") == 18
    notebook.control("textbox", "Pattern of parameters").fill("*.weight")
    notebook.press("Unfreeze")
    assert notebook.ask("live.parameters_size(trainable_only=True)") == 50
    notebook.press("Freeze")
    assert notebook.ask("live.parameters_size(trainable_only=True)") == 2
    assert notebook.ask("bench.runner.running")

    notebook.control("button", "Pause").press("Space")
    expect(notebook.control("button", "Train")).to_be_focused()
    notebook.settle()
    assert not notebook.ask("bench.runner.running")
    assert notebook.number("Step") == notebook.ask("live.step_count")
    assert notebook.number("Validation loss") < untrained
    notebook.run("live.learning_rate = 0.25")
    expect(notebook.control("textbox", "Learning rate")).to_have_value("0.25")


def test_the_curves_switch_smooth_zoom_and_tell_their_values(notebook):
    notebook.show(
        f"{DASHBOARD}bench.runner.step(50); live.learning_rate = 0.02; bench.runner.step(50)\nbench"
    )
    curves = notebook.control("img", CURVES)
    notebook.page.mouse.move(*place(curves, 50, of=100, down=80))
    tip = notebook.dashboard.locator(".wb-curves .wb-tip")
    expect(tip).to_contain_text(f"training {notebook.ask('float(live.history.loss[49])'):#.4g} at")
    expect(tip).to_contain_text("lr 0.02 at step 50")

    drag(notebook, *(place(curves, step, of=100, down=80) for step in (20, 60)))
    expect(echo(notebook)).to_contain_text("steps=(20, 60)")
    for key, window in [("+", [30, 50]), ("ArrowRight", [35, 55]), ("-", [25, 65]), ("0", None)]:
        press_key(notebook, curves, key)
        assert notebook.ask("bench._workspace.window") == window
    for name, window in [
        ("Fewer steps", [25, 75]),
        ("More steps", None),
        ("Fewer steps", [25, 75]),
    ]:
        notebook.press(name)
        assert notebook.ask("bench._workspace.window") == window
    notebook.press("All steps")

    for act, line in [
        (lambda: notebook.control("slider", "Smoothing").fill("0.6"), "smoothing=0.6)"),
        (notebook.control("checkbox", "Log scale").check, "log=True)"),
        (lambda: notebook.press("Accuracy"), "show='val_accuracy'"),
        (lambda: notebook.press("Learning rate"), "show='learning_rate'"),
    ]:
        before = curves.evaluate("canvas => canvas.toDataURL()")
        act()
        expect(echo(notebook)).to_contain_text(line)
        notebook.wait_until(lambda old=before: curves.evaluate("c => c.toDataURL()") != old)


def test_dragging_back_rewinds_and_training_goes_on_as_a_branch(notebook):
    notebook.show(f"{DASHBOARD}bench.runner.step(50)\nbench")
    strip = notebook.control("slider", "Moment")
    drag(notebook, *(place(strip, step, of=50, down=10) for step in (49, 21)))
    expect(notebook.reading("Step")).to_have_text("20")
    expect(echo(notebook)).to_have_text("bench.timeline.rewind(20, branch='main')")
    for key, step in [("ArrowRight", 30), ("End", 50), ("Home", 0), ("ArrowRight", 10)]:
        press_key(notebook, strip, key)
        assert notebook.ask("live.step_count") == step

    notebook.enter("Learning rate", "0.1")
    notebook.press("Train")
    expect(notebook.dashboard.locator(".wb-curves .wb-key").last).to_have_text("main")
    notebook.wait_until(lambda: notebook.number("Step") > 10)
    press_key(notebook, strip, "ArrowUp")
    assert notebook.ask("[bench.runner.running, live.step_count]") == [False, 50]
    expect(notebook.control("textbox", "Learning rate")).to_have_value("0.001")
    notebook.control("combobox", "Branch").select_option("branch 1")
    expect(notebook.control("textbox", "Learning rate")).to_have_value("0.1")

    notebook.press("Step")
    notebook.press("Keep moment")
    assert notebook.ask("bench.timeline.moments[-1].step == live.step_count")
    notebook.enter("Budget in MiB", "0")
    expect(notebook.dashboard.locator(".wb-timeline")).to_contain_text("on disk")
    assert notebook.ask("bench.timeline.nbytes") == 0


def test_the_range_test_suggests_a_rate_that_one_click_sets(notebook):
    notebook.show(f"{DASHBOARD}bench")
    notebook.press("More controls")
    notebook.press("Find a rate")
    rate = notebook.ask("wb.analysis.learning_rate_range(live, data).suggestion")
    notebook.press(f"Use {rate:g}")
    notebook.screenshot("rate range")
    assert notebook.ask("[live.learning_rate, live.step_count]") == [rate, 0]
    notebook.press("Close")
    expect(notebook.control("img", "Loss by learning rate")).to_be_hidden()
