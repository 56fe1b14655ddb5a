"""Masks and softmax on a block of scores, which has a row for each key.

Queries lie along the lanes, so a softmax never folds a vector.
"""

from collections.abc import Callable

import numpy as np

from workbench.backends.cpu.attention.emitting import outlined, when
from workbench.backends.cpu.attention.matrices import for_columns, for_panels
from workbench.backends.cpu.attention.operands import StridedMatrix
from workbench.backends.cpu.codegen.functions import exp_up_to_one
from workbench.backends.cpu.codegen.pointers import Pointer, first_lanes
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.codegen.values import (
    Value,
    Variable,
    builder,
    fma,
    loop,
    select,
    splat,
)

BLOCK = 64
"""Queries, and keys, at once."""
PITCH = BLOCK + 16  # an odd number of cache lines, so that a column spreads over the cache's sets
LOWEST = float(np.finfo(np.float32).min)
"""Where a peak starts. From minus infinity, a masked logit would be NaN away."""


def greater(a: Value, b: Value) -> Value:
    """`b` if either is NaN."""
    return select(a > b, a, b)


def or_zero(weight: Value) -> Value:
    """Zero in place of NaN, which then reaches the result only through the row's total."""
    return select(weight > 0, weight, 0)


def normalizer(total: Value, void: Value) -> Value:
    """A row's total is zero if all of it is masked, and NaN if a logit is."""
    return select(total > 0, 1 / total, void)


def _apply(
    mask: StridedMatrix,
    queries: Value,
    keys: Value,
    block: Pointer,
    combine: Callable[[Value, Value], Value],
    neutral: float,
) -> None:
    def write(key: Value, query: Value, line: Value) -> None:
        home = block + key * PITCH + query
        home.store(combine(home.load(LANES), line))

    shared, dense = mask.row_stride.equals(0), mask.column_stride.equals(1)
    with when(mask.is_present), builder().if_else(shared.ir) as (for_all, for_each):
        with for_all, loop(0, keys) as key:
            number = mask.T.row(key)[0]
            with when(~number.equals(neutral)), loop(0, queries, LANES) as query:
                write(key, query, splat(number, LANES))
        with for_each, builder().if_else(dense.ir) as (along, apart):
            with along:
                for_columns(mask, queries, keys, write)
            with apart, loop(0, queries, LANES) as query, loop(0, keys) as key:
                at, used = mask.starting_at(query, key).first, first_lanes(queries - query, LANES)
                write(key, query, at.gather(mask.row_stride * 4, used))


@outlined
def apply_bias(bias: StridedMatrix, queries: Value, keys: Value, block: Pointer) -> None:
    _apply(bias, queries, keys, block, Value.__add__, 0)


@outlined
def apply_keep(keep: StridedMatrix, queries: Value, keys: Value, block: Pointer) -> None:
    _apply(keep, queries, keys, block, lambda score, kept: select(kept.equals(0), 0, score), 1)


def running_softmax(
    logits: Pointer,
    queries: Value,
    keys: Value,
    peaks: Pointer,
    totals: Pointer,
    mixed: Pointer,
    size: Value,
) -> None:
    """Turns logits into exp(logit - peak), and adds them to each query's total.

    Where that raises the peak, the total and the `size` rows of `mixed` shrink to match.
    """

    def panel(query: Value, lanes: int) -> None:
        old = (peaks + query).load(lanes)
        peak, total = Variable(old), Variable(splat(0, lanes))
        with loop(query, keys * PITCH, PITCH) as at:
            peak.value = greater((logits + at).load(lanes), peak.value)
        with loop(query, keys * PITCH, PITCH) as at:
            weight = exp_up_to_one((logits + at).load(lanes) - peak.value)
            total.value += weight
            (logits + at).store(or_zero(weight))
        shrink = or_zero(exp_up_to_one(old - peak.value))
        (peaks + query).store(peak.value)
        (totals + query).store(fma((totals + query).load(lanes), shrink, total.value))
        with loop(query, size * PITCH, PITCH) as at:
            (mixed + at).store((mixed + at).load(lanes) * shrink)

    for_panels(queries, panel)


def softmax_back(
    logits: Pointer,
    grads: Pointer,
    queries: Value,
    keys: Value,
    peaks: Pointer,
    factors: Pointer,
    averages: Pointer,
) -> None:
    """Turns logits into weights, and the weights' gradients into those of the logits."""

    def panel(query: Value, lanes: int) -> None:
        peak, factor, average = ((x + query).load(lanes) for x in (peaks, factors, averages))
        with loop(query, keys * PITCH, PITCH) as at:
            weight = or_zero(exp_up_to_one((logits + at).load(lanes) - peak)) * factor
            (logits + at).store(weight)
            (grads + at).store(weight * ((grads + at).load(lanes) - average))

    for_panels(queries, panel)
