import numpy as np
import pytest
from safetensors.numpy import save_file

import workbench as wb
from tests.graph import torch_exports as exports
from tests.graph.torch_exports import NORM, TOKENS, W, X
from tests.support import assert_close, floats, make_proto, node, state_of


@pytest.fixture
def load_into(tmp_path):
    def load(proto, tensors, **options):
        save_file({k: np.asarray(x, order="C") for k, x in tensors.items()}, tmp_path / "weights")
        session = wb.TrainingSession(wb.load(proto, engine="reference"), loss="mse")
        before = state_of(session)
        try:
            return session, session.load_checkpoint(tmp_path / "weights", **options)
        except wb.WorkbenchError:
            assert state_of(session) == before
            raise

    return load


def layers(*shapes):
    names = ("layers.0", "layers.1", "out")
    return {
        f"{name}.{part}": floats(*shape[: 2 if part == "weight" else 1], seed=seed + 1)
        for seed, (name, shape) in enumerate(zip(names, shapes, strict=False))
        for part in ("weight", "bias")
    }


def affine(x, tensors, layer):
    return x @ tensors[f"{layer}.weight"].T + tensors[f"{layer}.bias"]


@pytest.mark.parametrize("prefix", ["", "module."])
def test_square_matrices_are_transposed_where_the_exporter_did(load_into, prefix):
    new = layers((3, 3), (3, 3), (2, 3))
    session, mismatch = load_into(exports.equal_layers(), {prefix + k: x for k, x in new.items()})
    hidden = affine(np.tanh(affine(X, new, "layers.0")), new, "layers.1")
    assert_close(session.predict(X)["y"], affine(hidden, new, "out"))
    assert not mismatch


def test_a_tied_weight_loads_under_either_name(load_into):
    table = floats(5, 3, seed=4)
    session, _ = load_into(exports.tied_head(), {"emb.weight": table})
    assert_close(session.predict(TOKENS)["y"], np.tanh(table[TOKENS]) @ table.T)
    with pytest.raises(wb.WorkbenchError, match=r"emb\.weight"):
        load_into(exports.tied_head(), {"emb.weight": table, "head.weight": -table})


def test_a_batch_norm_is_folded_again(load_into):
    scale, shift, mean, variance = floats(4, 3, low=0.5, high=2)
    new = dict(zip(NORM, (scale, shift, mean, variance), strict=True))
    new |= {"conv.weight": -W[..., None], "bn.num_batches_tracked": np.array(7)}
    session, mismatch = load_into(exports.folded_norm(), new)
    expected = (X @ -W.T - mean) / np.sqrt(variance + 0.01) * scale + shift
    assert_close(session.predict(X[..., None])["y"][..., 0], expected)
    assert not mismatch


def test_a_tensor_that_the_exporter_computed_is_refused_without_bad_advice(load_into):
    with pytest.raises(wb.WorkbenchError, match="folded 'slice_1'") as refusal:
        load_into(exports.sliced_table(), {"positions": W})
    assert "strict=False" not in str(refusal.value)


def torchscript():
    nodes = [
        node("Conv", ["x", "onnx::Conv_7"], ["a"], name="/conv/Conv"),
        node("MatMul", ["a", "onnx::MatMul_9"], ["b"], name="/layers.0/MatMul"),
        node("Add", ["layers.0.bias", "b"], ["y"], name="/layers.0/Add"),
    ]
    tensors = {"layers.0.bias": W[0], "onnx::Conv_7": W[..., None], "onnx::MatMul_9": W}
    return make_proto(nodes, {"x": floats(2, 3, 3)}, ["y"], tensors)


def test_a_convolution_is_never_loaded_without_the_norm_that_was_folded_into_it(load_into):
    new = layers((3, 3)) | {"conv.weight": -W[..., None]} | dict.fromkeys(NORM, W[0])
    with pytest.raises(wb.WorkbenchError, match=r"folded 'conv\.weight'"):
        load_into(torchscript(), new)
    session, mismatch = load_into(torchscript(), new, strict=False)
    assert mismatch.missing == ["onnx::Conv_7"]
    assert_close(session.parameters["onnx::Conv_7"].value, W[..., None], 0)
    assert_close(session.parameters["onnx::MatMul_9"].value, new["layers.0.weight"].T, 0)


def test_what_the_export_left_out_is_listed_but_a_deeper_model_is_refused(load_into):
    proto = torchscript()
    del proto.graph.node[0], proto.graph.initializer[1]
    proto.graph.node[0].input[0] = "x"
    _, mismatch = load_into(proto, layers((3, 3)) | {"pooler.weight": W})
    assert (mismatch.missing, mismatch.unexpected) == ([], ["pooler.weight"])
    with pytest.raises(wb.WorkbenchError, match=r"unexpected: 'layers\.1"):
        load_into(proto, layers((3, 3), (3, 3)))


def test_the_gates_of_a_recurrent_layer_get_onnxs_order(load_into):
    names = ["onnx::LSTM_1", "onnx::LSTM_2", "onnx::LSTM_3"]
    nodes = [node("LSTM", ["x", *names], ["", "y"], name="/rnn/LSTM", hidden_size=2)]
    tensors = dict(zip(names, [floats(1, 8, 3), floats(1, 8, 2), floats(1, 16)], strict=True))
    weight, bias = floats(8, 3, seed=1), floats(8, seed=1)
    new = {"weight_ih": weight, "weight_hh": floats(8, 2), "bias_ih": bias, "bias_hh": 2 * bias}
    proto = make_proto(nodes, {"x": X[None]}, ["y"], tensors)
    session, _ = load_into(proto, {f"rnn.{name}_l0": x for name, x in new.items()})
    input_gate, _, candidate, output_gate = np.split(X @ weight.T + 3 * bias, 4, 1)
    cell = np.tanh(candidate) / (1 + np.exp(-input_gate))
    assert_close(session.predict(X[None])["y"][0], np.tanh(cell) / (1 + np.exp(-output_gate)))
