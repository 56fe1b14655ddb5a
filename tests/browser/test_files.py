import filecmp

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support import oracle

pytestmark = pytest.mark.browser

# A click from outside the page could come after the end of so short a transfer.
CANCEL_AT_ONCE = """(load) => {
    const panel = load.closest(".wb-panel");
    const cancel = () => {
        window.cancelled = panel.querySelector("progress").checkVisibility();
        panel.querySelector(".wb-transfer button").click();
    };
    panel.addEventListener("change", cancel, { once: true });
}"""


def download(notebook, what):
    with notebook.page.expect_download() as event:
        notebook.control("button", f"Download the {what}").click()
    expect(notebook.notice("files")).to_contain_text(f"as {event.value.suggested_filename}.")
    return event.value.path()


def test_it_saves_asks_loads_and_exports(notebook):
    notebook.show("""
panel = wb.widgets.FilesPanel(wb.nn.sequential((2,), [wb.nn.Dense(2)]), wb.data.moons())
session, runner = panel._workspace.session, panel._workspace.runner
panel""")
    notebook.enter("Checkpoint path", "files.safetensors")
    notebook.press("Save")
    notebook.run("runner.step(3);")
    notebook.press("Save")
    expect(notebook.control("button", "Keep it")).to_be_focused()
    notebook.page.keyboard.press("Enter")
    expect(notebook.control("button", "Replace")).to_be_hidden()

    notebook.press("ONNX Runtime")
    expect(notebook.control("textbox", "Checkpoint path")).to_have_value("files.ckpt")
    notebook.run("session.optimizer = wb.RMSprop()")
    notebook.press("Save")
    expect(notebook.notice("files")).to_contain_text("leaves out the state of RMSprop")
    notebook.screenshot("files-left-out")
    assert filecmp.cmp(download(notebook, "checkpoint"), notebook.folder / "files.ckpt", False)

    notebook.enter("Model path", "files.onnx")
    (notebook.folder / "files.onnx").write_text("mine")
    notebook.press("Export")
    expect(notebook.notice("files")).to_contain_text("another kind of file (text)")
    (notebook.folder / "files.onnx").write_text("")
    notebook.press("Export")
    notebook.press("Replace")
    exported = oracle().InferenceSession(notebook.folder / "files.onnx")
    (outputs,) = exported.run(None, {"input": np.ones((1, 2), np.float32)})
    expected = notebook.ask("session.predict([[1, 1]])['output'].tolist()")
    np.testing.assert_allclose(outputs, expected, atol=1e-6)

    notebook.press("Browse for the checkpoint")
    notebook.press("files.safetensors")
    notebook.press("Load")
    assert notebook.ask("session.step_count") == 0
    notebook.enter("Checkpoint path", "missing")
    notebook.press("Load")
    expect(notebook.notice("files")).to_contain_text("There is no file")


def test_more_than_fits_in_one_of_jupyters_messages_goes_down_and_comes_up_again(notebook):
    notebook.show("""
session = wb.TrainingSession(wb.nn.sequential((1700,), [wb.nn.Dense(1700)]), optimizer=wb.SGD())
weight = session.parameters["dense1.weight"]
original = weight.value
wb.widgets.FilesPanel(session)""")
    file = download(notebook, "model")
    assert file.stat().st_size > 10 << 20
    notebook.run("weight.value = np.zeros_like(original)")

    field = notebook.dashboard.locator("input[type=file]")
    notebook.control("button", "Load").evaluate(CANCEL_AT_ONCE)
    field.set_input_files(file)
    assert notebook.page.evaluate("cancelled")
    expect(notebook.control("button", "Load")).to_be_enabled()
    assert not list(notebook.folder.glob(f"uploads/**/{file.name}"))
    assert not notebook.ask("bool(weight.value.any())")

    field.set_input_files(file)
    expect(notebook.notice("files")).to_contain_text("Loaded")
    assert notebook.ask("np.array_equal(weight.value, original)")
    notebook.run("del session, weight, original")


def test_it_compares_smaller_models_and_trains_and_exports_one(notebook):
    oracle()
    notebook.show("""
layers = [wb.nn.Dense(32), wb.nn.ReLU(), wb.nn.Dense(2)]
panel = wb.widgets.FilesPanel(wb.nn.sequential((2,), layers), wb.data.moons(samples=64))
panel""")
    notebook.press("Compare")
    notebook.control("radio", "int4-static").check()
    expect(notebook.control("button", "Keep dense1 in float")).to_be_visible()
    notebook.enter("Epochs", "1")
    notebook.press("Train it")
    expect(notebook.control("radio", "int4-static, trained")).to_be_checked()
    notebook.press("Export it")
    expect(notebook.notice("files")).to_contain_text("“int4-static, trained” to quantized.onnx")
    notebook.screenshot("files-quantized")
    oracle().InferenceSession(notebook.folder / "quantized.onnx")
