"""Generated loops that apply an elementwise expression to a block of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from workbench.arrays import CACHE_LINE, FLOAT32, DType
from workbench.backends.cpu.codegen.pointers import Pointer, first_lanes
from workbench.backends.cpu.codegen.routines import Routine
from workbench.backends.cpu.codegen.simd import emit_fold
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.codegen.values import (
    INT64,
    Value,
    Variable,
    builder,
    integer,
    loop,
    select,
    shuffle,
    splat,
)
from workbench.backends.cpu.elementwise import operations
from workbench.backends.cpu.products.tiles import MAX_VECTORS
from workbench.compiler.expressions import Expression

# Bytes. The processor's own fetching ahead stops at the end of each page.
_STREAM_AHEAD = 2048


class Access(Enum):
    """How an operand moves along a row."""

    REPEATED = auto()
    UNIT = auto()
    STREAMED = auto()
    """Unit stride, and what lies further on is fetched meanwhile."""
    STRIDED = auto()
    ROW_SUM = auto()
    """An output with one element for each row, which gets that row's sum."""
    COLUMN_SUM = auto()
    """An output with one row, to which every row is added."""

    @classmethod
    def by_stride(cls, stride: int) -> "Access":
        return {0: cls.REPEATED, 1: cls.UNIT}.get(stride, cls.STRIDED)


@dataclass(frozen=True)
class _RowByRow(Routine):
    """The operands are the expression's inputs, and then its outputs."""

    expression: Expression
    dtypes: tuple[DType, ...]
    accesses: tuple[Access, ...]

    def _row(self, operand: int, address: Value, step: Value) -> "_Row":
        return _Row(address, step, self.dtypes[operand], self.accesses[operand])

    def _emit_row(self, operands: Sequence["_Row"], columns: Value) -> None:
        done = integer(0)
        wide = self._goes_wide() and Access.STRIDED not in self.accesses
        for lanes in [MAX_VECTORS * LANES, LANES] if wide else [LANES]:
            whole = columns - (columns & (lanes - 1))
            with loop(done, whole, lanes) as column:
                self._emit_vector(operands, _Span(column, lanes))
            done = whole
        with builder().if_then((done < columns).ir):
            self._emit_vector(operands, _Span(done, LANES, first_lanes(columns - done, LANES)))
        for operand in operands:
            operand.finish()

    def _goes_wide(self) -> bool:
        """Each step of exp and the like waits for the last, unless several vectors take turns."""
        return operations.has_long_chains(self.expression)

    def _emit_vector(self, operands: Sequence["_Row"], span: "_Span") -> None:
        # All loads come before any store, so an output may overwrite an input.
        count = len(operands) - len(self.expression.outputs)
        inputs = [operand.load(span) for operand in operands[:count]]
        results = operations.evaluate(self.expression, inputs, self.dtypes[:count])
        for operand, result in zip(operands[count:], results, strict=True):
            operand.store(span, result)


class Loop(_RowByRow):
    """Over evenly spaced rows."""

    def emit(self, addresses: Value, strides: Value, rows: Value, columns: Value) -> None:
        """`strides` has each operand's bytes between columns, then each one's between rows."""
        count = len(self.dtypes)
        bases = [Pointer.at(addresses, INT64)[i] for i in range(count)]
        steps = [Pointer.at(strides, INT64)[i] for i in range(2 * count)]
        along = [
            integer(_STREAM_AHEAD) if access is Access.STREAMED else step
            for access, step in zip(self.accesses, steps[:count], strict=True)
        ]
        with loop(0, rows) as row:
            starts = [base + row * step for base, step in zip(bases, steps[count:], strict=True)]
            self._emit_row(list(map(self._row, range(count), starts, along)), columns)


class Placement(NamedTuple):
    """Where an epilogue finds an operand. All but the address count elements."""

    address: Any
    matrix_offsets: Any
    row_offsets: Any
    column_stride: Any

    def across(self, matrix: Value, column: Value) -> Value:
        """An element's offset is this plus that `down` to its row."""
        columns: Value = column * self.column_stride
        return Pointer.at(self.matrix_offsets, INT64)[matrix] + columns

    def down(self, row: Value) -> Value:
        return Pointer.at(self.row_offsets, INT64)[row]


@dataclass(frozen=True)
class EpilogueLoop(_RowByRow):
    """Over a product's finished tile, which is the first operand. Tables place the others' rows."""

    one_row: tuple[bool, ...]
    """For each of the others, whether all its rows are the same, as a bias's or a scale's are."""

    def _goes_wide(self) -> bool:
        """A whole row of the tile is then one step."""
        return True

    def emit(
        self,
        tile: Value,
        tile_stride: Value,
        placements: Value,
        rows: Value,
        columns: Value,
        matrix: Value,
        top: Value,
        left: Value,
        next_matrix: Value,
        next_top: Value,
        next_left: Value,
    ) -> None:
        """Takes a tile through the expression, while it fetches the next one's operands."""
        words, fields = Pointer.at(placements, INT64), len(Placement._fields)
        places = [
            Placement(*(words[fields * index + field] for field in range(fields)))
            for index in range(len(self.dtypes) - 1)
        ]
        corner, following = (matrix, top, left), (next_matrix, next_top, next_left)
        others = [self._rows(1 + i, place, corner, following) for i, place in enumerate(places)]
        with loop(0, rows) as row:
            own = self._row(0, tile + row * tile_stride * FLOAT32.itemsize, integer(0))
            self._emit_row([own, *(row_at(top + row) for row_at in others)], columns)

    def _rows(
        self, operand: int, place: Placement, corner: Sequence[Value], following: Sequence[Value]
    ) -> Callable[[Value], "_Row"]:
        """Emits what all rows of an operand share. Both places are (matrix, row, column)."""
        size, access, step = (
            self.dtypes[operand].itemsize,
            self.accesses[operand],
            place.column_stride,
        )
        if self.one_row[operand - 1]:
            left = 0 if access is Access.REPEATED else corner[2] * step * size
            only = self._row(operand, place.address + left, step * size)
            return lambda _: only
        start = place.across(*corner[::2])
        if access is Access.STREAMED:  # its step leads to the next tile
            later = place.across(*following[::2]) + place.down(following[1])
            step = later - start - place.down(corner[1])
        return lambda row: self._row(
            operand, place.address + (start + place.down(row)) * size, step * size
        )


class _Span(NamedTuple):
    column: Value
    lanes: int
    mask: Value | None = None


class _Row:
    """One operand within one row. `step` is in bytes: to the next column, or to what it fetches."""

    def __init__(self, address: Value, step: Value, dtype: DType, access: Access) -> None:
        self.itemsize = dtype.itemsize
        self.address, self.step, self.access = address, step, access
        self.first = Pointer.at(address, operations.stored_type(dtype))
        self.repeated = self.first[0] if access is Access.REPEATED else None
        self.total = Variable(splat(0, LANES)) if access is Access.ROW_SUM else None

    def load(self, span: _Span) -> Value:
        column, lanes, mask = span
        self._fetch(span)
        if self.repeated:
            return splat(self.repeated, lanes)
        if self.access is Access.STRIDED:
            return self._at(column).gather(self.step, mask or first_lanes(lanes, lanes))
        return (self.first + column).load(lanes, mask)

    def store(self, span: _Span, vector: Value) -> None:
        column, lanes, mask = span
        self._fetch(span)
        if self.total:
            terms = select(mask, vector, 0) if mask else vector
            for start in range(0, lanes, LANES):
                self.total.value += shuffle(terms, terms, range(start, start + LANES))
        elif self.access is Access.STRIDED:
            self._at(column).scatter(vector, self.step, mask or first_lanes(lanes, lanes))
        elif self.access is Access.COLUMN_SUM:
            (self.first + column).store(vector + self.load(span), mask)
        else:
            (self.first + column).store(vector, mask)

    def _fetch(self, span: _Span) -> None:
        if self.access is Access.STREAMED:
            later = Pointer.at(self.address + self.step, self.first.element) + span.column
            for start in range(0, span.lanes, CACHE_LINE // self.itemsize):
                (later + start).prefetch()

    def finish(self) -> None:
        if self.total:
            builder().store(emit_fold(self.total.value, Value.__add__).ir, self.first.ir)

    def _at(self, column: Value) -> Pointer:
        return Pointer.at(self.address + column * self.step, self.first.element)
