import numpy as np
import pytest

import workbench as wb
from tests.support import assert_close, floats, run_onnxruntime
from workbench import nn

TOKENS = np.random.default_rng(0).integers(7, size=(16, 4))
BLOCK = [nn.Conv2d(4, 3, padding=1, bias=False), nn.BatchNorm(), nn.ReLU(), nn.Dropout(0.1)]
NETWORKS = {
    "convolutional": (floats(16, 4, 4, 4), [nn.Residual(BLOCK), nn.MaxPool2d(2), nn.Flatten()]),
    "recurrent": (TOKENS, [nn.Embedding(7, 6), nn.GRU(6, bidirectional=True)]),
    "transformer": (
        TOKENS,
        [
            nn.Embedding(7, 6),
            nn.PositionalEncoding(),
            nn.Residual([nn.RMSNorm(), nn.MultiheadAttention(2, is_causal=True, bias=False)]),
            nn.LayerNorm(),
            nn.Flatten(),
        ],
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_every_parameter_trains_and_the_export_predicts_the_same(name, tmp_path):
    x, layers = NETWORKS[name]
    model = nn.sequential(x.shape[1:], [*layers, nn.Dense(2)])
    session = wb.TrainingSession(model, optimizer=wb.AdamW(lr=0.03, weight_decay=0))
    losses = [session.step({"input": x, "labels": np.arange(16) % 2}) for _ in range(40)]
    assert losses[-1] < losses[0] / 3
    for key, before in model.parameters.items():
        assert (session.parameters[key].value != before.value).any(), key
    session.export(tmp_path / "model.onnx")
    assert_close(session.predict(x), run_onnxruntime(tmp_path / "model.onnx", {"input": x}), 1e-4)


def test_a_train_step_moves_the_running_statistics_by_the_momentum():
    x = floats(8, 3) + 5
    session = wb.TrainingSession(nn.sequential((3,), [nn.BatchNorm(momentum=0.25)]))
    session.step({"input": x, "labels": np.arange(8) % 3})
    assert_close(session.parameters["batchnorm1.running_mean"].value, 0.25 * x.mean(0))


def test_dropout_is_on_only_in_a_train_step():
    model = nn.sequential((20,), [nn.Dropout(0.5), nn.Dense(3)])
    session, feeds = wb.TrainingSession(model), {"input": floats(1, 20), "labels": [0]}
    assert_close(session.predict(feeds["input"]), model.run(feeds["input"]))
    session.train_step(feeds)
    assert 3 < (session.parameters["dense1.weight"].grad[0] == 0).sum() < 17
