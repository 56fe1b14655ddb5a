"""Every layer, as a file that other tools take, and against its formula."""

import numpy as np
import onnx
import pytest

from tests.support import assert_close, floats, run_onnxruntime
from workbench import nn

IMAGE, SEQUENCE = (4, 6, 7), (5, 6)

# The input shape, the layers and the output shape.
CASES = {
    "dense on steps": (SEQUENCE, [nn.Dense(3), nn.SiLU(), nn.Dense(1), nn.LeakyReLU()], (5, 1)),
    "conv1d": ((4, 9), [nn.Conv1d(6, 3, stride=2, padding=[(0, 2)], groups=2)], (6, 5)),
    "conv1d causal": ((4, 9), [nn.Conv1d(2, 3, padding="causal", dilation=2)], (2, 9)),
    "conv2d": (IMAGE, [nn.Conv2d(3, (2, 3), padding=(0, 1), bias=False)], (3, 5, 7)),
    "conv2d same": (IMAGE, [nn.Conv2d(3, 2, padding="same", stride=2, dilation=2)], (3, 3, 4)),
    "pool1d": ((4, 13), [nn.MaxPool1d(2), nn.AvgPool1d(3, stride=1, padding=1)], (4, 6)),
    "pool2d": (IMAGE, [nn.MaxPool2d(3, stride=1, padding=1), nn.AvgPool2d((2, 3))], (4, 3, 2)),
    "global mean": (IMAGE, [nn.GlobalAvgPool()], (4,)),
    "global max": (SEQUENCE, [nn.GlobalMaxPool()], (5,)),
    "nearest": (IMAGE, [nn.Upsample((3, 2))], (4, 18, 14)),
    "bilinear": (IMAGE, [nn.Upsample(2, mode="bilinear")], (4, 12, 14)),
    "linear": (SEQUENCE, [nn.Upsample(3, mode="linear")], (5, 18)),
    "batch norm": (IMAGE, [nn.BatchNorm(), nn.Flatten(), nn.BatchNorm(), nn.Dropout(0.5)], (168,)),
    "layer norm": (IMAGE, [nn.LayerNorm(), nn.LayerNorm(dim=(3, 1), bias=False)], IMAGE),
    "rms norm": (IMAGE, [nn.Conv2d(4, 1), nn.RMSNorm(), nn.RMSNorm(dim=1), nn.GELU()], IMAGE),
    "embedding": ((5,), [nn.Embedding(9, 4), nn.PositionalEncoding()], (5, 4)),
    "rnn": (SEQUENCE, [nn.RNN(3, nonlinearity="relu", bias=False)], (3,)),
    "lstm": (SEQUENCE, [nn.LSTM(3, bidirectional=True, return_sequences=True)], (5, 6)),
    "gru": (SEQUENCE, [nn.GRU(4, return_sequences=True), nn.GRU(2, bidirectional=True)], (4,)),
    "cells": ((6,), [nn.RNNCell(4), nn.GRUCell(3, reset_after=False)], (3,)),
    "attention": (SEQUENCE, [nn.Attention(is_causal=True, dropout=0.1)], SEQUENCE),
    "heads": (SEQUENCE, [nn.MultiheadAttention(3, is_causal=True), nn.RMSNorm()], SEQUENCE),
    "odd heads": (SEQUENCE, [nn.MultiheadAttention(4, head_dim=2, out_features=3)], (5, 3)),
    "shapes": (IMAGE, [nn.Permute((0, 3, 1, 2)), nn.Reshape((-1, 2))], (84, 2)),
    "residual": (IMAGE, [nn.Residual([nn.Conv2d(2, 1)], shortcut=[nn.Conv2d(2, 1)])], (2, 6, 7)),
    "branches": (SEQUENCE, [nn.Branches([[nn.Dense(2), nn.Tanh()], []], dim=-1)], (5, 8)),
}


def shaken(model):
    """With no parameter left at 0 or 1, where a misplaced one would not show."""
    return model.with_parameters(
        {
            name: p.value + floats(*p.shape, low=-0.3, high=0.3, seed=seed)
            for seed, (name, p) in enumerate(model.parameters.items())
        }
    )


@pytest.mark.parametrize("case", CASES)
def test_onnxruntime_gives_the_same_outputs_at_any_batch_size(case, tmp_path):
    shape, layers, output_shape = CASES[case]
    model, path = shaken(nn.sequential(shape, layers)), tmp_path / "model.onnx"
    model.save(path)
    onnx.checker.check_model(path, full_check=True)
    assert model.outputs["output"].shape == ("batch", *output_shape)
    for batch in (1, 3):
        x = floats(batch, *shape)
        if isinstance(layers[0], nn.Embedding):
            x = np.abs(3 * x).astype(np.int64) % 9
        y = model.run(x)
        assert y["output"].shape == (batch, *output_shape)
        assert_close(y, run_onnxruntime(path, {"input": x}))


def test_the_table_holds_every_layer():
    tested = repr(CASES) + " Concat( LSTMCell( ReLU( Sigmoid( Softmax("  # these are tested apart
    assert [n for n in nn.__all__ if n[0].isupper() and f"{n}(" not in tested] == []


def run(layer, x):
    """The output, and the parameters without the name of their layer."""
    model = shaken(nn.sequential(x.shape[1:], [layer]))
    parameters = {name.split(".", 1)[1]: p.value for name, p in model.parameters.items()}
    return model.run(x)["output"], parameters


def test_dense_acts_on_each_step():
    y, p = run(nn.Dense(3), x := floats(2, *SEQUENCE))
    assert_close(y, x @ p["weight"].T + p["bias"])


def test_layer_norm_takes_axes_that_are_not_adjacent():
    y, p = run(nn.LayerNorm(dim=(1, 3)), x := floats(2, *IMAGE))
    unit = (x - x.mean((1, 3), keepdims=True)) / np.sqrt(x.var((1, 3), keepdims=True) + 1e-5)
    assert_close(y, unit * p["weight"][:, None] + p["bias"][:, None])


def test_padding_counts_in_an_average():
    y, _ = run(nn.AvgPool1d(2, padding=1), np.ones((1, 1, 4), np.float32))
    assert y.ravel().tolist() == [0.5, 1, 0.5]


def test_a_bidirectional_layer_ends_at_both_ends():
    x = floats(2, *SEQUENCE)
    steps, _ = run(nn.LSTM(3, bidirectional=True, return_sequences=True), x)
    last, _ = run(nn.LSTM(3, bidirectional=True), x)
    assert_close(last, np.hstack([steps[:, -1, :3], steps[:, 0, 3:]]))


def test_each_head_attends_with_its_own_block_of_features():
    y, p = run(nn.MultiheadAttention(2), x := floats(2, *SEQUENCE))
    q, k, v = (x @ p[f"{n}.weight"].T + p[f"{n}.bias"] for n in ("query", "key", "value"))
    heads = []
    for block in (slice(0, 3), slice(3, 6)):
        scores = np.exp(q[..., block] @ k[..., block].mT / 3**0.5)
        heads.append(scores / scores.sum(-1, keepdims=True) @ v[..., block])
    assert_close(y, np.concatenate(heads, -1) @ p["output.weight"].T + p["output.bias"])


@pytest.mark.parametrize(
    "layer", [nn.Attention(is_causal=True), nn.MultiheadAttention(2, is_causal=True)]
)
def test_causal_attention_does_not_see_later_steps(layer):
    x = floats(2, *SEQUENCE)
    assert_close(run(layer, x)[0][:, :3], run(layer, x[:, :3])[0])


def test_a_causal_convolution_does_not_see_later_steps():
    layer, x = nn.Conv1d(2, 3, padding="causal", stride=2, dilation=2), floats(1, 2, 10)
    assert_close(run(layer, x)[0][..., :3], run(layer, x[..., :5])[0])


@pytest.mark.parametrize(
    ("shape", "layer", "name", "bound"),
    [
        ((8, 9, 9), nn.Conv2d(64, 3, groups=2), "conv1.weight", 1 / 6),
        ((3, 50), nn.LSTM(16), "lstm1.weight_ih", 1 / 4),
        ((3, 24), nn.MultiheadAttention(2), "attention1.key.weight", 1 / 4),
        ((3, 36), nn.MultiheadAttention(2), "attention1.output.weight", 1 / 6),
        ((3, 24), nn.MultiheadAttention(2), "attention1.output.bias", 0),
    ],
)
def test_weights_start_in_the_range_that_pytorch_gives_them(shape, layer, name, bound):
    values = nn.sequential(shape, [layer]).parameters[name].value
    assert np.abs(values).max() == pytest.approx(bound, rel=0.02)


def test_only_weights_and_statistics_are_parameters():
    layers = [nn.Embedding(9, 4), nn.PositionalEncoding(), nn.Attention(is_causal=True)]
    model = nn.sequential((5,), [*layers, nn.Upsample(2), nn.BatchNorm(), nn.Dropout(0.1)])
    assert {name: p.trainable for name, p in model.parameters.items()} == {
        "embedding1.weight": True,
        "batchnorm1.weight": True,
        "batchnorm1.bias": True,
        "batchnorm1.running_mean": False,
        "batchnorm1.running_var": False,
    }
    assert model.inputs["input"].dtype == np.int64


def test_a_saved_model_is_for_inference_and_says_how_it_trains(tmp_path):
    model, x = nn.sequential((4,), [nn.BatchNorm(eps=0), nn.Dropout(0.5)]), floats(3, 4)
    assert_close(model.run(x)["output"], x)
    model.save(tmp_path / "model.onnx")
    nodes = onnx.load(tmp_path / "model.onnx").graph.node
    assert [node.doc_string for node in nodes] == ["Trains in training mode."] * 2
