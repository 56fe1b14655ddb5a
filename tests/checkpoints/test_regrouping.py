"""Checkpoints that have a file's tensors as it stores them. Commit ef67fdf wrote those in
`as_stored/`, after three steps of Adam, with the predictions and the parameter buffer then.
"""

import io
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import workbench as wb
from tests.graph import torch_exports as exports
from tests.support import assert_close, floats, run_onnxruntime

FOLDER = Path(__file__).with_name("as_stored")
MODELS = {
    "equal_layers": lambda: wb.load(exports.equal_layers()),
    "buffers_and_scalars": lambda: wb.load(exports.buffers_and_scalars()),
    "tied_head": lambda: wb.load(exports.tied_head()),
    "class_token": lambda: wb.load(exports.class_token()),
    "adapters": lambda: wb.load(exports.equal_layers()).with_lora(2),
}


def batch_for(name, session):
    x = exports.TOKENS if name == "tied_head" else exports.X
    return {"x": x, "labels": floats(*session.predict(x)["y"].shape, seed=1)}


@pytest.mark.parametrize("name", MODELS)
def test_it_opens_whole_predicts_the_same_and_trains_on(name, tmp_path):
    session, then = (
        wb.TrainingSession(MODELS[name](), loss="mse"),
        np.load(io.BytesIO((FOLDER / f"{name}.npz").read_bytes())),
    )
    assert not session.load_checkpoint(FOLDER / f"{name}.safetensors")
    batch = batch_for(name, session)
    assert_close(session.predict(batch["x"])["y"], then["y"], 1e-6)
    assert (session.step_count, session.optimizer) == (3, wb.Adam(lr=0.05))
    saved, state = load_file(FOLDER / f"{name}.safetensors"), session.snapshot().optimizer_state
    assert {int(x) for key, x in state.items() if key.startswith("step/")} == {3}
    for key in state.keys() & {key.removeprefix("optimizer_state/") for key in saved}:
        assert_close(state[key], saved[f"optimizer_state/{key}"], 0)

    session.step(batch)
    session.export(tmp_path / "out.onnx")
    assert_close(
        run_onnxruntime(tmp_path / "out.onnx", {"x": batch["x"]}), session.predict(batch["x"])
    )
    session.save_checkpoint(tmp_path / "again")
    other = wb.TrainingSession(MODELS[name](), loss="mse")
    other.load_checkpoint(tmp_path / "again")
    assert other.step(batch) == session.step(batch)


@pytest.mark.parametrize("name", MODELS)
def test_a_parameter_buffer_of_that_time_loads(name):
    session, then = (
        wb.TrainingSession(MODELS[name](), loss="mse"),
        np.load(io.BytesIO((FOLDER / f"{name}.npz").read_bytes())),
    )
    session.load_parameters_buffer(then["buffer"].tobytes())
    assert_close(session.predict(batch_for(name, session)["x"])["y"], then["y"], 1e-6)


def test_a_tie_is_not_parted_under_a_timeline():
    session = wb.TrainingSession(MODELS["tied_head"](), loss="mse")
    wb.Timeline(session)
    with pytest.raises(wb.WorkbenchError, match="new session"):
        session.load_checkpoint(FOLDER / "tied_head.safetensors")
    assert list(session.parameters) == ["head.weight"]
