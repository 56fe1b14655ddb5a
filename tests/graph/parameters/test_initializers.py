import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import workbench as wb
from tests.support import assert_close, declare, floats, make_proto, node, run_onnxruntime

X, W, B = floats(4, 3), floats(3, 3), floats(3)
FEEDS = {"x": X, "labels": np.array([0, 1, 2, 0])}


def constant(name, value):
    return node("Constant", [], [name], value=numpy_helper.from_array(np.asarray(value, "f")))


def train_and_export(proto, tmp_path):
    """Checks that the export gives what the session does."""
    session = wb.TrainingSession(wb.load(proto), optimizer=wb.SGD(lr=0.5))
    session.step(FEEDS)
    session.export(tmp_path / "out.onnx")
    assert_close(run_onnxruntime(tmp_path / "out.onnx", {"x": X}), session.predict(X))
    assert list(wb.load(tmp_path / "out.onnx").parameters) == list(session.parameters)
    return session


@pytest.mark.parametrize(("ir_version", "opset"), [(3, 8), (10, 21)])
def test_weights_in_constant_nodes_train_and_are_written_back(tmp_path, ir_version, opset):
    nodes = [
        constant("w", W),
        constant("b", B),
        constant("half", 0.5),
        node("MatMul", ["x", "w"], ["p"]),
        node("Add", ["p", "b"], ["q"]),
        node("Mul", ["q", "half"], ["y"]),
    ]
    proto = make_proto(nodes, {"x": X}, ["y"], ir_version=ir_version, opset=opset)
    session = train_and_export(proto, tmp_path)
    assert list(session.parameters) == ["w", "b"]
    assert (session.parameters["b"].value != B).all()
    exported = onnx.load(tmp_path / "out.onnx")
    assert (exported.ir_version, exported.opset_import[0].version) == (ir_version, opset)


def test_the_single_bias_of_a_single_output_is_a_parameter():
    nodes = [node("MatMul", ["x", "w"], ["p"]), node("Add", ["b", "p"], ["y"])]
    proto = make_proto(nodes, {"x": X}, ["y"], {"w": W[:, :1], "b": B[:1]})
    assert list(wb.load(proto).parameters) == ["w", "b"]


def test_an_initializer_that_is_also_an_input_is_optional_and_trains(tmp_path):
    proto = make_proto([node("MatMul", ["x", "w"], ["y"])], {"x": X}, ["y"], {"w": W})
    proto.graph.input.append(declare("w", W))
    model = wb.load(proto)
    assert list(model.inputs) == ["x"]
    assert_close(model.run({"x": X, "w": 2 * W})["y"], 2 * X @ W)
    assert_close(model.run(X)["y"], X @ W)
    assert (train_and_export(proto, tmp_path).parameters["w"].value != W).any()


def test_an_initializer_used_twice_gets_the_sum_of_both_gradients():
    nodes = [node("MatMul", ["x", "w"], ["h"]), node("MatMul", ["h", "w"], ["y"])]
    model = wb.load(make_proto(nodes, {"x": X}, ["y"], {"w": W}))
    seed = floats(4, 3, seed=9)
    assert_close(model.gradients(X, seed)["w"], (X @ W).T @ seed + X.T @ seed @ W.T)


def test_equal_tensors_merged_behind_identity_train_apart(tmp_path):
    nodes = [
        node("Identity", ["b1"], ["b2"]),
        node("Gemm", ["x", "w", "b1"], ["h"]),
        node("Gemm", ["h", "w", "b2"], ["y"]),
    ]
    proto = make_proto(nodes, {"x": X}, ["y"], {"w": W, "b1": np.zeros(3, "f")})
    parameters = train_and_export(proto, tmp_path).parameters
    assert (parameters["b1"].value != parameters["b2"].value).all()


def test_running_statistics_are_in_the_buffer_but_do_not_train(tmp_path):
    tensors = {"scale": B, "bias": B, "mean": B, "variance": B * B + 1}
    nodes = [node("BatchNormalization", ["x", *tensors], ["y"])]
    session = train_and_export(make_proto(nodes, {"x": X}, ["y"], tensors), tmp_path)
    assert [p.trainable for p in session.parameters.values()] == [True, True, False, False]
    np.testing.assert_array_equal(session.get_contiguous_parameters()[6:9], B)
