"""The vector code of each elementwise operation."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from llvmlite import ir

from workbench.arrays import BOOL, FLOAT32, DType, is_half
from workbench.backends.cpu.codegen import functions, halves
from workbench.backends.cpu.codegen.values import (
    FLOAT,
    INT32,
    Value,
    apply,
    builder,
    call,
    select,
    type_suffix,
)
from workbench.compiler.expressions import Expression


def _divide(a: Value, b: Value) -> Value:
    if a.is_float:
        return a / b
    # The processor traps on x / 0 and on the least integer / -1. NumPy gives 0, and wraps.
    traps = b.equals(0) | b.equals(-1)
    return select(traps, a * b, a / select(traps, 1, b))


def _truncated_remainder(a: Value, b: Value) -> Value:
    if a.is_float:
        return Value(builder().frem(a.ir, b.ir))
    return select(b.equals(0), 0, a - b * _divide(a, b))


def _floored_remainder(a: Value, b: Value) -> Value:
    rest = _truncated_remainder(a, b)
    rest = select(~rest.equals(0) & ((rest < 0) ^ (b < 0)), rest + b, rest)
    return apply("copysign", rest, b) if a.is_float else rest


def _sign(x: Value) -> Value:
    return select(x > 0, 1, select(x < 0, -1, x))


def _scramble(x: Value) -> Value:
    def folded(bits: Value, shift: int) -> Value:
        return bits ^ Value(builder().lshr(bits.ir, bits.like(shift).ir))

    return folded(folded(folded(x, 16) * 0x85EBCA6B, 13) * 0xC2B2AE35, 16)


def _nearest(grid: DType, x: Value) -> Value:
    return halves.widened(halves.narrowed(x, grid), grid)


class _Emitter(NamedTuple):
    emit: Callable[..., Value]
    kinds: str  # of operand, as NumPy spells them: float, signed or unsigned integer, bool
    cycles: float = 0.5  # per vector


_EMITTERS = {
    "copy": _Emitter(lambda x: x, "fiub", 0),
    "early": _Emitter(lambda x: x, "f", 0),
    "add": _Emitter(operator.add, "fiu"),
    "subtract": _Emitter(operator.sub, "fiu"),
    "multiply": _Emitter(operator.mul, "fiu"),
    "divide": _Emitter(_divide, "fi", 10),
    "truncated_remainder": _Emitter(_truncated_remainder, "fi", 200),
    "floored_remainder": _Emitter(_floored_remainder, "fi", 200),
    "maximum": _Emitter(functions.maximum, "fi"),
    "minimum": _Emitter(functions.minimum, "fi"),
    "power": _Emitter(lambda a, b: apply("pow", a, b), "f", 300),
    "negative": _Emitter(operator.neg, "fi"),
    "absolute": _Emitter(abs, "fi"),
    "sign": _Emitter(_sign, "fi"),
    "floor": _Emitter(lambda x: apply("floor", x), "f"),
    "ceil": _Emitter(lambda x: apply("ceil", x), "f"),
    "round": _Emitter(lambda x: apply("rint", x), "f"),
    "nearest_float16": _Emitter(partial(_nearest, np.dtype(np.float16)), "f"),
    "nearest_bfloat16": _Emitter(partial(_nearest, np.dtype(ml_dtypes.bfloat16)), "f"),
    "sqrt": _Emitter(lambda x: apply("sqrt", x), "f", 15),
    "exp": _Emitter(functions.exp, "f", 10),
    "expm1": _Emitter(functions.expm1, "f", 10),
    "log": _Emitter(functions.log, "f", 15),
    "log1p": _Emitter(functions.log1p, "f", 25),
    "sin": _Emitter(functions.sin, "f", 20),
    "cos": _Emitter(functions.cos, "f", 20),
    "tanh": _Emitter(functions.tanh, "f", 15),
    "erf": _Emitter(functions.erf, "f", 14),
    "sigmoid": _Emitter(functions.sigmoid, "f", 15),
    "softplus": _Emitter(functions.softplus, "f", 35),
    "relu": _Emitter(lambda x: select(x < 0, 0, x), "fi"),
    "equal": _Emitter(Value.equals, "fiub"),
    "less": _Emitter(operator.lt, "fi"),
    "less_equal": _Emitter(operator.le, "fi"),
    "logical_and": _Emitter(operator.and_, "b"),
    "logical_or": _Emitter(operator.or_, "b"),
    "logical_not": _Emitter(operator.invert, "b"),
    "bitwise_and": _Emitter(operator.and_, "iu"),
    "bitwise_or": _Emitter(operator.or_, "iu"),
    "bitwise_xor": _Emitter(operator.xor, "iu"),
    "bitwise_not": _Emitter(operator.invert, "iu"),
    "scramble": _Emitter(_scramble, "i", 5),
    "where": _Emitter(select, "fiub"),
}


_POLYNOMIALS = {"exp", "tanh", "erf", "sigmoid"}


def supports(name: str, operands: Sequence[DType], result: DType) -> bool:
    """Whether the operation has vector code for these types."""
    if name == "cast" and FLOAT32 in (types := (*operands, result)) and any(map(is_half, types)):
        return True
    if not all(dtype == FLOAT32 or dtype.kind in "iub" for dtype in (*operands, result)):
        return False
    return name in ("cast", "store") or (
        name in _EMITTERS and operands[-1].kind in _EMITTERS[name].kinds
    )


def cycles_of(operation: str) -> float:
    """Roughly, for one vector."""
    return _EMITTERS[operation].cycles if operation in _EMITTERS else 1


def cycles_per_vector(expression: Expression) -> float:
    return sum(cycles_of(operation.name) for operation in expression.operations)


def has_long_chains(expression: Expression) -> bool:
    return any(operation.name in _POLYNOMIALS for operation in expression.operations)


def stored_type(dtype: DType) -> Any:
    """Types that are only ever copied travel as integers of their size."""
    return FLOAT if dtype == FLOAT32 else ir.IntType(8 * np.dtype(dtype).itemsize)


def evaluate(
    expression: Expression, inputs: Sequence[Value], dtypes: Sequence[DType]
) -> list[Value]:
    """Emits the code that computes the outputs from the inputs, all as they are stored."""
    types = [*dtypes, *(operation.dtype for operation in expression.operations)]
    values = [~x.equals(0) if dtype == BOOL else x for x, dtype in zip(inputs, dtypes, strict=True)]
    for name, operands, dtype in expression.operations:
        if name == "cast":
            values.append(_cast(values[operands[0]], types[operands[0]], dtype))
        elif name == "store":  # which is in range
            values.append(
                values[operands[0]].to(
                    stored_type(dtype), "fptoui" if dtype.kind == "u" else "fptosi"
                )
            )
        else:
            values.append(_EMITTERS[name].emit(*(values[index] for index in operands)))
    return [
        values[i].to(stored_type(BOOL), "zext") if types[i] == BOOL else values[i]
        for i in expression.outputs
    ]


def _cast(x: Value, source: DType, target: DType) -> Value:
    element = stored_type(target)
    if is_half(source) or is_half(target):
        return halves.widened(x, source) if is_half(source) else halves.narrowed(x, target)
    if target == BOOL:
        return ~x.equals(0)
    if target == FLOAT32:
        return x.to(element, "sitofp" if source.kind == "i" else "uitofp")
    # Floats go through a wider integer, so that narrow ones wrap as they do in NumPy.
    if source == FLOAT32 and np.can_cast(target, np.int32):
        # Unlike the saturating conversion below, this is one vector instruction.
        x = select(abs(x) < 2**31, x, -(2**31)).to(INT32, "fptosi")
    elif source == FLOAT32:
        wide = ir.VectorType(ir.IntType(64), x.lanes)
        sign = "u" if target == np.uint64 else "s"
        x = call(f"llvm.fpto{sign}i.sat.{type_suffix(wide)}.{type_suffix(x.ir.type)}", wide, x.ir)
    if element.width < x.element.width:
        return x.to(element, "trunc")
    return x.to(element, "sext" if source.kind == "i" else "zext")
