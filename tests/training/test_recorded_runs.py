"""PyTorch exports, against what ONNX Runtime's training recorded for them."""

import numpy as np
import pytest

import workbench as wb
from tests.support import assert_close


@pytest.mark.outside_data
@pytest.mark.parametrize(
    ("name", "loss"),
    [("mlp", "cross_entropy"), ("regression", "mse"), ("transformer", "cross_entropy")],
)
def test_the_first_loss_and_gradients_match(outside_data, name, loss):
    folder = outside_data / "ort-artifacts" / name
    recorded = np.load(folder / "expected.npz")
    session = wb.TrainingSession(wb.load(folder / "forward.onnx"), loss=loss)
    assert list(session.parameters) == recorded["param_names"].tolist()
    assert_close(session.get_contiguous_parameters(), recorded["params_initial_all"], 0)

    batch = (recorded[f"feed/{feed}"][0] for feed in recorded["input_names"])
    feeds = dict(zip(session.training_input_names, batch, strict=True))
    assert session.step(feeds) == pytest.approx(recorded["loss"][0], rel=1e-5)
    for parameter in session.parameters.values():
        assert_close(parameter.grad, recorded[f"grad/{parameter.name}"])
    assert session.profile(feeds).numpy_steps == []
