"""The innermost loop of a product: a tile of the result, summed in registers.

Each step loads one row of B, and broadcasts one element of A for each row of the tile. Tables of
offsets say where those lie, so all that is asked of the layout is unit stride along the rows of B.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from workbench.backends.cpu.codegen.pointers import Pointer, first_lanes
from workbench.backends.cpu.codegen.routines import Routine
from workbench.backends.cpu.codegen.target import LANES, REGISTERS
from workbench.backends.cpu.codegen.values import (
    FLOAT,
    INT32,
    INT64,
    Value,
    Variable,
    builder,
    loop,
    shuffle,
    splat,
)
from workbench.backends.cpu.products.dots import FLOATS, Dot

MAX_VECTORS = REGISTERS // 8
# Each row's address takes a general register. Short of those, LLVM spills the sums as well.
_MAX_ROWS = 7
# With few registers a step is short, and the instructions around its arithmetic weigh more.
_STEPS_AT_ONCE = 8 // MAX_VECTORS
STEPS_PER_FETCH = 1 if MAX_VECTORS > 2 else _STEPS_AT_ONCE


class OperandAccess(Enum):
    """How a step reads A."""

    BROADCAST = auto()
    LANES = auto()
    """A vector for each vector of B: c[row, column] = Σ a[row, k, column] * b[k, column]. That is
    a depthwise convolution."""
    RAGGED_LANES = auto()
    """The same, where A ends within the last vector."""


def tallest_tile(vectors: int) -> int:
    """The registers that the sums leave free hold a row of B and a broadcast."""
    return min((REGISTERS - vectors - 1) // vectors, _MAX_ROWS + (vectors == 1))


class Gathering(Enum):
    """Whether B's rows lie apart. The tile then leaves a dense copy for the tiles that follow."""

    NONE = auto()
    WHOLE = auto()
    RAGGED = auto()
    """B ends within the last vector."""


@dataclass(frozen=True)
class Tile(Routine):
    rows: int
    vectors: int
    pitch: int
    """The vectors from one dense row of B to the next."""
    reading: OperandAccess = OperandAccess.BROADCAST
    gathering: Gathering = Gathering.NONE
    bundle: int = 1
    """How many neighbouring steps of the depth are taken at once, in neighbouring lanes.

    A product with few columns then has as much arithmetic for each load as a wide one.
    """
    dot: Dot = FLOATS

    def emit(
        self,
        a: Value,
        row_offsets: Value,
        depth_offsets: Value,
        dense_b: Value,
        b: Value,
        b_offsets: Value,
        depth: Value,
        columns: Value,
        sums: Value,
        resume: Value,
        ahead: Value,
        fetches: Value,
    ) -> None:
        """Writes the tile densely to `sums`, or with `resume` adds it to them.

        It reads B from `dense_b`, or if it gathers, from `b` at `b_offsets`. A tile wider than one
        vector also starts cache lines on their way: `ahead`, at the `fetches` of some of its steps.
        """
        offsets = Pointer.at(row_offsets, INT64)
        rows = [Pointer.at(a, FLOAT) + offsets[row] for row in range(self.rows)]
        totals = [Variable(splat(0, LANES)) for _ in range(self.rows * self._width)]

        def step(k: Value, fetch: bool) -> None:
            dense = Pointer.at(dense_b, FLOAT) + k * (self.pitch * LANES)
            line = self._line(
                dense, Pointer.at(b, FLOAT) + Pointer.at(b_offsets, INT64)[k], columns
            )
            at = Pointer.at(depth_offsets, INT64)[k]
            for index, total in enumerate(totals):
                row, vector = divmod(index, self._width)
                factor = self._factor(rows[row] + at, vector, columns)
                total.value = self.dot(factor, line[vector], total.value)
            if fetch and self._width > 1:  # a narrower tile has no load to spare
                (Pointer.at(ahead, FLOAT) + Pointer.at(fetches, INT32)[k]).prefetch()

        # Several steps at once are faster, unless they run out of registers.
        has_room = self.gathering is Gathering.NONE and not self.dot.takes_a_register
        unrolled = depth & -_STEPS_AT_ONCE if has_room else 0
        if has_room:
            with loop(0, unrolled, _STEPS_AT_ONCE) as k:
                for index in range(_STEPS_AT_ONCE):
                    step(k + index, fetch=index % STEPS_PER_FETCH == 0)
        with loop(unrolled, depth) as k:
            step(k, fetch=True)
        self._store(totals, Pointer.at(sums, FLOAT), resume)

    @property
    def _width(self) -> int:
        return self.vectors * self.bundle

    def _line(self, dense: Pointer, apart: Pointer, columns: Value) -> list[Value]:
        """One row of B."""
        starts = range(0, self._width * LANES, LANES)
        if self.gathering is Gathering.NONE:
            return [(dense + start).load(LANES) for start in starts]
        ragged = self.gathering is Gathering.RAGGED
        masks = {starts[-1]: first_lanes(columns - starts[-1], LANES)} if ragged else {}
        line = [(apart + start).load(LANES, masks.get(start)) for start in starts]
        for start, vector in zip(starts, line, strict=True):
            (dense + start).store(vector)
        return line

    def _store(self, totals: Sequence[Variable], sums: Pointer, resume: Value) -> None:
        for _ in range(self.bundle.bit_length() - 1):
            pairs = zip(totals[::2], totals[1::2], strict=True)
            totals = [Variable(_add_neighbours(low.value, high.value)) for low, high in pairs]
        homes = [sums + index * LANES for index in range(len(totals))]
        with builder().if_then((resume > 0).ir):
            for home, total in zip(homes, totals, strict=True):
                total.value = self.dot.add(total.value, home.load(LANES))
        for home, total in zip(homes, totals, strict=True):
            home.store(total.value)

    def _factor(self, place: Pointer, vector: int, columns: Value) -> Value:
        if self.reading is OperandAccess.BROADCAST:
            bundle = place.load(self.bundle)
            return shuffle(bundle, bundle, [*range(self.bundle)] * (LANES // self.bundle))
        ragged = self.reading is OperandAccess.RAGGED_LANES and vector == self.vectors - 1
        mask = first_lanes(columns - vector * LANES, LANES) if ragged else None
        return (place + vector * LANES).load(LANES, mask)


def _add_neighbours(low: Value, high: Value) -> Value:
    even, odd = (shuffle(low, high, range(start, 2 * LANES, 2)) for start in (0, 1))
    return even + odd
