"""Finds the float factor and the float result of a product whose weight is quantised."""

from typing import NamedTuple

import onnx_ir as ir

from workbench.arrays import FLOAT32, DType
from workbench.graph.nodes import constant_of
from workbench.graph.parameters.quantized import QuantizedWeight, later_scaling

_TAKE_FLOATS = {"DynamicQuantizeMatMul", "MatMulBnb4", "MatMulNBits"}
_TAKE_INTEGERS = {"MatMulInteger", "MatMulIntegerToFloat"}


class FloatProduct(NamedTuple):
    """x·W, for a W of the shape (inputs, outputs)."""

    x: ir.Value
    result: ir.Value
    """It may include a bias."""


def product_at(node: ir.Node) -> FloatProduct | None:
    """If the node multiplies by the codes in its second input, with no DequantizeLinear between."""
    if node.op_type not in _TAKE_FLOATS | _TAKE_INTEGERS or not (
        x := next(iter(node.inputs), None)
    ):
        return None
    if node.op_type in _TAKE_FLOATS:
        return FloatProduct(x, node.outputs[0])
    rounding = x.producer()
    floats = (
        rounding.inputs[0] if rounding and rounding.op_type.endswith("QuantizeLinear") else None
    )
    result = later_scaling(node, x)[1] if node.op_type == "MatMulInteger" else node.outputs[0]
    return FloatProduct(floats, result) if floats and result else None


def float_type(weight: QuantizedWeight) -> DType:
    """That of its scales, in which the product comes out."""
    tensors = (constant_of(x) for x in weight.operands if x)
    floats = (x.dtype.numpy() for x in tensors if x is not None and x.dtype.is_floating_point())
    return next(floats, FLOAT32)
