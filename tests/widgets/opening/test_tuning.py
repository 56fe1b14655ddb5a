"""Jobs that the form finishes without any Python."""

import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import workbench as wb
from tests.support import floats, parse, serve_as_hub
from tests.widgets.opening.test_panel import start, with_external_data

CNN = Path(__file__).parents[3] / "assets" / "fashion_cnn.onnx"
MODEL = wb.nn.sequential((2,), [wb.nn.Dense(4), wb.nn.ReLU(), wb.nn.Dense(2)])
FRAME = pd.DataFrame(floats(20, 2), columns=["width", "height"]).assign(kind=["ash", "elm"] * 10)


@pytest.fixture
def bench(here):
    MODEL.save("model.onnx")
    FRAME.to_csv("rows.csv", index=False)
    yield (bench := wb.Workbench())
    bench.close()


def chosen(bench, model="model.onnx", data="rows.csv"):
    bench._form._perform("choose", role="model", path=str(model))
    bench._form._perform("choose", role="data", path=data)
    return bench._form


def photos(names):
    for shade, name in enumerate(names):
        Path("photos", name).mkdir(parents=True)
        for index in range(3):
            Image.new("L", (9, 9), 20 * shade + index).save(f"photos/{name}/{index}.png")
    return "photos"


@pytest.mark.parametrize("count", [3, 6, 8])
@pytest.mark.parametrize("part", ["all", "head"])
def test_other_classes_get_a_new_head(bench, count, part):
    names = [f"kind {number}" for number in range(count)]
    form = chosen(bench, CNN, shutil.make_archive("all", "zip", ".", photos(names)))
    assert (form.content["new_head"], form.content["problem"]) == (True, "")
    form._perform("set", name="new_head", value=False)
    assert form.content["problem"].endswith("Tick “New last layer”.")
    form._perform("set", name="new_head", value=True)
    form._perform("set", name="trains", value=part)
    start(bench)
    assert bench.session.to_model().class_names == names
    assert bench.model.run(bench.sample["input"])["output"].shape == (1, count)
    trained = [x.shape for x in bench.session.parameters.values() if x.trainable]
    assert (len(trained) == 2) == (part == "head")


def test_a_network_from_the_hub_gets_imagenet_photos_and_augmentation(bench, monkeypatch):
    layers = [wb.nn.Conv2d(2, 3), wb.nn.GlobalAvgPool(), wb.nn.Dense(1000)]
    Path("hub").mkdir()
    wb.nn.sequential((3, 8, 8), layers).save("hub/net.onnx")
    serve_as_hub(Path("hub"), monkeypatch)
    form = chosen(bench, "hf://us/ours/net.onnx", photos(["ash", "elm"]))
    assert "As for ImageNet" in form.content["photo_hint"]
    for name, value in {"scale": True, "photos": "As for ImageNet", "augment": True}.items():
        form._perform("set", name=name, value=value)
    assert (form.content["photo_hint"], form.content["scaled"]) == ("", True)
    opened = form._choices.opened(form._tuned, form._found["data"], form._offer)
    exec(opened.code.rpartition("\n")[0], names := {"wb": wb})
    for data in (opened.data, names["data"]):
        assert "standardized, cropped, augmented, 2 classes" in repr(data)
    start(bench)


def test_lora_trains_where_the_model_has_a_matrix_for_it(bench):
    form = chosen(bench, CNN, photos(["ash", "elm"]))
    form._perform("set", name="trains", value="lora")
    assert "under “What trains”" in form.content["problem"]
    chosen(bench)
    start(bench)
    assert all("lora" in name for name, x in bench.session.parameters.items() if x.trainable)


def test_some_of_the_models_own_classes_keep_its_head(bench):
    form = chosen(bench, CNN, photos(["Dress", "Sandal"]))
    assert (form.content["new_head"], form.content["head"]["classes"]) == (False, 2)
    start(bench)
    assert len(bench.session.class_names) == 6


def test_a_pipeline_with_an_input_for_each_column_trains_from_a_table(bench):
    text = """(float[N, 1] the_width, string[N, 1] side) => (string[N] label, float[N, 2] p) {
        hot = ai.onnx.ml.OneHotEncoder<cats_strings = ["left", "right"]>(side) f = Flatten(hot)
        x = Concat<axis = 1>(the_width, f)
        label, p = ai.onnx.ml.LinearClassifier<classlabels_strings = ["ash", "elm"],
            coefficients = [1.0, 2.0, 3.0, -1.0, 0.5, 0.25], intercepts = [0.5, 0.1],
            post_transform = "SOFTMAX">(x) }"""
    wb.load(parse(text, ml=True)).save("model.onnx")
    frame = pd.DataFrame({"side": ["left", "right"] * 10, "the width": FRAME.width})
    frame.assign(kind=FRAME.kind).to_csv("rows.csv", index=False)
    chosen(bench)
    start(bench)
    feeds = {"the_width": frame[["the width"]].values, "side": frame[["side"]].values}
    assert bench.runner.evaluate() == bench.session.evaluate((feeds, FRAME.kind))


def test_a_second_table_validates(bench):
    form = chosen(bench)
    FRAME.drop(columns="width").to_csv("held.csv", index=False)
    form._perform("choose", role="validation", path="held.csv")
    assert "'width'" in form.content["validation"]["problem"]
    FRAME[:6].iloc[:, ::-1].to_csv("held.csv", index=False)
    start(bench)
    assert (len(bench._workspace.data), len(bench.data)) == (20, 6)


def test_a_table_that_changed_on_disk_is_read_again(bench):
    chosen(bench)._perform("set", name="validation_percent", value=0)
    FRAME[:8].to_csv("rows.csv", index=False)
    start(bench)
    assert len(bench.data) == 8


def test_spellings_are_merged_with_one_tick(bench):
    FRAME.assign(kind=["Ash", *FRAME.kind[1:]]).to_csv("rows.csv", index=False)
    form = chosen(bench)
    assert "Tick “Merge labels" in form.content["data"]["problem"]
    form._perform("merge", on=True)
    start(bench)
    assert bench.session.class_names == ["ash", "elm"]


def test_an_error_brings_up_the_field_that_it_names(bench):
    FRAME.assign(width=["broken", *FRAME.width[1:]]).to_csv("rows.csv", index=False)
    form = chosen(bench)
    assert "'broken' under “Counts as empty”" in form.content["data"]["problem"]
    assert [name for name, *_, shown in form.content["typed"] if shown] == ["na_values"]
    form._perform("type", name="na_values", text="broken")
    form._perform("type", name="fill", text="0,5")
    form._perform("set", name="validation_percent", value=0)
    start(bench)
    assert bench.data.x[0, 0] == 0.5


@pytest.mark.parametrize(
    ("text", "control"),
    [
        ("a,b,y\n1,,0\n2,3,1\n", "“Fill gaps with”"),
        ("a,b,y\n1,2,NA\n2,3,ash\n", "“Classes, in order”"),
        ('a,b,y\n"1,234",2,0\n"2,345",3,1\n', "“Decimal mark”"),
        ("a,b,y\n03/04/2024,2,0\n", "“Order of dates”"),
        ("a,b,label,target\n1,2,0,1\n", "“Label”"),
        ("a,b,c,y\n1,2,3,0\n2,3,4,1\n", "unticking"),
        ("a,b,,y\n1,2,3,0\n2,3,4,1\n", "unticking"),
        ("a,b,y\n1,2,1\n2,3,2\n", "“Labels name classes”"),
        ("a,b,y\n1,2,-1\n2,3,1\n", "“Labels name classes”"),
        ("a,2,3\n1,2,0\n2,3,1\n", "“Row of names”"),
        ("a:b:y\n1:2:x\n", "“Between cells”"),
    ],
)
def test_an_error_names_a_control_and_no_argument(bench, text, control):
    Path("rows.csv").write_text(text)
    form = chosen(bench)
    problem = form.content["data"]["problem"] or form.content["problem"]
    assert control in problem
    assert not re.search(r"\w=|_[a-z]", problem)


def test_weights_may_lie_in_another_folder(bench):
    with_external_data(MODEL, "net")
    form = chosen(bench, Path("net/net.onnx").rename("net.onnx"))
    assert "“Folder of its weights”" in form.content["model"]["problem"]
    form._perform("choose", role="data_dir", path="net")
    start(bench)


def test_a_second_wrong_upload_gets_its_own_error(bench, upload):
    for name in ("first.txt", "second.csv"):
        upload(bench._form, {name: b"a,b\n1,2\n"})
        bench._form._perform("uploaded", role="model")
        assert name in bench._form.content["model"]["problem"]


def test_a_zip_unpacks_nothing_outside_its_folder(bench):
    with zipfile.ZipFile("rows.zip", "w") as archive:
        archive.writestr("../../table.csv", FRAME.to_csv(index=False))
    assert chosen(bench, data="rows.zip").content["data"]["path"] == "uploads/rows/table.csv"


def test_a_checkpoint_loads_in_part_when_that_is_ticked(here, opened):
    wb.TrainingSession(MODEL.replace_head(5)).save_checkpoint("checkpoint.safetensors")
    files = opened(wb.widgets.FilesPanel(MODEL, FRAME))
    files._perform("load")
    assert "Tick “Take what fits”" in files.notice["text"]
    files._perform("partly", on=True)
    files._perform("load")
    assert "nothing that fits 'dense2" in files.notice["text"]


def test_an_export_answers_for_every_row_of_a_table_without_labels(bench):
    (session := wb.TrainingSession(MODEL)).fit(FRAME, progress=False)
    session.export("trained.onnx")
    new = pd.DataFrame(floats(3000, 2), columns=["height", "width"]).assign(owner="Ann")
    new.to_csv("new.csv", index=False)
    chosen(bench, "trained.onnx", "new.csv")
    start(bench)
    panel = bench._panels[wb.widgets.PredictionsPanel]
    panel.set_shown(True)
    panel._perform("view", view="samples")
    page = panel.content["picture"]
    expected = np.array(["ash", "elm"])[session.predict(new[:9])["output"].argmax(1)]
    assert [(x["origin"], x["predicted"]) for x in page["items"]] == [
        (f"row {row}", name) for row, name in enumerate(expected, 2)
    ]
    assert page["count"] == 3000


@pytest.mark.parametrize("as_file", [False, True])
def test_inputs_by_name_need_no_labels(here, opened, as_file):
    model = wb.nn.network({"a": (2,), "b": (2,)}, lambda a, b: wb.nn.Dense(3)(wb.nn.Concat()(a, b)))
    np.savez("feeds.npz", **(feeds := {"a": floats(5, 2), "b": floats(5, 2)}))
    bench = opened(wb.Workbench(model, "feeds.npz" if as_file else feeds))
    assert (bench.session, bench.sample["b"].tolist()) == (None, feeds["b"][:1].tolist())
