"""Builds models that the checker accepts, and checks what an edit saves."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import workbench as wb
from tests.support import assert_close, make_proto, node, run_onnxruntime


def constant(name, value, dtype=np.float32):
    return node("Constant", [], [name], value=numpy_helper.from_array(np.asarray(value, dtype)))


def valid_proto(nodes, inputs, initializers=None, *, functions=(), opset=21, free=0):
    """Its output is "y". Old opsets come with the IR version of their time."""
    ir_version = 3 if opset < 9 else 10
    proto = make_proto(
        nodes, inputs, ["y"], initializers, opset=opset, free=free, ir_version=ir_version
    )
    if functions:
        proto.functions.extend(functions)
        proto.opset_import.append(helper.make_opsetid("local", 1))
    if ir_version == 3:
        proto.graph.input.extend(
            helper.make_tensor_value_info(x.name, x.data_type, x.dims)
            for x in proto.graph.initializer
        )
    helper.set_model_props(proto, {"author": "test"})
    shape = list(run_onnxruntime(proto, inputs)["y"].shape)
    sizes = [f"n{axis}" if axis < free else size for axis, size in enumerate(shape)]
    proto.graph.output[0].CopyFrom(
        helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, sizes)
    )
    return proto


def function(name, inputs, nodes):
    """Its output is "out"."""
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs, ["out"], nodes, opsets)


def subgraph(nodes, inputs, outputs, initializers=None):
    """`inputs` and `outputs` map names to types."""
    ins, outs = (
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(t)), None)
            for name, t in side.items()
        ]
        for side in (inputs, outputs)
    )
    tensors = [numpy_helper.from_array(x, name) for name, x in (initializers or {}).items()]
    return helper.make_graph(nodes, "body", ins, outs, tensors)


def load(proto):
    return wb.load(proto, engine="reference")


def saved(model, source, feeds, tmp_path):
    """The file of `model`, which is valid, like its source, and gives the model's outputs."""
    model.save(tmp_path / "edited.onnx")
    proto = onnx.load(tmp_path / "edited.onnx")
    onnx.checker.check_model(proto, full_check=True)
    assert proto.ir_version == source.ir_version
    assert proto.opset_import[0] == source.opset_import[0]
    assert proto.metadata_props == source.metadata_props
    assert_close(run_onnxruntime(proto, feeds), model.run(feeds))
    return proto
