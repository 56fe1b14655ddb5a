from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.support import small_artifacts, small_batch
from workbench.analysis.buffers.named import Buffers
from workbench.checkpoints.ort_format import is_ort_checkpoint

pytestmark = pytest.mark.usefixtures("here")

DATA = wb.data.moons(samples=64)
MODEL = wb.nn.sequential((2,), [wb.nn.Dense(2)])


@pytest.fixture
def files(opened):
    return opened(wb.widgets.FilesPanel(MODEL, DATA))


@pytest.fixture
def bench(files):
    """It has what the echoed lines use."""
    return files._workspace


def test_it_asks_before_replacing_a_file(files, bench):
    MODEL.save(path := Path("trained.onnx"))
    mine = path.read_bytes()
    for then in [{"replace": False}, {"kind": "model", "path": "trained.onnx"}]:
        files._perform("write", kind="model")
        assert files.content["asking"] == "model"
        files._perform("path" if "path" in then else "answer", **then)
        files._perform("answer", replace=True)  # too late
        assert (files.content["asking"], path.read_bytes()) == (None, mine)

    bench.runner.step(2)
    files._perform("write", kind="model")
    files._perform("answer", replace=True)
    assert files.notice["text"] == "Exported step 2 to trained.onnx."
    for name, value in bench.session.get_parameters().items():
        np.testing.assert_array_equal(wb.load(path).parameters[name].value, value)


def test_another_kind_of_file_is_refused_without_asking(files):
    MODEL.save("model.onnx")
    files._perform("path", kind="checkpoint", path="model.onnx")
    files._perform("write", kind="checkpoint")
    assert "another kind of file (an ONNX model)" in files.notice["text"]
    assert files.content["asking"] is None


@pytest.mark.parametrize(
    ("optimizer", "what", "lost"),
    [
        (wb.Adam(), "step 2", ""),
        (wb.RMSprop(), "only the parameters of step 2", "the state of RMSprop, the step count, "),
    ],
)
def test_it_says_what_onnx_runtimes_format_leaves_out(files, bench, optimizer, what, lost):
    bench.session.optimizer = optimizer
    bench.runner.step(2)
    remark = (
        f"ONNX Runtime's format leaves out {lost}the learning rate, the history and the place in "
        "the data. safetensors keeps everything."
    )
    files._perform("format", format="ort")
    files._perform("write", kind="checkpoint")
    assert files.notice["text"] == f"Saved {what} to checkpoint.ckpt. {remark}"
    files._perform("download", kind="checkpoint")
    files._perform("downloaded", whole=True)
    assert files.notice["text"] == f"Downloaded {what} as checkpoint.ckpt. {remark}"


def test_a_session_from_artifacts_saves_where_their_folder_reopens(opened):
    session = wb.TrainingSession.from_artifacts(small_artifacts(Path("made")))
    files = opened(wb.widgets.FilesPanel(session))
    session.step(small_batch())
    files._perform("write", kind="checkpoint")
    assert is_ort_checkpoint(Path("made/checkpoint.ckpt").read_bytes())
    assert wb.TrainingSession.from_artifacts("made").step_count == 1


def test_a_model_trained_on_standardized_data_is_exported_for_raw_features(opened):
    raw = wb.data.Dataset(100 * DATA.x + 500, np.array(["no", "yes"])[DATA.y])
    bench = opened(wb.Workbench(MODEL, raw.standardized()))
    bench.runner.step(2)
    files = bench._panels[wb.widgets.FilesPanel]
    files._perform("write", kind="model")
    assert files.notice["text"].endswith("It scales raw features itself.")
    exec(bench._workspace.echo.replace("trained", "echoed"), {"bench": bench})
    (expected,) = bench.session.predict(bench.data.x[:]).values()
    for path in ("trained.onnx", "echoed.onnx"):
        np.testing.assert_allclose(*wb.load(path).run(raw.x).values(), expected, atol=1e-5)


def test_the_panels_follow_the_scaling_and_classes_of_a_loaded_checkpoint(opened):
    raw = wb.data.Dataset(100 * DATA.x + 500, np.array(["no", "yes"])[DATA.y])
    turned = wb.data.Dataset(raw.x, 1 - raw.y, class_names=["yes", "no"]).standardized()
    (source := wb.TrainingSession(MODEL)).fit(turned, checkpoint="run", progress=False)
    bench = opened(wb.Workbench(MODEL, raw))
    bench.session.load_checkpoint("run")
    assert bench._workspace.scorer.score().loss == pytest.approx(source.evaluate(turned)["loss"])
    assert bench._workspace.samples.class_names == ("yes", "no")
    expected = source.predict(turned.x[:1])["output"]
    for feeds in (bench.sample["input"], raw):
        np.testing.assert_allclose(bench.model.run(feeds)["output"][:1], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "format", "name"),
    [
        ("checkpoint", "safetensors", "checkpoint.safetensors"),
        ("checkpoint", "ort", "checkpoint.ckpt"),
        ("model", "ort", "trained.onnx"),
    ],
)
def test_the_echo_writes_the_same_file(files, bench, kind, format, name):
    files._perform("format", format=format)
    files._perform("write", kind=kind)
    written = Path(name).rename("written").read_bytes()
    assert is_ort_checkpoint(written) == name.endswith(".ckpt")
    exec(bench.echo, {"bench": bench})
    assert len(Path(name).read_bytes()) == len(written)


def test_loading_keeps_the_outgoing_parameters_and_tells_both_losses(files, bench):
    session = bench.session
    files._perform("write", kind="checkpoint")
    before = session.evaluate(DATA)["loss"]
    bench.runner.step(3)
    trained, loss = session.get_parameters(), session.evaluate(DATA)["loss"]

    files._perform("load")
    assert session.step_count == 0
    assert f"Loss {loss:#.4g} → {before:#.4g}" in files.notice["text"]
    np.testing.assert_equal(dict(Buffers(session)["step 3"]), trained)
    bench.runner.step()
    exec(bench.echo, {"bench": bench})
    assert session.step_count == 0


def test_an_uploaded_checkpoint_is_loaded(files, bench, upload):
    other = wb.TrainingSession(MODEL)
    wb.Runner(other, DATA).step(2)
    other.save_checkpoint("run.safetensors")
    upload(files, {"run.safetensors": Path("run.safetensors").read_bytes()})
    np.testing.assert_equal(bench.session.get_parameters(), other.get_parameters())
    assert files.content["paths"]["checkpoint"] == str(Path("uploads/run/run.safetensors"))


@pytest.mark.parametrize(
    ("path", "command", "message"),
    [
        ("missing", "load", "no file"),
        ("notes.txt", "load", "no checkpoint"),
        (" ", "write", "no path"),
        (".", "write", "is a folder"),
        ("nowhere/run", "write", "no folder"),
    ],
)
def test_a_bad_path_is_shown_and_changes_nothing(files, bench, here, path, command, message):
    Path("notes.txt").write_text("Not a checkpoint")
    buffers = Buffers(bench.session)
    bench.runner.step()
    files._perform("path", kind="checkpoint", path=path)
    files._perform(command, **({"kind": "checkpoint"} if command == "write" else {}))
    assert files.notice["error"]
    assert message in files.notice["text"]
    assert (bench.session.step_count, list(buffers)) == (1, ["initial"])
    assert [file.name for file in here.iterdir()] == ["notes.txt"]
