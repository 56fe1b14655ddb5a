"""Proves that a block's weights are all zero, as above the diagonal of a causal mask.

A NaN or an infinity behind the mask fails the proof, since it would reach the result.
"""

import math
from collections.abc import Callable

from workbench.backends.cpu.attention.emitting import when
from workbench.backends.cpu.attention.operands import StridedMatrix
from workbench.backends.cpu.codegen.functions import maximum, minimum
from workbench.backends.cpu.codegen.pointers import Pointer
from workbench.backends.cpu.codegen.simd import emit_fold, emit_load
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.codegen.values import BIT, Value, Variable, fma, loop, select, splat

_UNDERFLOW = -104  # below which exp is zero
_STEP = 4 * LANES


def _folded(
    x: StridedMatrix,
    rows: Value,
    size: Value,
    neutral: float,
    step: Callable[[Value, Value], Value],
) -> Value:
    total = Variable(splat(neutral, _STEP))
    with loop(0, rows) as row, loop(0, size, _STEP) as at:
        total.value = step(emit_load(x.row(row) + at, size - at, _STEP, neutral), total.value)
    return total.value


def squared_norm(x: StridedMatrix, rows: Value, size: Value) -> Value:
    squares = _folded(x, rows, size, 0, lambda part, total: fma(part, part, total))
    return emit_fold(squares, Value.__add__)


def is_weightless(
    bias: StridedMatrix, queries: Value, keys: Value, peaks: Pointer, bound: Callable[[], Value]
) -> Value:
    """`bound` gives the square of a bound on the scores, or NaN if an operand is not finite."""
    proven, last = Variable(Value(BIT(0))), queries - 1
    # Most blocks are given away by the corner that a causal mask hides last.
    with (
        when(bias.is_present & bias.column_stride.equals(1)),
        when(bias.row(last)[0] - peaks[last] < _UNDERFLOW),
    ):
        rows = select(bias.row_stride.equals(0), 1, queries)
        highest = emit_fold(_folded(bias, rows, keys, -math.inf, maximum), maximum)
        floor = Variable(peaks[last])
        with loop(0, last) as query:
            floor.value = minimum(peaks[query], floor.value)
        room = floor.value - highest + _UNDERFLOW
        with when(room > 0):  # the margin is for the rounding of a score's sum with a large bias
            proven.value = 16 * bound() < room * room
    return proven.value
