"""The routines that work on a block of scores, which has a row for each key.

Queries lie along the lanes. So a softmax never folds a vector, and keys and values are only ever
broadcast, from wherever they lie. A block's rows are padded to whole vectors.
"""

from collections.abc import Callable
from dataclasses import dataclass

from workbench.backends.cpu.codegen.functions import exp_up_to_one
from workbench.backends.cpu.codegen.pointers import Pointer, first_lanes
from workbench.backends.cpu.codegen.routines import Routine
from workbench.backends.cpu.codegen.simd import emit_store
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.codegen.values import (
    FLOAT,
    Number,
    Value,
    Variable,
    builder,
    fma,
    loop,
    select,
    splat,
)
from workbench.backends.cpu.elementwise.transposing import transposed

BLOCK = 64
"""Queries, and keys, at once."""
PITCH = BLOCK + 16  # an odd number of cache lines, so that a column spreads over the cache's sets

_PANEL = 2 * LANES
_TALL, _SHORT = 6, 4


def _floats(*addresses: Value) -> list[Pointer]:
    return [Pointer.at(address, FLOAT) for address in addresses]


def _for_panels(columns: Value, emit: Callable[[Value, int], None]) -> None:
    """Calls `emit(first column, lanes)` for two vectors at a time, and for one that is left."""
    paired = (columns + (LANES - 1)) & -_PANEL
    with loop(0, paired, _PANEL) as column:
        emit(column, _PANEL)
    with builder().if_then((paired < columns).ir):
        emit(paired, LANES)


def or_zero(weight: Value) -> Value:
    """Zero in place of NaN, which then reaches the result only through the row's total."""
    return select(weight > 0, weight, 0)


def reciprocal(total: Value, otherwise: Number) -> Value:
    """What normalises a row. Its total is zero if all is masked, and NaN if a logit is."""
    return select(total > 0, 1 / total, otherwise)


@dataclass(frozen=True)
class BlockProduct(Routine):
    def emit(
        self,
        a: Value,
        row_stride: Value,
        depth_stride: Value,
        b: Value,
        b_stride: Value,
        c: Value,
        c_stride: Value,
        rows: Value,
        depth: Value,
        columns: Value,
        resume: Value,
    ) -> None:
        """C = A @ B, or with `resume` adds that to C. Only B's rows need to be padded."""
        left, right, result = _floats(a, b, c)

        def tile(top: Value, height: int, column: Value, lanes: int) -> None:
            starts = [left + (top + row) * row_stride for row in range(height)]
            totals = [Variable(splat(0, lanes)) for _ in starts]
            with loop(0, depth) as k:
                line = (right + column + k * b_stride).load(lanes)
                for start, total in zip(starts, totals, strict=True):
                    total.value = fma(line, start[k * depth_stride], total.value)
            homes = [result + column + (top + row) * c_stride for row in range(height)]

            def store(mask: Value | None) -> None:
                with builder().if_then((resume > 0).ir):
                    for home, total in zip(homes, totals, strict=True):
                        total.value += home.load(lanes, mask)
                for home, total in zip(homes, totals, strict=True):
                    home.store(total.value, mask)

            with builder().if_else((columns - column >= lanes).ir, likely=True) as (whole, ragged):
                with whole:
                    store(None)
                with ragged:
                    store(first_lanes(columns - column, lanes))

        # Two short tiles are faster than a tall one and a sliver, whose sums wait for each other.
        tall = rows / _TALL * _TALL
        tall = select((tall > 0) & (rows - tall > 1) & (rows - tall < _SHORT), tall - _TALL, tall)
        short = tall + ((rows - tall) & -_SHORT)

        def panel(column: Value, lanes: int) -> None:
            for start, stop, height in [(0, tall, _TALL), (tall, short, _SHORT), (short, rows, 1)]:
                with loop(start, stop, height) as top:
                    tile(top, height, column, lanes)

        _for_panels(columns, panel)


def _for_squares(
    source: Pointer,
    stride: Value,
    rows: Value,
    columns: Value,
    write: Callable[[Value, Value, Value], None],
) -> None:
    """Calls `write(column, first row, vector)` with pieces of columns, also of some past the last.

    The last row stands in for those past it.
    """
    with loop(0, rows, LANES) as top:
        numbers = (select(top + i < rows, top + i, rows - 1) for i in range(LANES))
        starts = [source + row * stride for row in numbers]

        def square(left: Value, mask: Value | None) -> None:
            for i, line in enumerate(transposed([(x + left).load(LANES, mask) for x in starts])):
                write(left + i, top, line)

        whole = columns & -LANES
        with loop(0, whole, LANES) as left:
            square(left, None)
        with builder().if_then((whole < columns).ir):
            square(whole, first_lanes(columns - whole, LANES))


@dataclass(frozen=True)
class IntoLanes(Routine):
    def emit(
        self, source: Value, stride: Value, queries: Value, size: Value, scale: Value, to: Value
    ) -> None:
        """Transposes rows of queries into a block, times the number at `scale`."""
        rows, factor, block = _floats(source, scale, to)
        factors = splat(factor[0], LANES)

        def write(row: Value, query: Value, line: Value) -> None:
            (block + row * PITCH + query).store(line * factors)

        _for_squares(rows, stride, queries, size, write)


@dataclass(frozen=True)
class OutOfLanes(Routine):
    def emit(
        self, source: Value, queries: Value, size: Value, scales: Value, to: Value, stride: Value
    ) -> None:
        """Transposes a block into rows of queries, each times its own of the `scales`."""
        block, factors, rows = _floats(source, scales, to)

        def write(query: Value, column: Value, line: Value) -> None:
            with builder().if_then((query < queries).ir, likely=True):
                emit_store(rows + query * stride + column, size - column, line * factors[query])

        _for_squares(block, size.like(PITCH), size, (queries + (LANES - 1)) & -LANES, write)


@dataclass(frozen=True)
class Masking(Routine):
    adds: bool
    """Otherwise it zeroes the scores where the mask is zero."""

    def emit(
        self,
        source: Value,
        query_stride: Value,
        key_stride: Value,
        queries: Value,
        keys: Value,
        scores: Value,
    ) -> None:
        mask, block = _floats(source, scores)

        def write(key: Value, query: Value, line: Value) -> None:
            home = block + key * PITCH + query
            old = home.load(LANES)
            home.store(old + line if self.adds else select(line.equals(0), 0, old))

        def by_key(read: Callable[[Pointer, Value], Value]) -> None:
            with loop(0, queries, LANES) as query, loop(0, keys) as key:
                write(key, query, read(mask + key * key_stride + query * query_stride, query))

        def gathered(at: Pointer, query: Value) -> Value:
            return at.gather(query_stride * 4, first_lanes(queries - query, LANES))

        with builder().if_else(query_stride.equals(0).ir) as (shared, own):
            with shared:
                by_key(lambda at, _: splat(at[0], LANES))
            with own, builder().if_else(key_stride.equals(1).ir) as (dense, apart):
                with dense:
                    _for_squares(mask, query_stride, queries, keys, write)
                with apart:
                    by_key(gathered)


@dataclass(frozen=True)
class RunningSoftmax(Routine):
    def emit(
        self,
        scores: Value,
        keys: Value,
        queries: Value,
        peaks: Value,
        totals: Value,
        mixed: Value,
        size: Value,
    ) -> None:
        """Turns logits into exp(logit - peak), and adds them to each query's total.

        Where that raises the peak, the total and the `size` rows of `mixed` shrink to match.
        """
        pointers = _floats(scores, peaks, totals, mixed)

        def panel(query: Value, lanes: int) -> None:
            block, peak_home, total_home, sums = (x + query for x in pointers)
            old = peak_home.load(lanes)
            peak, total = Variable(old), Variable(splat(0, lanes))
            with loop(0, keys) as key:
                logit = (block + key * PITCH).load(lanes)
                peak.value = select(logit > peak.value, logit, peak.value)
            with loop(0, keys) as key:
                home = block + key * PITCH
                weight = exp_up_to_one(home.load(lanes) - peak.value)
                total.value += weight
                home.store(or_zero(weight))
            shrink = or_zero(exp_up_to_one(old - peak.value))
            peak_home.store(peak.value)
            total_home.store(fma(total_home.load(lanes), shrink, total.value))
            with loop(0, size) as row:
                (sums + row * PITCH).store((sums + row * PITCH).load(lanes) * shrink)

        _for_panels(queries, panel)


@dataclass(frozen=True)
class SoftmaxBack(Routine):
    def emit(
        self,
        scores: Value,
        grads: Value,
        keys: Value,
        queries: Value,
        peaks: Value,
        factors: Value,
        averages: Value,
    ) -> None:
        """Turns logits into weights, and the weights' gradients into those of the logits."""
        logits, slopes = _floats(scores, grads)

        def panel(query: Value, lanes: int) -> None:
            peak, factor, average = (
                (x + query).load(lanes) for x in _floats(peaks, factors, averages)
            )
            with loop(query, keys * PITCH, PITCH) as at:
                weight = or_zero(exp_up_to_one((logits + at).load(lanes) - peak)) * factor
                (logits + at).store(weight)
                (slopes + at).store(weight * ((slopes + at).load(lanes) - average))

        _for_panels(queries, panel)
