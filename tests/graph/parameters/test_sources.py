"""What trains is what trained at the source, as far as the exporter's record or scopes tell."""

import numpy as np
import pytest

import workbench as wb
from tests.graph import torch_exports as exports
from tests.graph.support import constant, load
from tests.graph.torch_exports import ONES, TOKENS, ZEROS, W, X
from tests.support import assert_close, floats, make_proto, node, run_onnxruntime


def trainable(model):
    aliases = {name: alias for alias, name in model.parameters.aliases.items()}
    return {aliases.get(name, name) for name, p in model.parameters.items() if p.trainable}


def trained(proto, x, tmp_path):
    """Checks that the session is the file's function, and that its export is the session's."""
    session = wb.TrainingSession(wb.load(proto), loss="mse", optimizer=wb.SGD(lr=0.1))
    assert_close(session.predict(x), run_onnxruntime(proto, {"x": x}))
    session.step({"x": x, "labels": floats(*session.predict(x)["y"].shape)})
    session.export(path := tmp_path / "trained.onnx")
    assert_close(run_onnxruntime(path, {"x": x}), session.predict(x))
    flags = [{n: p.trainable for n, p in x.parameters.items()} for x in (session, wb.load(path))]
    assert flags[0] == flags[1]
    return session


def test_merged_copies_train_apart_and_a_dropped_bias_is_back(tmp_path):
    parameters = trained(exports.equal_layers(), X, tmp_path).parameters
    assert sum(p.size for p in parameters.values() if p.trainable) == 12 + 12 + 8
    for part in ("weight", "bias"):
        assert (parameters[f"layers.0.{part}"].value != parameters[f"layers.1.{part}"].value).all()
    assert parameters["out.bias"].value.all()


def test_buffers_and_literals_stay_and_a_learned_scalar_learns(tmp_path):
    model = wb.load(proto := exports.buffers_and_scalars())
    assert trainable(model) == {"dense.weight", "dense.bias", "temperature"}
    session = trained(proto, X, tmp_path)
    moved = {
        n for n, p in session.parameters.items() if (p.value != model.parameters[n].value).any()
    }
    assert moved == {"val_0", "dense.bias", "temperature"}


def test_a_glob_passes_over_a_buffer_and_its_name_does_not():
    session = wb.TrainingSession(wb.load(exports.buffers_and_scalars()), loss="mse", trainable="*")
    assert not session.parameters["std"].trainable
    session.unfreeze("std")
    assert session.parameters["std"].trainable


def test_the_summary_gives_the_reason_for_each_tensor():
    summary = wb.load(exports.buffers_and_scalars()).summary()
    reasons = {row.name: (row.trains, row.reason) for row in summary.tensors}
    assert reasons["std"] == (False, "the source's buffer 'std'")
    assert reasons["val_0"] == (True, "the source's parameter 'dense.weight'")
    assert reasons["val_1"] == (False, "a literal in the source")
    assert "buffer 'std'" in repr(summary)
    assert "buffer &#x27;std&#x27;" in summary._repr_html_()


def test_a_tied_head_stays_tied_to_its_embedding(tmp_path):
    session = trained(exports.tied_head(), TOKENS, tmp_path)
    assert list(session.parameters) == ["head.weight"]
    table = session.parameters["emb.weight"].value
    assert_close(session.predict(TOKENS)["y"], np.tanh(table[TOKENS]) @ table.T)


def test_a_new_head_leaves_the_tied_embedding_alone():
    source = wb.load(exports.tied_head())
    model = source.replace_head(2)
    assert model.run(TOKENS)["y"].shape == (4, 2, 2)
    assert_close(model.parameters["head.weight"].value, source.parameters["head.weight"].value, 0)


def test_a_class_token_is_one_for_all_samples(tmp_path):
    session = trained(exports.class_token(), X, tmp_path)
    assert session.parameters["token"].shape == (1, 2)
    assert_close(session.predict(X[:3])["y"], session.predict(X)["y"][:3])


def dense(scope, source, output, kernel, bias="zeros"):
    return [
        node("MatMul", [source, kernel], [f"{output}_product"], name=f"{scope}/MatMul"),
        node("Add", [f"{output}_product", bias], [output], name=f"{scope}/BiasAdd"),
    ]


@pytest.mark.parametrize(("second_kernel", "biases"), [("v", 2), ("w", 1)])
def test_tensorflows_merged_biases_train_apart_unless_the_layer_is_shared(second_kernel, biases):
    nodes = [*dense("m/dense", "x", "h", "w"), *dense("m/dense_1", "h", "y", second_kernel)]
    model = load(make_proto(nodes, {"x": X}, ["y"], {"w": W, "v": -W, "zeros": ZEROS}))
    assert sum(p.shape == (3,) and p.trainable for p in model.parameters.values()) == biases


def test_tensorflows_merged_running_statistics_move_apart():
    tensors = ["ones", "zeros", "zeros", "ones"]
    nodes = [
        node("BatchNormalization", [x, *tensors], [y], name=f"m/bn_{x}/FusedBatchNormV3")
        for x, y in ["xh", "hy"]
    ]
    model = load(make_proto(nodes, {"x": X}, ["y"], {"ones": ONES, "zeros": ZEROS}))
    assert sorted(p.trainable for p in model.parameters.values()) == [False] * 4 + [True] * 4


def test_torchscripts_copy_for_a_second_call_stays_tied(tmp_path):
    nodes = [
        node("Identity", ["onnx::MatMul_1"], ["onnx::MatMul_2"]),
        *dense("/fc", "x", "h", "onnx::MatMul_1", "fc.bias"),
        *dense("/fc_1", "h", "y", "onnx::MatMul_2", "fc.bias"),
    ]
    proto = make_proto(nodes, {"x": X}, ["y"], {"fc.bias": W[0], "onnx::MatMul_1": W})
    assert trained(proto, X, tmp_path).parameters_size() == 12


def test_torchscripts_transposed_embedding_is_its_tied_head(tmp_path):
    nodes = [node("Gather", ["emb.weight", "x"], ["h"]), node("MatMul", ["h", "7"], ["y"])]
    proto = make_proto(
        nodes, {"x": TOKENS}, ["y"], {"emb.weight": floats(5, 3), "7": floats(5, 3).T}
    )
    assert list(trained(proto, TOKENS, tmp_path).parameters) == ["emb.weight"]


def test_torchscripts_constant_nodes_are_literals():
    ones = "/norm/Constant_output_0"
    nodes = [
        constant(ones, ONES),
        node("MatMul", ["x", "w"], ["h"]),
        node("LayerNormalization", ["h", ones], ["y"]),
    ]
    proto = make_proto(nodes, {"x": X}, ["y"], {"w": W})
    proto.producer_name = "pytorch"
    assert trainable(load(proto)) == {"w"}


def test_a_scalar_with_paddles_name_for_a_parameter_trains():
    nodes = [
        constant("block_0.w_0", [1.5]),
        constant("six", [6]),
        node("Mul", ["x", "block_0.w_0"], ["h"]),
        node("Div", ["h", "six"], ["y"]),
    ]
    assert trainable(load(make_proto(nodes, {"x": X}, ["y"]))) == {"block_0.w_0"}


ANGLES = 2 * np.pi * np.arange(33)[:, None] * np.arange(64) / 64
FOURIER = np.concatenate([np.cos(ANGLES), -np.sin(ANGLES)]) * np.hanning(65)[:64]
CENTRES = np.geomspace(2, 60, 14)
MEL = np.stack([np.interp(np.arange(64), CENTRES[i : i + 3], [0, 1, 0]) for i in range(12)])


@pytest.mark.parametrize(
    ("op", "weight", "reason"),
    [
        ("Conv", FOURIER[:, None], "a Fourier basis"),
        ("MatMul", np.cos(ANGLES).T, "a Fourier basis"),
        ("MatMul", MEL.T, "a mel filter bank"),
        ("Conv", np.sinc(np.linspace(-4, 4, 64))[None, None], "a designed filter"),
        ("Mul", np.hanning(65)[:64], "a window"),
        ("Conv", np.random.default_rng(0).permutation(FOURIER)[:, None], None),
        ("Conv", floats(66, 1, 64), None),
        ("MatMul", np.eye(64), None),
        ("MatMul", np.abs(floats(64, 12)), None),
    ],
)
def test_a_basis_that_a_formula_made_does_not_train(op, weight, reason):
    proto = make_proto(
        [node(op, ["x", "w"], ["y"])], {"x": floats(2, 1, 64)}, ["y"], {"w": weight.astype("f")}
    )
    (row,) = load(proto).summary().tensors
    assert row.trains == (reason is None)
    assert reason in (row.reason, None)
