"""What is added to a model of an old opset is valid in that opset."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import workbench as wb
from tests.support import assert_close, floats, ints, node, run_onnxruntime


def old_proto(opset, nodes, inputs, output, tensors, dtype=np.float32):
    """`inputs` maps names to shapes, and `output` is the shape of "y"."""
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    tensors = [numpy_helper.from_array(x, name) for name, x in tensors.items()]
    declared = [helper.make_tensor_value_info(name, kind, shape) for name, shape in inputs.items()]
    declared += [helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in tensors]
    y = helper.make_tensor_value_info("y", kind, output)
    graph = helper.make_graph(nodes, "old", declared, [y], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=3)


def checked(model, path):
    model.save(path)
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


@pytest.mark.parametrize("opset", [1, 5, 6, 7])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("sample", [(4,), (1,), (3, 3, 3), (1, 5, 5)], ids=str)
def test_the_exported_scaling_is_valid_and_right(opset, dtype, sample, tmp_path):
    size = int(np.prod(sample))
    w = (floats(size, 2) / size).astype(dtype)
    nodes = [node("Flatten", ["x"], ["f"]), node("MatMul", ["f", "w"], ["y"])]
    proto = old_proto(opset, nodes, {"x": ["N", *sample]}, ["N", 2], {"w": w}, dtype)
    offsets = np.arange(1, sample[0] + 1, dtype="f").reshape(-1, *[1] * (len(sample) - 1))
    x = (offsets * (3 + floats(6, *sample))).astype(dtype)
    data = wb.data.Dataset(x.astype("f"), np.arange(6) % 2).standardized()
    exported = wb.TrainingSession(wb.load(proto)).to_model(data=data)
    saved = checked(exported, tmp_path / "scaled.onnx")
    expected = (data.x[:].reshape(6, -1) @ w).astype(dtype)
    assert_close(wb.load(saved).run(x)["y"], expected, 1e-5 if dtype == np.float32 else 5e-3)

    # The checker does not hold a file to the old rule: the shape is a run of the first operand's.
    constants = {n.output[0]: n.attribute[0].t for n in saved.graph.node if n.op_type == "Constant"}
    for each in (n for n in saved.graph.node if opset < 7 and n.op_type in ("Sub", "Div")):
        attributes = {a.name: a.i for a in each.attribute}
        shape = list(constants[each.input[1]].dims)
        assert attributes["broadcast"] == 1
        assert not shape or shape == [6, *sample][attributes["axis"] :][: len(shape)]
    if (opset, dtype) == (7, np.float32):
        assert_close(run_onnxruntime(saved, {"x": x})["y"], expected)


@pytest.mark.parametrize("opset", [1, 5, 6])
def test_a_head_over_masked_tokens_is_valid(opset, tmp_path):
    inputs = {"x": ["N", 3, 4], "mask": ["N", 3]}
    proto = old_proto(opset, [node("Tanh", ["x"], ["y"])], inputs, ["N", 3, 4], {})
    model = wb.load(proto).replace_head(2)
    x, mask = floats(2, 3, 4), np.array([[1, 1, 0], [1, 0, 0]], "f")
    means = (np.tanh(x) * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)
    logits = wb.load(checked(model, tmp_path / "head.onnx")).run({"x": x, "mask": mask})["logits"]
    assert_close(logits, means @ model.parameters["head.weight"].value.T)


@pytest.mark.parametrize("opset", [5, 6])
def test_adapters_a_new_head_and_a_free_batch_are_valid(opset, tmp_path):
    nodes = [node("Reshape", ["x", "shape"], ["f"]), node("MatMul", ["f", "w"], ["y"])]
    proto = old_proto(
        opset, nodes, {"x": [2, 2, 2]}, [2, 3], {"shape": ints(2, 4), "w": floats(4, 3)}
    )
    model, x = wb.load(proto), floats(5, 2, 2)
    free = wb.load(checked(model.with_dynamic_batch().with_lora(1, alpha=2), tmp_path / "a.onnx"))
    assert_close(free.run(x)["y"], x.reshape(5, 4) @ floats(4, 3))
    output = checked(model.replace_head(7), tmp_path / "b.onnx").graph.output[0].type.tensor_type
    assert (output.elem_type, output.shape.dim[1].dim_value) == (TensorProto.FLOAT, 7)
