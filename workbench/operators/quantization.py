"""Linear quantisation, and matrix products of quantised operands."""

import numpy as np
import onnx_ir as ir

from workbench.arrays import FLOAT32, DType, Shape, is_float
from workbench.operators.operands import present
from workbench.operators.registry import operator
from workbench.primitives import elementwise as ew
from workbench.primitives.conversion import convert
from workbench.primitives.folding import positions
from workbench.primitives.indexing import Gather
from workbench.primitives.linear import Matmul, by_numpy_rules, on_one_batch
from workbench.primitives.movement import full, reshape
from workbench.primitives.quantization.packed import Dequantize
from workbench.primitives.quantization.products import integer_product
from workbench.primitives.quantization.rounding import levels_of, quantize
from workbench.primitives.reductions import Max, Min
from workbench.primitives.tensor import ShapeError, Tensor, constant, normalize_axis

_UINT8 = np.dtype(np.uint8)
_BYTE_RANGE = 255


def _axis_of(x: Tensor, scale: Tensor, axis: int) -> int:
    return 0 if x.ndim == 1 or scale.size == 1 else normalize_axis(axis, x.ndim)


def _aligned(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point, with the axes of `x`."""
    if parameter.size == 1:
        return reshape(parameter, [1] * x.ndim)
    length = x.shape[axis]
    wanted: Shape = (length,)
    if block_size > 0:
        wanted = (*x.shape[:axis], -(-length // block_size), *x.shape[axis + 1 :])
    if parameter.shape != wanted:
        raise ShapeError(
            f"the scale and zero point must have shape {wanted}, not {parameter.shape}"
        )
    if block_size > 0:
        return parameter
    return reshape(parameter, [length if other == axis else 1 for other in range(x.ndim)])


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point, in a shape that broadcasts to that of `x`."""
    aligned = _aligned(parameter, x, axis := _axis_of(x, parameter, axis), block_size)
    if block_size <= 0 or parameter.size == 1:
        return aligned
    return Gather(axis)(aligned, positions(x.shape[axis]) / block_size)


def stored_zero(zero_point: Tensor | None) -> Tensor:
    zero_point = present(zero_point)
    return constant(0, _UINT8) if zero_point is None else zero_point


def zero_of(zero_point: Tensor | None) -> Tensor:
    """As float32."""
    return levels_of(stored_zero(zero_point))


def _arithmetic_type(declared: int, scale: Tensor) -> DType:
    dtype = ir.DataType(declared).numpy() if declared else scale.dtype
    return dtype if is_float(dtype) and dtype.itemsize > 1 else FLOAT32


@operator("QuantizeLinear", since=10)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = _UINT8 if zero_point is None else zero_point.dtype
    if output_dtype:
        dtype = ir.DataType(output_dtype).numpy()
    if zero_point is not None and zero_point.dtype != dtype:
        raise ShapeError(f"the zero point is {zero_point.dtype}, but the output is to be {dtype}")
    if dtype.itemsize > 2 and dtype != np.int32:  # beyond the standard, for a bias in training
        raise NotImplementedError(f"quantising to {dtype}")
    working = _arithmetic_type(precision, scale)
    scaled = ew.widen(ew.cast(x, working) / _spread(convert(scale, working), x, axis, block_size))
    if (zero_point := present(zero_point)) is None:
        return quantize(scaled, 0, dtype, saturate=bool(saturate))
    zero = _spread(convert(zero_point, scaled.dtype), x, axis, block_size)
    return quantize(scaled, zero, dtype, saturate=bool(saturate))


@operator("DequantizeLinear", since=10)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    """In float32 at least, also if `output_dtype` is narrower."""
    dtype = max(_arithmetic_type(output_dtype, scale), FLOAT32, key=lambda x: x.itemsize)
    whole, parameters = reshape(x, x.shape or [1]), (scale, stored_zero(zero_point))
    axis = _axis_of(whole, scale, axis)
    aligned = (_aligned(convert(each, dtype), whole, axis, block_size) for each in parameters)
    return reshape(
        Dequantize(axis, whole.shape[axis], max(block_size, 1))(whole, *aligned), x.shape
    )


@operator("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The range counts as given, so gradients pass straight through the rounding."""
    low = ew.stop_gradient(ew.minimum(Min.of(x), 0))
    high = ew.stop_gradient(ew.maximum(Max.of(x), 0))
    scale = ew.where(ew.equal(low, high), 1, (high - low) / _BYTE_RANGE)
    zero_point = quantize(-low / scale, 0, _UINT8)
    return quantize(x / scale, levels_of(zero_point), _UINT8), scale, zero_point


def _by_row(parameter: Tensor, a: Tensor) -> Tensor:
    """A scale or zero point of the left operand, of which a vector has one for each row."""
    if parameter.size == 1:
        return reshape(parameter, ())
    parameter = reshape(parameter, (-1, 1)) if parameter.ndim == 1 else parameter
    if a.ndim < 2 or parameter.shape[-2:] != (a.shape[-2], 1):
        raise ShapeError(f"{parameter.shape} is not one value for each row of {a.shape}")
    return parameter


def by_column(parameter: Tensor, b: Tensor) -> Tensor:
    if parameter.size == 1:
        return reshape(parameter, ())
    if b.ndim < 2 or parameter.shape[-2:] not in ((b.shape[-1],), (1, b.shape[-1])):
        raise ShapeError(f"{parameter.shape} is not one value for each column of {b.shape}")
    return parameter


@operator("MatMulInteger", since=10)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    row_zeros, column_zeros = _by_row(stored_zero(a_zero), a), by_column(zero_of(b_zero), b)

    def product(a: Tensor, b: Tensor, zero: Tensor) -> Tensor:
        a, b = on_one_batch(a, b)
        return integer_product(Matmul(), a, zero, b, column_zeros)

    def centred(a: Tensor, b: Tensor) -> Tensor:
        if not row_zeros.ndim:
            return product(a, b, row_zeros)
        ones, none = full((1, a.shape[-1]), 1, a.dtype), stored_zero(None)
        return product(a, b, none) - ew.cast(row_zeros, np.int32) * product(ones, b, none)

    return by_numpy_rules(centred, a, b)


def centred_product(a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Tensor:
    """As float32. The operands may also be 8-bit floats."""
    if is_float(a.dtype) or is_float(b.dtype):
        left = levels_of(a) - _by_row(zero_of(a_zero), a)
        return left @ (levels_of(b) - by_column(zero_of(b_zero), b))
    return ew.cast(matmul_integer(a, b, a_zero, b_zero), FLOAT32)


@operator("QLinearMatMul", since=10)
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    product = centred_product(a, b, a_zero, b_zero)
    a_scale, b_scale, y_scale = (ew.cast(x, FLOAT32) for x in (a_scale, b_scale, y_scale))
    factor = _by_row(a_scale, a) * by_column(b_scale, b) / reshape(y_scale, ())
    if b.ndim == 1 and factor.ndim:  # the product has no axis for the one column
        factor = reshape(factor, factor.shape[:-1])
    return quantize(product * factor, reshape(convert(y_zero, FLOAT32), ()), y_zero.dtype)
