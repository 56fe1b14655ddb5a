"""Lets a product skip the rows of a gradient that are all zero, as those of padding are.

A product finds everything through tables of offsets. Just before it runs, a kernel sorts those so
that the live rows come first, and tells it how many they are. No operand is copied.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from workbench.arrays import INT64, Array
from workbench.backends.cpu.codegen.pointers import Pointer
from workbench.backends.cpu.codegen.simd import emit_load
from workbench.backends.cpu.codegen.staging import inline, staged
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.codegen.values import Value, builder
from workbench.backends.cpu.grids import Grid
from workbench.backends.cpu.kernel import Floats, Instruction, Integers, integers_at, kernel
from workbench.compiler.views import View

_STEP = 4 * LANES
_ALL = np.array([np.iinfo(INT64).max])


class SortingArgs(NamedTuple):
    gradient: Floats
    row_offsets: Integers
    rows: int
    columns: int
    tables: Integers  # the address of each, and then that of its sorted copy
    table_count: int
    live: Integers


@staged
def _has_nonzero(start: Pointer, count: Value) -> Value:
    """Among the first `_STEP` at most. NaN is not zero."""
    nonzero = ~emit_load(start, count, _STEP, 0).equals(0)
    return ~Value(builder().bitcast(nonzero.ir, ir.IntType(_STEP))).equals(0)


@inline
def _is_live(row: Floats, columns: int) -> bool:
    at = 0
    while at < columns and not _has_nonzero(row + at, columns - at):
        at += _STEP
    return at < columns


@kernel
def find_live_rows(args: SortingArgs, chunk: int, scratch: Floats) -> None:
    live = 0
    for row in range(args.rows):
        is_live = _is_live(args.gradient + args.row_offsets[row], args.columns)
        place = live if is_live else args.rows - 1 - (row - live)
        for pair in range(0, 2 * args.table_count, 2):
            integers_at(args.tables[pair + 1])[place] = integers_at(args.tables[pair])[row]
        live += is_live
    args.live[0] = live


@dataclass
class LiveAxis:
    """The rows or the depth of one product. With a `gradient`, it runs along that one's rows."""

    gradient: Grid | None = None
    _tables: list[Array | View] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.live = View.fresh((1,), INT64) if self.gradient else _ALL
        """All that lies past so many is zero."""

    def sorted(self, offsets: Array) -> Array | View:
        if self.gradient is None:
            return offsets
        self._tables += [offsets, View.fresh(self.gradient.shape[1:2], INT64)]
        return self._tables[-1]

    def sorting(self) -> Instruction:
        """Fills `live`, and the tables that were asked for so far."""
        x, tables = self.gradient, self._tables
        assert x
        _, rows, columns = x.shape
        count = len(tables) // 2
        args = SortingArgs(x.view, x.row_offsets, rows, columns, tables, count, self.live)
        return Instruction(find_live_rows, args)


class ZeroRows(NamedTuple):
    """Of a product's A and result, or else of its B. The gradient's columns have unit stride."""

    gradient: Grid
    along_depth: bool
