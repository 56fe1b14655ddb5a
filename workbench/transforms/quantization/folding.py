"""Folds into a layer's weights what a quantiser would otherwise leave around them in float."""

import numpy as np
import onnx_ir as ir

from workbench.arrays import Array
from workbench.graph.building import Builder, discard, register
from workbench.graph.edits import overwrite
from workbench.graph.io.tensors import stored


def fold_rearrangements(model: ir.Model) -> None:
    """A weight's Transpose or Identity becomes an initializer, in place."""
    for node in list(model.graph):
        if node.op_type not in ("Identity", "Transpose") or node.outputs[0].is_graph_output():
            continue
        if (array := _floats(node.inputs[0])) is None:
            continue
        if node.op_type == "Transpose":
            array = array.transpose(node.attributes.get_ints("perm"))
        result = node.outputs[0]
        name, result.name = result.name or "", None
        result.replace_all_uses_with(register(model, name, stored(array, name)))
        discard([result])


def fold_batch_norms(model: ir.Model, kept: list[str]) -> None:
    """Each into the convolution before it, in place. They must use their running statistics."""
    builder = Builder(model)
    for norm in [x for x in model.graph if x.op_type == "BatchNormalization"]:
        x, *others = norm.inputs
        layer = x.producer() if x else None
        if x is None or layer is None or layer.op_type != "Conv" or norm.name in kept:
            continue
        weight, bias = [*layer.inputs, None][1:3]
        kernel, before = _floats(weight), _floats(bias) if bias else np.zeros(1)
        statistics = [array for array in map(_floats, others) if array is not None]
        if weight is None or kernel is None or before is None or not _is_private(x, weight):
            continue
        if [array.shape for array in statistics] != [kernel.shape[:1]] * 4:
            continue
        scale, shift, mean, variance = (array.astype(np.float64) for array in statistics)
        factor = scale / np.sqrt(variance + norm.attributes.get_float("epsilon", 1e-5))
        overwrite(weight, (kernel.T * factor).T)
        after = (before - mean) * factor + shift
        if bias and _is_private(bias):
            overwrite(bias, after)
        else:
            name = f"{(weight.name or '').removesuffix('.weight')}.bias"
            layer.resize_inputs(3)
            layer.replace_input_with(2, builder.initializer(name, after.astype(np.float32)))
        result = norm.outputs[0]
        x.type, x.shape = result.type, result.shape
        result.replace_all_uses_with(x, replace_graph_outputs=True)
        discard([result, bias])
        x.name = result.name


def _floats(value: ir.Value | None) -> Array | None:
    tensor = value.const_value if value and value.is_initializer() else None
    return tensor.numpy() if tensor is not None and tensor.dtype == ir.DataType.FLOAT else None


def _is_private(*values: ir.Value) -> bool:
    return all(len(value.uses()) == 1 and not value.is_graph_output() for value in values)
