"""Proves that a block's weights are all zero, as above the diagonal of a causal mask.

A NaN or an infinity behind the mask fails the proof, since it would reach the result.
"""

import math

from workbench.backends.cpu.attention.operands import HeadMatrix
from workbench.backends.cpu.codegen.simd import (
    emit_load,
    load,
    max_lanes,
    maximum,
    splat,
    sum_lanes,
)
from workbench.backends.cpu.codegen.staging import inline, staged
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.kernel import Floats

_UNDERFLOW = -104  # below which exp is zero
_STEP = 4 * LANES

_load_bias = staged(lambda source, count: emit_load(source, count, _STEP, -math.inf))


@inline
def squares(x: HeadMatrix, first: int, rows: int, size: int) -> float:
    """The sum of the squares of these rows."""
    total = splat(0, _STEP)
    for row in range(first, first + rows):
        for column in range(0, size, _STEP):
            part = load(x.first + row * x.row_stride + column, size - column, _STEP, 0)
            total += part * part
    return sum_lanes(total)  # type: ignore[no-any-return]


@inline
def headroom(bias: HeadMatrix, first_key: int, keys: int, queries: int, peaks: Floats) -> float:
    """How large a score may be, and still have no weight. Positive only for a masked block."""
    if not bias.present or bias.column_stride != 1:
        return 0.0
    block, last = bias.first + first_key, queries - 1
    # Most blocks are given away by the corner that a causal mask hides last.
    if not block[last * bias.row_stride] - peaks[last] < _UNDERFLOW:
        return 0.0
    highest = _load_bias(block, keys)
    for query in range(queries if bias.row_stride else 1):
        for key in range(0, keys, _STEP):
            highest = maximum(
                highest, _load_bias(block + query * bias.row_stride + key, keys - key)
            )
    floor = peaks[last]
    for query in range(last):
        floor = peaks[query] if peaks[query] < floor else floor
    return floor - max_lanes(highest) + _UNDERFLOW  # type: ignore[no-any-return]


@inline
def is_weightless(room: float, bound: float, others: float) -> bool:
    """`bound` is the square of one on the scores. `others` must only be finite.

    The margin is for the rounding of scores, and of their sums with a large bias.
    """
    return 16 * bound + 0 * others < room * room
