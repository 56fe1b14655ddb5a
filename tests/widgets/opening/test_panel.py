from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import workbench as wb
from workbench.compat.onnxruntime.training import artifacts
from workbench.widgets.shared.browsing.folders import listing

MODEL = wb.nn.sequential((2,), [wb.nn.Dense(2)])
ROWS = [f"{i},{'ab'[i % 2]},{i / 7},{i % 5}" for i in range(20)]
TABLE = "\n".join(["id,kind,width,height", *ROWS, "20,a,,1"])


@pytest.fixture
def bench(here):
    MODEL.save("model.onnx")
    Path("it's.csv").write_text(TABLE)
    bench = wb.Workbench()
    yield bench
    bench.close()


@pytest.fixture
def form(bench):
    return bench._form


def start(bench):
    """Checks that the echoed lines make a dashboard that trains in the same way."""
    form = bench._form
    form._perform("start")
    form._worker._thread.join(60 if bench._form is None else 0)
    assert bench._form is None, form.notice
    exec(bench._workspace.echo, names := {"wb": wb})
    try:
        if bench.runner:
            assert bench.runner.step(2) == names["bench"].runner.step(2)
        assert repr(bench) == repr(names["bench"])
    finally:
        names["bench"].close()


def with_external_data(model, folder):
    Path(folder).mkdir()
    model.save(path := Path(folder, "net.onnx"))
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(onnx.load(path), path, **options)
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def test_until_it_is_started_it_has_no_session(bench, form):
    assert (bench.session, bench.runner, bench.timeline) == (None, None, None)
    assert repr(bench) == "Workbench()"
    form._perform("start")
    assert "Choose a model" in form.notice["text"]
    with pytest.raises(wb.WorkbenchError, match="Press Start"):
        wb.widgets.FilesPanel(bench)


@pytest.mark.parametrize("title", ["Fashion-MNIST", "Spirals"])
def test_a_sample_starts(bench, form, title):
    form._perform("sample", title=title)
    start(bench)
    assert bench.timeline is wb.Timeline(bench.session)


@pytest.mark.parametrize("percent", [0, 30])
def test_every_choice_for_a_table_reaches_the_session(bench, form, percent):
    form._perform("choose", role="data", path=' "it\'s.csv" ')
    form._perform("choose", role="model", path="model.onnx")
    assert form.content["columns"] == ["id", "kind", "width", "height"]
    form._perform("start")
    assert form.notice["error"]
    assert form.content["data"]["problem"]

    for name, value in {"label": "kind", "ignore": ["id"], "missing": "drop"}.items():
        form._perform("option", name=name, value=value)
    for name, value in {"validation_percent": percent, "scale": True, "optimizer": "SGD"}.items():
        form._perform("set", name=name, value=value)
    for text in ("fast", "-1"):
        form._perform("rate", text=text)
        form._perform("start")
        assert (form.content["rate"], bench.session) == (text, None)
        assert "The learning rate must be" in form.content["problem"]
    form._perform("rate", text="0,25")
    start(bench)

    data, validation = bench._workspace.data, bench._workspace.validation
    assert (data.feature_names, data.class_names) == (["width", "height"], ["a", "b"])
    assert (len(data), len(validation or ())) == ((14, 6) if percent else (20, 0))
    np.testing.assert_allclose(np.asarray(data.x).mean(0), 0, atol=1e-6)
    assert bench.session.optimizer == wb.SGD(lr=0.25)


def test_a_loss_that_does_not_fit_stays_in_the_form(bench, form):
    form._perform("sample", title="Spirals")
    form._perform("set", name="loss", value="mse")
    assert "labels have shape" in form.content["problem"]
    form._perform("start")
    assert (bench.session, bench.children) == (None, (form,))
    form._perform("set", name="loss", value="")
    start(bench)


def test_forgotten_weights_join_their_model_and_no_other(bench, form, upload):
    first = with_external_data(MODEL, "first")
    second = with_external_data(wb.nn.sequential((2,), [wb.nn.Dense(2)], seed=1), "second")
    upload(form, first, role="model")
    assert "6 parameters" in form.content["model"]["summary"]

    upload(form, {"other.onnx": second["net.onnx"]}, role="model")
    assert "'weights', which is missing" in form.content["model"]["problem"]
    upload(form, {"weights": second["weights"]}, role="model")
    start(bench)
    expected = wb.load("second/net.onnx").parameters["dense1.weight"].value
    np.testing.assert_array_equal(bench.session.parameters["dense1.weight"].value, expected)


def test_uploaded_artifacts_and_arrays_start(bench, form, upload, opened):
    Path("made").mkdir()
    artifacts.generate_artifacts(
        onnx.load("model.onnx"),
        requires_grad=list(MODEL.parameters),
        loss=artifacts.LossType.CrossEntropyLoss,
        optimizer=artifacts.OptimType.AdamW,
        artifact_directory="made",
    )
    data = wb.data.moons(samples=40)
    np.savez("moons.npz", x=data.x, y=data.y)
    upload(form, {file.name: file.read_bytes() for file in Path("made").iterdir()}, role="model")
    upload(form, {"moons.npz": Path("moons.npz").read_bytes()}, role="data")
    assert form.content["artifacts"]
    form._perform("rate", text="0.5")
    start(bench)
    assert (bench.session.learning_rate, bench.session.step_count) == (0.5, 2)

    Path("made/eval_model.onnx").unlink()
    with pytest.raises(wb.WorkbenchError, match="no eval model"):
        wb.Workbench("made", data, data)
    bare = opened(wb.Workbench("made", data))
    assert bare.runner.step() > 0
    assert not any(panel.notice for panel in bare._panels.values())


def test_a_model_that_cannot_train_opens_to_be_looked_at(bench, form):
    text = '<ir_version: 9, opset_import: ["": 20]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), "relu.onnx")
    form._perform("choose", role="model", path="relu.onnx")
    start(bench)
    assert (bench.session, repr(bench)) == (None, "Workbench(1 nodes, 0 parameters)")


def test_closing_removes_an_upload_that_is_under_way(bench, form):
    form._perform("announce", files=[{"name": "a.onnx", "size": 2}])
    form._perform("receive", index=0, offset=0, payload=b"a")
    bench.close()
    assert not Path("uploads").exists()


def test_a_listing_is_of_the_nearest_folder_sorted_and_bounded(here):
    for name in ("b.csv", "A.csv", ".hidden", *(f"z{i}" for i in range(600))):
        Path(name).touch()
    Path("models").mkdir()
    Path("broken").symlink_to("nowhere")
    found = listing("missing/model.onnx")
    assert [entry["path"] for entry in found["entries"][:3]] == ["models", "A.csv", "b.csv"]
    assert (len(found["entries"]), found["more"], found["parent"]) == (500, 103, "..")
    assert (listing("models")["parent"], listing(here.anchor)["parent"]) == (".", None)


def test_a_column_of_text_becomes_categories_without_any_python(bench, form):
    rows = [f"{['north', 'south'][i % 3 > 0]},{'ab'[i % 2]}" for i in range(20)]
    Path("regions.csv").write_text("\n".join(["region,kind", *rows]))
    form._perform("choose", role="model", path="model.onnx")
    form._perform("choose", role="data", path="regions.csv")
    form._perform("option", name="label", value="kind")
    assert "tick it under Categories" in form.content["data"]["problem"]
    form._perform("option", name="categorical", value=["region", "kind"])
    start(bench)
    assert bench._workspace.data.x.sum(1).tolist() == [1] * 16
