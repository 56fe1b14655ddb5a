import pytest
from playwright.sync_api import expect

import workbench as wb

pytestmark = pytest.mark.browser

FORM = "bench = wb.Workbench()\nbench"
MARKUP = "<img id=made src=x>$a$"


def status(notebook, role):
    return notebook.dashboard.locator(f"[data-status={role}]")


def start(notebook):
    notebook.control("button", "Start").click()
    expect(notebook.dashboard.locator(".wb-echo code")).to_contain_text("bench = wb.Workbench(")
    expect(notebook.dashboard.locator(".wb-open")).to_have_count(0)
    notebook.settle()


def test_a_picked_model_and_an_uploaded_table_train_with_the_chosen_settings(notebook, tmp_path):
    (notebook.folder / "models").mkdir(exist_ok=True)
    wb.nn.sequential((2,), [wb.nn.Dense(2)]).save(notebook.folder / "models" / f"{MARKUP}.onnx")
    rows = [f"{i},{1 + i % 2},{i / 7},{i % 5}" for i in range(20)]
    (table := tmp_path / "plants.csv").write_text(
        "\n".join([f"id,kind,width,{MARKUP}", *rows, "20,1,,1"])
    )
    notebook.show(FORM)
    notebook.enter("Model path", "missing.onnx")
    expect(status(notebook, "model")).to_contain_text("There is no file")
    notebook.press("Browse for the model")
    notebook.press("models/")
    notebook.press(f"{MARKUP}.onnx")
    expect(status(notebook, "model")).to_contain_text("6 parameters")

    with notebook.page.expect_file_chooser() as dialog:
        notebook.control("button", "Upload the data").press("Enter")
    dialog.value.set_files(table)
    expect(status(notebook, "data")).to_contain_text("row 22, column 'width'")
    notebook.press("Start")
    expect(notebook.notice("open")).to_contain_text("Mend what is marked in red")

    choices = {"Label": "kind", "Validation share": "30", "Loss": "mse", "Optimizer": "RMSprop"}
    for label, value in choices.items():
        notebook.control("combobox", label).select_option(value)
    for label in ("id", "Drop rows with gaps", "Labels name classes", "Standardize the features"):
        notebook.control("checkbox", label).click()
        notebook.settle()
    categories = notebook.control("checkbox", "width holds categories")
    for spread in (True, False):
        categories.click()
        notebook.settle()
        assert (notebook.ask("bench._form._found['data'].x.shape[1]") > 2) == spread
    expect(notebook.control("textbox", "Learning rate")).to_have_value("0.01")
    notebook.enter("Learning rate", "0.05")
    notebook.press("Start")
    expect(status(notebook, "training")).to_contain_text("labels have shape")
    notebook.control("combobox", "Loss").select_option("")
    assert notebook.ask("bench.session") is None

    start(notebook)
    assert notebook.ask("bench.session.optimizer == wb.RMSprop(lr=0.05)")
    assert notebook.ask("repr(bench._workspace.validation)") == (
        "Dataset(6 samples of shape (2,), standardized, labels from 'kind', 2 classes; "
        "without row 22, which has a gap)"
    )
    assert notebook.ask("bench._workspace.data.feature_names") == ["width", MARKUP]
    expect(notebook.page.locator("#made")).to_have_count(0)


def test_the_form_asks_for_an_encoding_and_for_the_order_of_dates(notebook):
    rows = ["Id;дата;вид", "1;02/01/1970;кошка", "2;03/01/1970;собака"]
    (notebook.folder / "pets.csv").write_bytes("\n".join(rows).encode("cp1251"))
    notebook.show(FORM)
    notebook.enter("Data path", "pets.csv")
    expect(status(notebook, "data")).to_contain_text("choose its encoding below")
    notebook.control("combobox", "Encoding").select_option("cp1251")
    expect(status(notebook, "data")).to_contain_text("Choose the order of dates below")
    for dayfirst, days in [("true", 1), ("false", 31)]:
        notebook.control("combobox", "Order of dates").select_option(dayfirst)
        notebook.settle()
        assert notebook.ask("float(bench._form._found['data'].x[0, 0])") == days * 86400
    assert notebook.ask("bench._form._found['data'].class_names") == ["кошка", "собака"]
    expect(notebook.control("checkbox", "дата")).to_be_checked()
    expect(notebook.control("checkbox", "Id")).not_to_be_checked()


def test_a_sample_trains_and_its_cell_still_owns_it(notebook):
    notebook.show(FORM)
    notebook.run("old = bench")
    notebook.press("Spirals")
    start(notebook)
    notebook.run("old = bench")
    notebook.press("Train")
    notebook.wait_until(lambda: notebook.ask("old.session.step_count") > 0)
    notebook.show(FORM)
    assert not notebook.ask("old.runner.running")
