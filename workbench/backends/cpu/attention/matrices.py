"""Products, copies and transpositions of small matrices. Rows in scratch are whole vectors."""

from collections.abc import Callable
from typing import NamedTuple

from workbench.arrays import CACHE_LINE
from workbench.backends.cpu.attention.emitting import at_most, outlined, when
from workbench.backends.cpu.attention.operands import StridedMatrix
from workbench.backends.cpu.codegen.pointers import Pointer, first_lanes
from workbench.backends.cpu.codegen.simd import emit_fold, emit_store
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.codegen.values import (
    FLOAT,
    Number,
    Value,
    Variable,
    builder,
    fma,
    integer,
    loop,
    select,
    splat,
)
from workbench.backends.cpu.elementwise.transposing import transposed

_PANEL = 2 * LANES
_TALL, _SHORT = 6, 4


def padded(columns: Value) -> Value:
    return (columns + (LANES - 1)) & -LANES


def for_vectors(length: Value, emit: Callable[[Value, Value | None], None]) -> None:
    """Calls `emit(start, mask)`. Masks are slow, so only a last, partial vector has one."""
    whole = length & -LANES
    with loop(0, whole, LANES) as start:
        emit(start, None)
    with when(whole < length):
        emit(whole, first_lanes(length - whole, LANES))


def for_panels(columns: Value, emit: Callable[[Value, int], None]) -> None:
    """Calls `emit(first column, lanes)` for two vectors at a time, and for one that is left."""
    paired = padded(columns) & -_PANEL
    with loop(0, paired, _PANEL) as column:
        emit(column, _PANEL)
    with when(paired < columns):
        emit(paired, LANES)


def for_columns(
    source: StridedMatrix, rows: Value, columns: Value, emit: Callable[[Value, Value, Value], None]
) -> None:
    """Calls `emit(column, first row, vector)` with pieces of columns, up to a padded width.

    The last row stands in for those past it.
    """
    with loop(0, rows, LANES) as top:
        starts = [source.row(at_most(top + i, rows - 1)) for i in range(LANES)]

        def square(left: Value, mask: Value | None) -> None:
            for i, line in enumerate(transposed([(x + left).load(LANES, mask) for x in starts])):
                emit(left + i, top, line)

        for_vectors(columns, square)


class Upcoming(NamedTuple):
    """Rows that will soon be used. They lie too far apart for the processor to foresee that."""

    matrix: StridedMatrix
    rows: Value
    size: Value

    def fetch(self, first: Value, count: Value) -> None:
        with loop(first, at_most(first + count, self.rows)) as row:
            start = self.matrix.row(row).address
            with loop(start & -CACHE_LINE, start + self.size * 4, CACHE_LINE) as line:
                Pointer.at(line, FLOAT).prefetch()


@outlined
def block_product(
    a: StridedMatrix,
    b: StridedMatrix,
    c: StridedMatrix,
    rows: Value,
    depth: Value,
    columns: Value,
    resume: Number,
    *ahead: Upcoming,
) -> None:
    """C = A @ B, or if `resume` is positive adds that to C. B lies in scratch.

    Each tile fetches a share of what is `ahead`.
    """
    tiles = (rows + (_TALL - 1)) / _TALL * ((columns + (_PANEL - 1)) / _PANEL)
    shares, done = [(x.rows + tiles - 1) / tiles for x in ahead], Variable(integer(0))

    def tile(top: Value, height: int, column: Value, lanes: int) -> None:
        starts = [a.row(top + row) for row in range(height)]
        homes = [c.row(top + row) + column for row in range(height)]
        totals = [Variable(splat(0, lanes)) for _ in starts]
        for home in homes:
            home.prefetch()
        for upcoming, share in zip(ahead, shares, strict=True):
            upcoming.fetch(done.value * share, share)
        done.value += 1
        with loop(0, depth) as k:
            line = (b.row(k) + column).load(lanes)
            for start, total in zip(starts, totals, strict=True):
                total.value = fma(line, start[k * a.column_stride], total.value)

        def store(mask: Value | None) -> None:
            with when(integer(resume) > 0):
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
        spans = [(integer(0), tall, _TALL), (tall, short, _SHORT), (short, rows, 1)]
        for start, stop, height in spans:
            with loop(start, stop, height) as top:
                tile(top, height, column, lanes)

    for_panels(columns, panel)


@outlined
def _copy(source: StridedMatrix, rows: Value, size: Value, scale: Value, to: StridedMatrix) -> None:
    with loop(0, rows) as row:

        def move(at: Value, mask: Value | None) -> None:
            (to.row(row) + at).store((source.row(row) + at).load(LANES, mask) * scale)

        for_vectors(size, move)


def packed(
    source: StridedMatrix, rows: Value, size: Value, to: Pointer, scale: Value | None = None
) -> StridedMatrix:
    """A copy in scratch. A head's own rows lie so far apart that they share few sets of a cache."""
    copy = StridedMatrix.of_rows(to, padded(size))
    _copy(source, rows, size, scale or Value(to.element(1)), copy)
    return copy


@outlined
def transpose_in(source: StridedMatrix, rows: Value, size: Value, to: StridedMatrix) -> None:
    """Into scratch."""
    for_columns(source, rows, size, lambda column, top, line: (to.row(column) + top).store(line))


def transpose_out(
    source: StridedMatrix, rows: Value, size: Value, scales: Pointer, to: StridedMatrix
) -> None:
    """From scratch into `rows` rows, each times its own of the `scales`."""

    def write(row: Value, column: Value, line: Value) -> None:
        with builder().if_then((row < rows).ir, likely=True):
            emit_store(to.row(row) + column, size - column, line * scales[row])

    for_columns(source, size, padded(rows), write)


def fill(to: Pointer, count: Number, value: Number) -> None:
    for_vectors(integer(count), lambda at, mask: (to + at).store(splat(value, LANES), mask))


def dot(a: Pointer, b: Pointer, size: Value) -> Value:
    total = Variable(splat(0, LANES))

    def add(at: Value, mask: Value | None) -> None:
        total.value = fma((a + at).load(LANES, mask), (b + at).load(LANES, mask), total.value)

    for_vectors(size, add)
    return emit_fold(total.value, Value.__add__)
