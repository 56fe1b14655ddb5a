"""What ONNX Runtime's quantiser writes in its QOperator format, where the standard has nothing.

An operand is three inputs: its levels, their scale and their zero point.
"""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from workbench.arrays import FLOAT32
from workbench.operators.activations import leaky_relu, on_rows
from workbench.operators.operands import present
from workbench.operators.ort.registration import ort_operator
from workbench.operators.pooling import average_pool, global_average_pool
from workbench.operators.quantization import (
    by_column,
    centred_product,
    dequantize_linear,
    quantize_linear,
)
from workbench.primitives import elementwise as ew
from workbench.primitives.movement import broadcast_to, concatenate, move_axis, reshape
from workbench.primitives.softmax import softmax
from workbench.primitives.tensor import ShapeError, Tensor

_SOFTMAX_ON_ONE_AXIS = 13  # the opset before which all axes from `axis` on count as one


def _real(operands: Sequence[Tensor]) -> list[Tensor]:
    return [dequantize_linear(*operands[start : start + 3]) for start in range(0, len(operands), 3)]


def _rounded(like: Tensor, y: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    return quantize_linear(y, scale, zero, output_dtype=ir.DataType.from_numpy(like.dtype))


def _register(name: str, function: Callable[..., Tensor], operands: int = 1) -> None:
    """For an operator whose operands are followed by its result's scale and zero point."""

    @ort_operator(name)
    def compute(*inputs: Tensor, **attributes: Any) -> Tensor:
        y = function(*_real(inputs[: 3 * operands]), **attributes)
        return _rounded(inputs[0], y, *inputs[3 * operands :])


def _in_either_layout(pool: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def compute(x: Tensor, *, channels_last: int = 0, **attributes: Any) -> Tensor:
        channels = -1 if channels_last else 1
        return move_axis(pool(move_axis(x, channels, 1), **attributes), 1, channels)

    return compute


def _softmax(x: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
    if opset < _SOFTMAX_ON_ONE_AXIS:
        return on_rows(softmax, x, 1 if axis is None else axis)
    return softmax(x, -1 if axis is None else axis)


_register("QLinearAdd", ew.add, operands=2)
_register("QLinearMul", ew.multiply, operands=2)
_register("QLinearLeakyRelu", leaky_relu)
_register("QLinearSigmoid", ew.sigmoid)
_register("QLinearSoftmax", _softmax)
_register("QLinearAveragePool", _in_either_layout(average_pool))
_register("QLinearGlobalAveragePool", _in_either_layout(global_average_pool))


@ort_operator("QLinearConcat")
def qlinear_concat(y_scale: Tensor, y_zero: Tensor, *parts: Tensor, axis: int) -> Tensor:
    return _rounded(parts[0], concatenate(_real(parts), axis), y_scale, y_zero)


@ort_operator("QLinearWhere")
def qlinear_where(condition: Tensor, *inputs: Tensor) -> Tensor:
    return _rounded(inputs[0], ew.where(condition, *_real(inputs[:6])), *inputs[6:])


@ort_operator("QGemm")
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """`c` counts in the product's own unit. Without `y_scale`, the result is float32."""
    if a.ndim != 2 or b.ndim != 2:
        raise ShapeError(f"the operands must be matrices, but have shapes {a.shape} and {b.shape}")
    left, right = a.T if transA else a, b.T if transB else b
    total = centred_product(left, right, a_zero, b_zero)
    if (c := present(c)) is not None:
        total += broadcast_to(ew.cast(c, FLOAT32), total.shape)
    y = total * (alpha * reshape(a_scale, ()) * by_column(b_scale, right))
    return y if y_scale is None else _rounded(a, y, y_scale, y_zero)
