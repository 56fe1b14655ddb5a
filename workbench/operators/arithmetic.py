"""Elementwise arithmetic, comparison, logic and conversion."""

from functools import reduce

import onnx_ir as ir

from workbench.arrays import is_float
from workbench.operators.registry import operator
from workbench.primitives import elementwise as ew
from workbench.primitives.tensor import Tensor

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
operator("Erf", since=9)(lambda x: ew.erf(x))

operator("Sum", since=6)(lambda first, *rest: reduce(ew.add, rest, first))
operator("Max", since=6)(lambda first, *rest: reduce(ew.maximum, rest, first))
operator("Min", since=6)(lambda first, *rest: reduce(ew.minimum, rest, first))
operator("Mean", since=6)(lambda first, *rest: reduce(ew.add, rest, first) / (1 + len(rest)))

operator("Equal", since=7)(lambda a, b: ew.equal(a, b))
operator("Less", since=7)(lambda a, b: a < b)
operator("Greater", since=7)(lambda a, b: a > b)
operator("LessOrEqual", since=12)(lambda a, b: a <= b)
operator("GreaterOrEqual", since=12)(lambda a, b: a >= b)
operator("And", since=7)(lambda a, b: ew.logical_and(a, b))
operator("Or", since=7)(lambda a, b: ew.logical_or(a, b))
operator("Not", since=1)(lambda x: ew.logical_not(x))
operator("Where", since=9)(lambda condition, a, b: ew.where(condition, a, b))


@operator("Pow", since=7)
def pow_(base: Tensor, exponent: Tensor) -> Tensor:
    if is_float(base.dtype):
        return ew.power(base, ew.cast(exponent, base.dtype))
    if is_float(exponent.dtype):
        return ew.cast(ew.power(ew.cast(base, "float64"), ew.cast(exponent, "float64")), base.dtype)
    return ew.power(base, ew.cast(exponent, base.dtype))


@operator("Clip", since=6)
def clip_6(x: Tensor, *, min: float | None = None, max: float | None = None) -> Tensor:
    return ew.clip(x, min, max)


@operator("Clip", since=11)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    low, high = (bound if bound is not None and bound.size else None for bound in (low, high))
    return ew.clip(x, low, high)


@operator("Cast", since=6)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    dtype = ir.DataType(to)
    if (
        dtype == ir.DataType.STRING
        or x.dtype.hasobject
        or (dtype.is_floating_point() and dtype.bitwidth < 16)
    ):
        raise NotImplementedError(f"casting from {x.dtype} to {dtype.name.lower()}")
    return ew.cast(x, dtype.numpy())


@operator("CastLike", since=15)
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, to=ir.DataType.from_numpy(like.dtype), saturate=saturate, round_mode=round_mode)
