"""Whole jobs: fine-tuning from the form, and looking at a model without labels."""

from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser.test_opening import FORM, start, status

pytestmark = pytest.mark.browser

CNN = Path(__file__).parents[2] / "assets" / "fashion_cnn.onnx"
ATTENTION = """
attend = lambda x, y: wb.nn.MultiheadAttention(4)(x, y, y)
model = wb.nn.network({"tokens": (5, 8), "memory": (7, 8)}, attend)
random = np.random.default_rng(0)
feeds = {"tokens": random.normal(size=(3, 5, 8)), "memory": random.normal(size=(3, 7, 8))}
bench = wb.Workbench(model, feeds)
bench._workspace.select_node(next(n.name for n in model._graph.nodes if n.op_type == "Softmax"))
bench"""


def test_an_uploaded_folder_trains_a_new_head(notebook, tmp_path):
    for shade in range(8):
        (folder := tmp_path / "photos" / f"kind {shade}").mkdir(parents=True)
        for index in range(3):
            Image.new("L", (9, 9), 30 * shade + index).save(folder / f"shot{index}.png")
    notebook.show(FORM)
    notebook.enter("Model path", str(CNN))
    with notebook.page.expect_file_chooser() as dialog:
        notebook.control("button", "Upload a folder as the data").click()
    dialog.value.set_files(tmp_path / "photos")
    expect(status(notebook, "data")).to_contain_text("24 samples")
    head = notebook.control("checkbox", "New last layer")
    expect(head).to_be_checked()
    head.uncheck()
    expect(status(notebook, "training")).to_contain_text("Tick “New last layer”")
    notebook.screenshot("form_head")
    head.check()
    notebook.control("combobox", "Photos").select_option("As for ImageNet")
    expect(notebook.control("checkbox", "Standardize the features")).to_be_hidden()
    notebook.control("checkbox", "Augment").check()
    notebook.control("combobox", "What trains").select_option("head")
    notebook.enter("Learning rate", "0,05")
    start(notebook)
    notebook.press("Step")
    facts = "len(bench.session.class_names), bench.session.learning_rate"
    assert notebook.ask(f"({facts})") == [8, 0.05]
    notebook.open_tab("Predictions")
    expect(notebook.dashboard.locator(".wb-predictions")).to_contain_text(".png")
    notebook.screenshot("predictions_files")


def test_inputs_without_labels_show_attention_by_head(notebook):
    notebook.show(ATTENTION)
    expect(notebook.dashboard.locator(".wb-node")).to_contain_text("4 heads of attention, 5 × 7")
    notebook.screenshot("unlabelled")
