"""Primitives that work element by element, broadcasting their operands."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt

from workbench.arrays import BOOL, FLOAT32, Array, DType, Shape, is_float, is_narrow_float, widened
from workbench.primitives.tensor import (
    Gradients,
    Operand,
    Primitive,
    ShapeError,
    Tensor,
    common_dtype,
    constant,
)
from workbench.sizes.arithmetic import guarded


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size is result[axis] or size == 1:
                continue
            if size < 0 or (result[axis] != 1 and size != result[axis]):
                raise ShapeError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
            result[axis] = size if result[axis] == 1 else result[axis]
    return tuple(result)


def _tensors(*operands: Operand) -> list[Tensor]:
    """Python numbers take the type of the tensor beside them."""
    if any(x is None or isinstance(x, list | dict) for x in operands):
        raise TypeError("an operand is absent, or is no tensor")
    dtype = next((x.dtype for x in operands if isinstance(x, Tensor)), np.dtype(np.float32))
    return [x if isinstance(x, Tensor) else constant(x, dtype) for x in operands]


class Elementwise(Primitive):
    """What the engine fuses into loops."""


@dataclass(frozen=True)
class Ufunc(Elementwise):
    """A function of operands of one type. Its rule maps (grad, result, *operands) to gradients."""

    label: str
    function: Callable[..., npt.ArrayLike] = field(repr=False)
    rule: Callable[..., Gradients] | None = field(default=None, repr=False)
    result_dtype: DType | None = None
    carries_levels: bool = field(default=False, repr=False)  # type: ignore[misc]

    @property
    def name(self) -> str:
        return self.label

    def __call__(self, *inputs: Operand) -> Tensor:
        return super().__call__(*_tensors(*inputs))

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        dtype = common_dtype(*inputs)
        shape = broadcast_shapes(*(x.shape for x in inputs))
        return shape, dtype if self.result_dtype is None else self.result_dtype

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        if is_narrow_float(dtype := inputs[0].dtype):  # rounded only once
            result = np.asarray(self.function(*map(widened, inputs)))
            return result.astype(dtype if self.result_dtype is None else self.result_dtype)
        return self.function(*inputs)

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return self.rule(grad, output, *inputs) if self.rule else [None] * len(inputs)


@dataclass(frozen=True)
class Where(Elementwise):
    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        condition, if_true, if_false = inputs
        if condition.dtype != BOOL:
            raise ShapeError(f"a condition must be bool, but is {condition.dtype}")
        return broadcast_shapes(*(x.shape for x in inputs)), common_dtype(if_true, if_false)

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        condition, if_true, if_false = inputs
        return np.where(condition, if_true, if_false)

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return None, where(inputs[0], grad, 0), where(inputs[0], 0, grad)


def where(condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
    """`if_true` where the condition holds, and `if_false` elsewhere."""
    return Where()(condition, *_tensors(if_true, if_false))


@dataclass(frozen=True)
class Cast(Elementwise):
    dtype: DType

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return inputs[0].shape, self.dtype

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        return inputs[0].astype(self.dtype)

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return [cast(grad, gradient_type(inputs[0].dtype))]


def gradient_type(dtype: DType) -> DType:
    """Quantised levels have gradients in float32."""
    return dtype if is_float(dtype) and dtype.itemsize > 1 else FLOAT32


def cast(x: Tensor, dtype: npt.DTypeLike) -> Tensor:
    """`x` converted to another type."""
    return x if x.dtype == dtype else Cast(np.dtype(dtype))(x)


def widen(x: Tensor) -> Tensor:
    """Floats narrower than float32 as float32, so that a formula is rounded only at its end."""
    return cast(x, np.float32) if is_narrow_float(x.dtype) else x


def widen_to_float(x: Tensor) -> Tensor:
    """As `widen`, and integers as float64, for a formula that needs fractions."""
    return widen(x) if is_float(x.dtype) else cast(x, np.float64)


def _divide(a: Array, b: Array) -> npt.ArrayLike:
    # Integers round towards zero, as in C, where NumPy would round down.
    return np.divide(a, b) if is_float(a.dtype) else (a - np.fmod(a, b)) // b


def _power(base: Array, exponent: Array) -> npt.ArrayLike:
    if base.dtype.kind != "i":
        return np.asarray(np.power(base, exponent))
    # NumPy refuses negative powers of integers. All round to 0, but for those of 1 and -1.
    inverse = np.where(np.abs(base) == 1, np.power(base, exponent & 1), 0)
    return np.where(exponent < 0, inverse, np.power(base, np.maximum(exponent, 0)))


def _remainder_rule(grad: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Gradients:
    return grad, -grad * round_even((a - y) / b)


def quick_quotient(a: Tensor, b: Tensor) -> Tensor:
    """a / b to within a rounding. Dividing is slow, so an ordinary constant is inverted once."""
    invertible = b.is_folded and b.size == 1 and b.dtype == FLOAT32
    return a * (1 / b) if invertible and guarded(_is_ordinary, b.late or b.value) else a / b


def _is_ordinary(number: Array) -> bool:
    return bool(1e-30 < abs(number.item()) < 1e30)


def _erf(x: Array) -> npt.ArrayLike:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x.astype(np.float64)), np.float64)


def _larger_takes(grad: Tensor, a: Tensor, b: Tensor) -> Gradients:
    """The gradient goes to the larger operand, and is shared at a tie."""
    share = where(equal(a, b), 0.5 * grad, grad)
    return where(a < b, 0, share), where(b < a, 0, share)


def _power_rule(grad: Tensor, y: Tensor, base: Tensor, exponent: Tensor) -> Gradients:
    # The masks keep 0 * inf from turning a true gradient of zero into NaN.
    by_base = where(equal(exponent, 0), 0, exponent * power(base, exponent - 1))
    return grad * by_base, grad * where(equal(base, 0), 0, y * log(base))


add = Ufunc("add", np.add, lambda g, y, a, b: (g, g), carries_levels=True)
subtract = Ufunc("subtract", np.subtract, lambda g, y, a, b: (g, -g), carries_levels=True)
multiply = Ufunc("multiply", np.multiply, lambda g, y, a, b: (g * b, g * a))
divide = Ufunc("divide", _divide, lambda g, y, a, b: (quick_quotient(g, b), -g * y / b))
maximum = Ufunc("maximum", np.maximum, lambda g, y, a, b: _larger_takes(g, a, b))
minimum = Ufunc("minimum", np.minimum, lambda g, y, a, b: _larger_takes(g, -a, -b))
general_power = Ufunc("power", _power, _power_rule)
truncated_remainder = Ufunc("truncated_remainder", np.fmod, _remainder_rule)
floored_remainder = Ufunc("floored_remainder", np.mod, _remainder_rule)

stop_gradient = Ufunc("copy", np.asarray)
early = Ufunc("early", np.asarray, lambda g, y, x: [g])
"""The identity. It asks to be computed by the first loop that has its operands at hand."""
floor = Ufunc("floor", np.floor)
ceil = Ufunc("ceil", np.ceil)
round_even = Ufunc("round", np.rint)

negative = Ufunc("negative", np.negative, lambda g, y, x: [-g])
sign = Ufunc("sign", np.sign)
absolute = Ufunc("absolute", np.abs, lambda g, y, x: [g * sign(x)])
sqrt = Ufunc("sqrt", np.sqrt, lambda g, y, x: [0.5 * g / y])
exp = Ufunc("exp", np.exp, lambda g, y, x: [g * y])
expm1 = Ufunc("expm1", np.expm1, lambda g, y, x: [g * exp(x)])
log = Ufunc("log", np.log, lambda g, y, x: [g / x])
log1p = Ufunc("log1p", np.log1p, lambda g, y, x: [g / (1 + x)])
tanh = Ufunc("tanh", np.tanh, lambda g, y, x: [g * (1 - y * y)])
erf = Ufunc("erf", _erf, lambda g, y, x: [g * (2 / math.sqrt(math.pi)) * exp(-x * x)])
sigmoid = Ufunc("sigmoid", lambda x: 1 / (1 + np.exp(-x)), lambda g, y, x: [g * y * (1 - y)])
softplus = Ufunc("softplus", lambda x: np.logaddexp(x, 0), lambda g, y, x: [g * sigmoid(x)])
# The rule reads the result, so the operand need not be kept for the backward pass.
relu = Ufunc("relu", lambda x: np.maximum(x, 0), lambda g, y, x: [where(y > 0, g, 0)])

sin: Ufunc = Ufunc("sin", np.sin, lambda g, y, x: [g * cos(x)])
cos: Ufunc = Ufunc("cos", np.cos, lambda g, y, x: [-g * sin(x)])
tan = Ufunc("tan", np.tan, lambda g, y, x: [g * (1 + y * y)])
sinh: Ufunc = Ufunc("sinh", np.sinh, lambda g, y, x: [g * cosh(x)])
cosh: Ufunc = Ufunc("cosh", np.cosh, lambda g, y, x: [g * sinh(x)])
asin = Ufunc("asin", np.arcsin, lambda g, y, x: [g / sqrt((1 - x) * (1 + x))])
acos = Ufunc("acos", np.arccos, lambda g, y, x: [-g / sqrt((1 - x) * (1 + x))])
atan = Ufunc("atan", np.arctan, lambda g, y, x: [g / (1 + x * x)])
asinh = Ufunc("asinh", np.arcsinh, lambda g, y, x: [g / sqrt(1 + x * x)])
acosh = Ufunc("acosh", np.arccosh, lambda g, y, x: [g / sqrt((x - 1) * (x + 1))])
atanh = Ufunc("atanh", np.arctanh, lambda g, y, x: [g / ((1 - x) * (1 + x))])

bitwise_and = Ufunc("bitwise_and", np.bitwise_and)
bitwise_or = Ufunc("bitwise_or", np.bitwise_or)
bitwise_xor = Ufunc("bitwise_xor", np.bitwise_xor)
bitwise_not = Ufunc("bitwise_not", np.invert)
shift_left = Ufunc("shift_left", np.left_shift)
shift_right = Ufunc("shift_right", np.right_shift)

equal = Ufunc("equal", np.equal, result_dtype=BOOL)
less = Ufunc("less", np.less, result_dtype=BOOL)
less_equal = Ufunc("less_equal", np.less_equal, result_dtype=BOOL)
logical_and = Ufunc("logical_and", np.logical_and, result_dtype=BOOL)
logical_or = Ufunc("logical_or", np.logical_or, result_dtype=BOOL)
logical_not = Ufunc("logical_not", np.logical_not, result_dtype=BOOL)


def power(base: Tensor, exponent: Tensor) -> Tensor:
    """`base` to the `exponent`. Squares and cubes, the usual cases, become products."""
    if exponent.is_constant and exponent.size == 1 and exponent.ndim <= base.ndim:
        match exponent.numpy().item():
            case 2:
                return base * base
            case 3:
                return base * base * base
    return general_power(base, exponent)


def clip(x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    """`x` limited to [low, high]. NaN stays NaN, and a value on a bound keeps its gradient."""
    if low is not None:
        x = where(x < low, low, x)
    return x if high is None else where(x > high, high, x)
