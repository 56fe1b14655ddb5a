"""Linear quantisation, and matrix products of quantised operands."""

from functools import reduce

import numpy as np
import onnx_ir as ir

from workbench.arrays import FLOAT32, INT32, DType, Shape, is_float
from workbench.errors import ModelError
from workbench.operators.operands import present
from workbench.operators.registry import operator
from workbench.primitives import elementwise as ew
from workbench.primitives.conversion import convert
from workbench.primitives.indexing import gather
from workbench.primitives.movement import reshape, split
from workbench.primitives.quantization import levels_of, quantize
from workbench.primitives.reductions import Max, Min
from workbench.primitives.tensor import (
    Gradients,
    ShapeError,
    Tensor,
    constant,
    current_node,
    normalize_axis,
)

_UINT8 = np.dtype(np.uint8)
_BYTE_RANGE = 255
_EXACT_IN_FLOAT32 = 2**24


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point, in a shape that broadcasts to that of `x`."""
    if parameter.size == 1:
        return reshape(parameter, ())
    axis = 0 if x.ndim == 1 else normalize_axis(axis, x.ndim)
    length = x.shape[axis]
    wanted: Shape = (length,)
    if block_size > 0:
        wanted = (*x.shape[:axis], -(-length // block_size), *x.shape[axis + 1 :])
    if parameter.shape != wanted:
        raise ShapeError(
            f"the scale and zero point must have shape {wanted}, not {parameter.shape}"
        )
    if block_size > 0:
        return gather(parameter, constant(np.arange(length) // block_size), axis)
    return reshape(parameter, (length,) + (1,) * (x.ndim - axis - 1))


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
    if dtype.itemsize > 2:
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
    dtype = _arithmetic_type(output_dtype, scale)
    if scale.origin and scale.origin.primitive is _dynamic_scale:
        (scale,) = scale.origin.inputs  # in a pair, the gradient passes straight through
    factor = ew.widen(convert(scale, dtype))
    levels = ew.cast(levels_of(x), factor.dtype)
    if (zero_point := present(zero_point)) is not None:
        levels -= _spread(convert(zero_point, factor.dtype), x, axis, block_size)
    return ew.cast(levels * _spread(factor, x, axis, block_size), dtype)


def _refuse_gradient(*_: Tensor) -> Gradients:
    raise ModelError(
        f"Node {current_node.get()!r} quantises for integer arithmetic, so what lies before it "
        "cannot be trained. Train the float model, and quantise it afterwards."
    )


# Integer products pass no gradient, so the scale alone would bring back a meaningless one.
_dynamic_scale = ew.Ufunc("copy", np.asarray, _refuse_gradient)


@operator("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low = ew.stop_gradient(ew.minimum(Min.of(x), 0))
    high = ew.stop_gradient(ew.maximum(Max.of(x), 0))
    scale = ew.where(ew.equal(low, high), 1, (high - low) / _BYTE_RANGE)
    zero_point = quantize(-low / scale, 0, _UINT8)
    return quantize(x / scale, levels_of(zero_point), _UINT8), _dynamic_scale(scale), zero_point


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


def _centred(
    a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Both operands as float32, less their zero points."""
    if a.dtype.itemsize != 1 or b.dtype.itemsize != 1:
        raise ShapeError(f"the operands must have 8 bits, but are {a.dtype} and {b.dtype}")
    left, right = (ew.cast(levels_of(x), FLOAT32) for x in (a, b))
    if (a_zero := present(a_zero)) is not None:
        left -= _by_row(convert(a_zero, FLOAT32), a)
    if (b_zero := present(b_zero)) is not None:
        right -= by_column(convert(b_zero, FLOAT32), b)
    return left, right


def _partial_products(a: Tensor, b: Tensor) -> list[Tensor]:
    """Parts of the product of two centred operands, each over so little depth that it is exact."""
    depth, depth_axis = a.shape[-1], max(b.ndim - 2, 0)
    largest = int(np.abs(b.numpy()).max(initial=1)) if b.is_constant else _BYTE_RANGE
    count = -(-depth // (_EXACT_IN_FLOAT32 // (_BYTE_RANGE * largest)))
    if count <= 1:
        return [a @ b]
    sizes = [(depth + index) // count for index in range(count)]
    return [x @ y for x, y in zip(split(a, sizes, -1), split(b, sizes, depth_axis), strict=True)]


def _exact_sum(parts: list[Tensor]) -> Tensor:
    return reduce(ew.add, (ew.cast(part, INT32) for part in parts))


@operator("MatMulInteger", since=10)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return _exact_sum(_partial_products(*_centred(a, b, a_zero, b_zero)))


def centred_product(a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Tensor:
    """As float32, through which gradients pass."""
    left, right = _centred(a, b, a_zero, b_zero)
    if is_float(a.dtype) or is_float(b.dtype):
        return left @ right
    parts = _partial_products(left, right)
    # The value is that of the exact sum, and the gradient that of the rounded one.
    rounded = reduce(ew.add, parts)
    return ew.cast(_exact_sum(parts), FLOAT32) + (rounded - ew.stop_gradient(rounded))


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
