"""Models of one ai.onnx.ml node, and their comparison with onnxruntime."""

import numpy as np
from onnx import TensorProto, helper

import workbench as wb
from tests.support import assert_close, declare, node, run_onnxruntime


def texts(*values):
    return np.array(values, object)


def ml_proto(operator, inputs, outputs=(np.float32,), *, version=3, **attributes):
    """An input is an example or a `TypeProto`, and an output a dtype or a `TypeProto`."""
    ins = [
        declare(f"x{i}", x, free=1) if hasattr(x, "shape") else helper.make_value_info(f"x{i}", x)
        for i, x in enumerate(inputs)
    ]
    outs = [helper.make_value_info(f"y{i}", _as_type(y)) for i, y in enumerate(outputs)]
    names = ([value.name for value in side] for side in (ins, outs))
    only = node(operator, *names, domain="ai.onnx.ml", **attributes)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", version)]
    graph = helper.make_graph([only], "test", ins, outs)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def _as_type(declared):
    if not isinstance(declared, type):
        return declared
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(declared)), None)


def map_type(key, value=TensorProto.FLOAT):
    return helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, []))


def run(operator, x, outputs=(np.float32,), **attributes):
    """Our outputs, in order."""
    return list(wb.load(ml_proto(operator, [x], outputs, **attributes)).run(x).values())


def assert_matches_onnxruntime(operator, *inputs, outputs=(np.float32,), **attributes):
    proto = ml_proto(operator, inputs, outputs, **attributes)
    feeds = {f"x{index}": x for index, x in enumerate(inputs)}
    expected = run_onnxruntime(proto, feeds)
    for engine in ("auto", "reference"):
        assert_close(wb.load(proto, engine=engine).run(feeds), expected)
