"""Exact products and convolutions of 8-bit integers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod

import numpy as np
import numpy.typing as npt

from workbench.arrays import FLOAT32, INT32, Array, DType, Shape
from workbench.primitives import elementwise as ew
from workbench.primitives.convolution import Convolve
from workbench.primitives.linear import Matmul
from workbench.primitives.movement import full, reshape, slice_along
from workbench.primitives.quantization.packed import Dequantize
from workbench.primitives.quantization.rounding import levels_of, store
from workbench.primitives.tensor import Gradients, Primitive, ShapeError, Tensor

BYTES = np.dtype(np.uint8), np.dtype(np.int8)

# Products of two differences of bytes, summed this often, stay exact in float32.
_EXACT_IN_FLOAT32 = 2**24 // 255**2

_times = ew.Ufunc(
    "multiply", np.multiply, lambda g, y, a, b: (g * ew.cast(b, FLOAT32), None), carries_levels=True
)


def middle_of(dtype: DType) -> int:
    """What to take from a byte to make it a signed one."""
    return 128 if dtype.kind == "u" else 0


@dataclass(frozen=True)
class IntegerProduct(Primitive):
    """(a, a_zero, b) to the product of a - a_zero and b - `middle_of` its type, as int32.

    That is what processors multiply. The zero point is a scalar of the type of `a`.
    """

    product: Matmul | Convolve

    carries_levels = True

    @property
    def name(self) -> str:
        return f"integer_{self.product.name}"

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        a, _, b = inputs
        return self.product.infer(a, Tensor(b.shape, a.dtype))[0], INT32

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        a, zero, b = (x.astype(np.float64) for x in inputs)
        sums = self.product.evaluate(a - zero, b - middle_of(inputs[2].dtype))
        return np.asarray(sums).astype(np.int64).astype(INT32)

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        a, zero, b = inputs
        one, middle = (full([1] * b.ndim, n, FLOAT32) for n in (1, middle_of(b.dtype)))
        signed = Dequantize(0, b.shape[0])(b, one, middle)
        of_a, of_b = self.product.gradients(grad, output, levels_of(a) - levels_of(zero), signed)
        return of_a, None, of_b


def integer_product(
    product: Matmul | Convolve, a: Tensor, a_zero: Tensor, b: Tensor, b_zero: Tensor
) -> Tensor:
    """That of a - a_zero and b - b_zero, as int32.

    `b_zero` is float32, with one entry for each column or filter or just one, and broadcasts to
    the result.
    """
    if a.dtype not in BYTES or b.dtype not in BYTES:
        raise ShapeError(f"the operands must be 8-bit integers, but are {a.dtype} and {b.dtype}")
    a_zero = reshape(ew.cast(a_zero, a.dtype), ())
    if (
        isinstance(product, Convolve)
        and product.groups > 1
        and prod(b.shape[1:]) <= _EXACT_IN_FLOAT32
    ):
        # A depthwise convolution has no channels to multiply at once, and is faster in floats.
        centred = levels_of(b) - reshape(b_zero, (-1, *[1] * (b.ndim - 1)))
        return store(replace(product, exact=True)(levels_of(a) - levels_of(a_zero), centred), INT32)
    multiply = IntegerProduct(product)
    result, rest = multiply(a, a_zero, b), middle_of(b.dtype) - b_zero
    if rest.is_constant and not rest.numpy().any():
        return result
    return result + _times(_sums_of_a(multiply, a, a_zero, b), ew.cast(rest, INT32))


def _sums_of_a(multiply: IntegerProduct, a: Tensor, a_zero: Tensor, b: Tensor) -> Tensor:
    """Over all that each result reads of it. Without groups, all columns read the same."""
    if isinstance(multiply.product, Matmul):
        shape: Shape = b.shape[-2], 1
    else:
        shape = (b if multiply.product.groups > 1 else slice_along(b, 0, range(1))).shape
    return multiply(a, a_zero, full(shape, 1, np.dtype(np.int8)))


def on_integers(product: Matmul | Convolve, x: Tensor, w: Tensor) -> Tensor | None:
    """The product of two dequantised operands, if it can be taken of their integers."""
    primitive, stored = w.origin or (None, ())
    if not isinstance(primitive, Dequantize) or primitive.bits or primitive.table:
        return None
    (codes, scale, zero), axis = stored, 0 if isinstance(product, Convolve) else 1
    by_output = all(n == 1 for y in (scale, zero) for i, n in enumerate(y.shape) if i != axis)
    blocked = primitive.block > 1 and scale.size > 1 and primitive.axis == axis
    if codes.dtype not in BYTES or blocked or not by_output or not _is_byte(zero, codes.dtype):
        return None
    if (activations := _dequantized(x)) is None:
        return None
    levels, x_scale, x_zero = activations
    shape = (-1, *[1] * (w.ndim - 2))
    sums = integer_product(product, levels, x_zero, codes, reshape(zero, shape))
    return ew.cast(sums, FLOAT32) * (reshape(x_scale, ()) * reshape(scale, shape))


def _dequantized(x: Tensor) -> tuple[Tensor, Tensor, Tensor] | None:
    """The bytes, the one scale and the one zero point that `x` was made of."""
    if not x.origin or x.origin.primitive is not ew.multiply:
        return None
    centred, scale = x.origin.inputs
    if not centred.origin or centred.origin.primitive is not ew.subtract:
        return None
    floats, zero = centred.origin.inputs
    primitive, inputs = floats.origin or (None, ())
    if not isinstance(primitive, ew.Cast) or inputs[0].dtype not in BYTES:
        return None
    fits = (
        scale.size == zero.size == 1 and floats.ndim == x.ndim and _is_byte(zero, inputs[0].dtype)
    )
    return (inputs[0], scale, zero) if fits else None


def _is_byte(zero: Tensor, dtype: DType) -> bool:
    return zero.is_constant and np.array_equal(zero.numpy(), ew.cast(zero, dtype).numpy())
