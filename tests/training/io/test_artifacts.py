"""ONNX Runtime's own artifacts, against what it recorded for them."""

import re

import numpy as np
import pytest

import workbench as wb
from tests.support import assert_close, floats, run_onnxruntime, state_of
from workbench.compat.onnxruntime.training import api

pytestmark = pytest.mark.outside_data

SETS = ["mlp", "cnn", "transformer", "regression"]
LOSS = "onnx::loss::21273"


@pytest.fixture
def testdata(outside_data):
    return outside_data / "ort-testdata"


@pytest.fixture
def feeds(testdata):
    values = re.findall(
        r"-?[\d.]+(?:e-?\d+)?", (testdata / "input-0.in").read_text().partition("\n")[2]
    )
    return {"input-0": np.array(values, np.float32).reshape(2, 784), "labels": np.int32([1, 1])}


@pytest.mark.parametrize("complete", [True, False])
@pytest.mark.parametrize("form", [str, lambda path: path.read_bytes()], ids=["paths", "bytes"])
def test_the_names_and_buffer_with_and_without_the_optional_graphs(testdata, feeds, complete, form):
    files = ["checkpoint.ckpt", "training_model.onnx", "eval_model.onnx", "adamw.onnx"]
    session = wb.TrainingSession.from_artifacts(
        *(form(testdata / f) for f in files[: 2 + 2 * complete])
    )
    assert session.training_input_names == ["input-0", "labels"]
    assert session.training_output_names == [LOSS]
    loss = session.train_step(feeds)[LOSS]
    assert (loss.dtype, loss.size, loss) == (np.float32, 1, pytest.approx(2.1786246))

    buffer = session.get_contiguous_parameters(trainable_only=True)
    assert session.parameters_size() == len(buffer) == 397_510
    assert buffer[[0, 2000]].tolist() == [-0.025190064683556557, -0.034044936299324036]
    if complete:
        assert (session.eval_input_names, session.eval_output_names) == (
            ["input-0", "labels"],
            [LOSS],
        )
        assert session.eval_step(feeds)[LOSS] == pytest.approx(loss)
    else:
        uses = [lambda: session.eval_input_names, lambda: session.eval_output_names]
        for use in [
            *uses,
            lambda: session.eval_step(feeds),
            lambda: session.predict(feeds),
            session.to_model,
        ]:
            with pytest.raises(
                wb.WorkbenchError, match=r"^This training session has no evalModel loaded\.$"
            ):
                use()
        for use in (session.optimizer_step, lambda: session.step(feeds)):
            with pytest.raises(
                wb.WorkbenchError, match=r"^This .* has no optimizerModel loaded\.$"
            ):
                use()
    session.load_parameters_buffer(np.full(397_510, -1.2, np.float32).tobytes())
    assert (session.get_contiguous_parameters() == np.float32(-1.2)).all()


@pytest.mark.parametrize(
    ("labels", "expected"), [([1, 1], [2.1786246, 0.36050946]), ([2, 1], [1.9643795, 0.31102827])]
)
def test_the_losses_before_and_after_an_optimizer_step(testdata, feeds, labels, expected):
    session, feeds["labels"] = wb.TrainingSession.from_artifacts(testdata), labels
    before = session.train_step(feeds)[LOSS]
    session.optimizer_step()
    assert [before, session.train_step(feeds)[LOSS]] == pytest.approx(expected, rel=1e-5)


def test_the_inference_model_multiplies_its_matrices(testdata):
    a, b = floats(3, 4), floats(4, 3)
    assert_close(wb.load(testdata / "model.onnx").run({"a": a, "b": b})["c"], a @ b)


def test_a_nominal_checkpoint_waits_for_a_whole_buffer(testdata, feeds):
    buffer = wb.TrainingSession.from_artifacts(testdata).get_contiguous_parameters()
    session = wb.TrainingSession.from_artifacts(
        testdata / "nominal_checkpoint", testdata / "training_model.onnx"
    )
    assert session.parameters_size() == len(buffer)
    for use in (session.get_contiguous_parameters, lambda: session.train_step(feeds)):
        with pytest.raises(wb.WorkbenchError, match="nominal"):
            use()
    session.load_parameters_buffer(buffer)
    assert session.train_step(feeds)[LOSS] == pytest.approx(2.1786246)


def test_files_that_cannot_be_used_are_explained(testdata, outside_data):
    cnn = outside_data / "ort-artifacts" / "cnn"
    for files, message in [
        ([testdata / "ort_format"], r"\.ort format only\. Use training_model\.onnx"),
        ([testdata / "custom_ops"], "not supported: test.customop"),
        ([cnn / "checkpoint", testdata / "training_model.onnx"], "does not fit the training graph"),
        ([cnn / "checkpoint", cnn / "forward.onnx"], "generate_artifacts did not write it"),
        (
            [cnn / "checkpoint", cnn / "training_model.onnx", testdata / "eval_model.onnx"],
            "not belong",
        ),
        ([cnn / "checkpoint"], "Pass a folder"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.TrainingSession.from_artifacts(*files)


class Recording:
    def __init__(self, folder):
        self.folder, self.values = folder, np.load(folder / "expected.npz")
        self.names, self.rate = (
            self.values["input_names"].tolist(),
            float(self.values["learning_rate"]),
        )
        self.batches = [{n: self.values[f"feed/{n}"][k] for n in self.names} for k in range(5)]
        self.held_out = {name: self.values[f"eval_feed/{name}"] for name in self.names}

    def check(self, key, actual, part=...):
        assert_close(np.asarray(actual, np.float32), self.values[key][part], 1e-4)

    def ort_objects(self, checkpoint):
        state = api.CheckpointState.load_checkpoint(checkpoint)
        module = api.Module(
            self.folder / "training_model.onnx", state, self.folder / "eval_model.onnx"
        )
        optimizer = api.Optimizer(self.folder / "optimizer_model.onnx", module)
        optimizer.set_learning_rate(self.rate)
        return state, module, optimizer


@pytest.fixture(params=SETS)
def recording(request, outside_data):
    return Recording(outside_data / "ort-artifacts" / request.param)


def test_a_script_for_onnx_runtime_replays_the_whole_protocol(recording, tmp_path):
    def train(batches, reset=True):
        for batch in batches:
            yield module(*batch.values())
            optimizer.step()
            if reset:
                module.lazy_reset_grad()

    def check_parameters(moment):
        recording.check(f"params_{moment}_all", module.get_contiguous_parameters().numpy())
        recording.check(
            f"params_{moment}_trainable", module.get_contiguous_parameters(True).numpy()
        )
        recording.check(f"eval_loss_{moment}", module.eval()(*recording.held_out.values()))
        module.train()

    state, module, optimizer = recording.ort_objects(recording.folder / "checkpoint")
    assert [module.input_names(), module.output_names()] == [
        recording.names,
        list(recording.values["output_names"]),
    ]
    check_parameters("initial")
    losses = list(train(recording.batches[:1]))
    for name in recording.values["trainable_names"]:
        recording.check(f"grad/{name}", state.parameters[name].grad)
    losses += train(recording.batches[1:3])
    properties = {"epoch": 3, "best_loss": 0.625, "note": "saved after step 3 ✓"}
    for name, value in properties.items():
        state.properties[name] = value
    api.CheckpointState.save_checkpoint(state, tmp_path / "step3", include_optimizer_state=True)
    recording.check("loss", [*losses, *train(recording.batches[3:])])
    check_parameters("final")

    output, x = str(recording.values["inference_output_name"]), recording.names[0]
    module.export_model_for_inferencing(tmp_path / "out.onnx", [output])
    recording.check(
        "inference_output",
        run_onnxruntime(tmp_path / "out.onnx", {x: recording.held_out[x]})[output],
    )

    state, module, optimizer = recording.ort_objects(recording.folder / "checkpoint")
    recording.check("loss_no_reset", list(train(recording.batches, reset=False)))
    for saved in (recording.folder / "checkpoint_step3", tmp_path / "step3"):
        state, module, optimizer = recording.ort_objects(saved)
        assert dict(state.properties) == properties
        recording.check("loss", list(train(recording.batches[3:])), slice(3, None))
        check_parameters("final")


def test_a_session_from_artifacts_does_all_that_another_does(recording, tmp_path):
    session = wb.TrainingSession.from_artifacts(recording.folder)
    session.learning_rate = recording.rate
    assert list(session.parameters) == recording.values["param_names"].tolist()
    assert session.profile(recording.batches[0]).numpy_steps == []
    session.fit(recording.batches[:3], progress=False)
    session.save_checkpoint(tmp_path / "ours")
    session.save_checkpoint(tmp_path / "theirs", format="ort")
    history = session.fit(recording.batches[3:], validation=recording.held_out, progress=False)
    recording.check("loss", session.history.loss)
    recording.check("eval_loss_final", history.metrics[-1]["val_loss"])

    x = {recording.names[0]: recording.held_out[recording.names[0]]}
    session.export(tmp_path / "out.onnx")
    for outputs in (session.predict(x), run_onnxruntime(tmp_path / "out.onnx", x)):
        recording.check("inference_output", outputs[str(recording.values["inference_output_name"])])

    for saved in ("ours", "theirs"):
        resumed = wb.TrainingSession.from_artifacts(recording.folder)
        resumed.learning_rate = recording.rate
        resumed.load_checkpoint(tmp_path / saved)
        resumed.fit(recording.batches[3:], progress=False)
        assert resumed.step_count == 5
        assert state_of(resumed)["parameters"] == state_of(session)["parameters"]


def test_freezing_and_the_dashboard_work_on_artifacts(outside_data):
    recording = Recording(outside_data / "ort-artifacts" / "cnn")
    session = wb.TrainingSession.from_artifacts(recording.folder)
    with pytest.raises(wb.WorkbenchError, match=r"no gradient for 'stem\.weight'"):
        session.unfreeze("stem.weight")
    session.freeze("conv*")
    before = session.get_parameters()
    dashboard = wb.Workbench(session, data=recording.held_out, validation=recording.held_out)
    try:
        dashboard.runner.step(2)
    finally:
        dashboard.close()
    moved = {name for name, x in session.get_parameters().items() if (x != before[name]).any()}
    assert moved
    assert not any(name.startswith(("conv", "stem")) for name in moved)
    assert 0 <= session.history.metrics[-1]["val_accuracy"] <= 1
