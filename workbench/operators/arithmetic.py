"""Elementwise arithmetic, comparison and logic."""

from functools import reduce
from math import inf, nan

import numpy as np

from workbench.arrays import is_float
from workbench.operators.operands import present
from workbench.operators.registry import operator
from workbench.primitives import elementwise as ew
from workbench.primitives.tensor import Tensor

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)

operator("Add", since=7)(lambda a, b: a + b)
operator("Sub", since=7)(lambda a, b: a - b)
operator("Mul", since=7)(lambda a, b: a * b)
operator("Div", since=7)(lambda a, b: a / b)
operator("Neg", since=6)(lambda x: -x)
operator("Reciprocal", since=6)(lambda x: 1 / x)
operator("Abs", since=6)(lambda x: ew.absolute(x))
operator("Sign", since=9)(lambda x: ew.sign(x))
operator("Sqrt", since=6)(lambda x: ew.sqrt(x))
operator("Exp", since=6)(lambda x: ew.exp(x))
operator("Log", since=6)(lambda x: ew.log(x))
operator("Expm1", since=29)(lambda x: ew.expm1(x))
operator("Log1p", since=29)(lambda x: ew.log1p(x))
operator("Floor", since=6)(lambda x: ew.floor(x))
operator("Ceil", since=6)(lambda x: ew.ceil(x))
operator("Round", since=11)(lambda x: ew.round_even(x))

operator("Sin", since=7)(lambda x: ew.sin(x))
operator("Cos", since=7)(lambda x: ew.cos(x))
operator("Tan", since=7)(lambda x: ew.tan(x))
operator("Asin", since=7)(lambda x: ew.asin(x))
operator("Acos", since=7)(lambda x: ew.acos(x))
operator("Atan", since=7)(lambda x: ew.atan(x))
operator("Sinh", since=9)(lambda x: ew.sinh(x))
operator("Cosh", since=9)(lambda x: ew.cosh(x))
operator("Asinh", since=9)(lambda x: ew.asinh(x))
operator("Acosh", since=9)(lambda x: ew.acosh(x))
operator("Atanh", since=9)(lambda x: ew.atanh(x))

operator("Sum", since=6)(lambda first, *rest: reduce(ew.add, rest, first))
operator("Max", since=6)(lambda first, *rest: reduce(ew.maximum, rest, first))
operator("Min", since=6)(lambda first, *rest: reduce(ew.minimum, rest, first))

operator("Equal", since=7)(lambda a, b: ew.equal(a, b))
operator("Less", since=7)(lambda a, b: a < b)
operator("Greater", since=7)(lambda a, b: a > b)
operator("LessOrEqual", since=12)(lambda a, b: a <= b)
operator("GreaterOrEqual", since=12)(lambda a, b: a >= b)
operator("And", since=7)(lambda a, b: ew.logical_and(a, b))
operator("Or", since=7)(lambda a, b: ew.logical_or(a, b))
operator("Xor", since=7)(lambda a, b: ew.logical_not(ew.equal(a, b)))
operator("IsNaN", since=9)(lambda x: ew.logical_not(ew.equal(x, x)))
operator("Not", since=1)(lambda x: ew.logical_not(x))
operator("Where", since=9)(lambda condition, a, b: ew.where(condition, a, b))

operator("BitwiseAnd", since=18)(lambda a, b: ew.bitwise_and(a, b))
operator("BitwiseOr", since=18)(lambda a, b: ew.bitwise_or(a, b))
operator("BitwiseXor", since=18)(lambda a, b: ew.bitwise_xor(a, b))
operator("BitwiseNot", since=18)(lambda x: ew.bitwise_not(x))


@operator("BitShift", since=11)
def bit_shift(x: Tensor, places: Tensor, *, direction: str) -> Tensor:
    return {"LEFT": ew.shift_left, "RIGHT": ew.shift_right}[direction](x, places)


@operator("Mean", since=6)
def mean(first: Tensor, *rest: Tensor) -> Tensor:
    total = reduce(ew.add, map(ew.widen, rest), ew.widen(first))
    return ew.cast(total / (1 + len(rest)), first.dtype)


@operator("Mod", since=10)
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return ew.truncated_remainder(a, b) if fmod else ew.floored_remainder(a, b)


@operator("IsInf", since=10)
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    # Nothing equals NaN, so a side that is switched off finds nothing.
    low, high = -inf if detect_negative else nan, inf if detect_positive else nan
    wide = ew.widen(x)
    return ew.logical_or(ew.equal(wide, low), ew.equal(wide, high))


@operator("Pow", since=7)
def pow_(base: Tensor, exponent: Tensor) -> Tensor:
    needs_fractions = is_float(exponent.dtype) and not is_float(base.dtype)
    wide = ew.cast(base, "float64") if needs_fractions else ew.widen(base)
    return ew.cast(ew.power(wide, ew.cast(exponent, wide.dtype)), base.dtype)


@operator("Clip", since=6)
def clip_6(
    x: Tensor, *, min: float | None = -_LARGEST_FLOAT32, max: float | None = _LARGEST_FLOAT32
) -> Tensor:
    return ew.clip(x, min, max)


@operator("Clip", since=11)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return ew.clip(x, present(low), present(high))


@operator("Erf", since=9)
def erf(x: Tensor) -> Tensor:
    """GELU, as exporters spell it, divides by √2 first. erf's own error hides that rounding."""
    if x.origin and x.origin.primitive is ew.divide:
        x = ew.quick_quotient(*x.origin.inputs)
    return ew.erf(x)
