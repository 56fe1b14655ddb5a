"""Matrix products, accumulated in a tile of registers.

The tile holds `TILE_ROWS` rows of the result across one *panel* of columns. Each step loads one
row of the panel of B and broadcasts one element of A per row. So A may have any strides, and only
B needs unit stride, which `packing` gives it where it has not.
"""

from typing import NamedTuple

import numpy as np

from workbench.arrays import Array, round_up
from workbench.kernels.codegen.pointers import Pointer
from workbench.kernels.codegen.staging import inline, staged
from workbench.kernels.codegen.target import LANES, REGISTERS
from workbench.kernels.codegen.values import Value, builder, fma, select, splat
from workbench.kernels.kernel import Floats, Instruction, Integers, ceil_div, chunk_size, kernel
from workbench.kernels.simd import count_blocks, emit_load, emit_store, least
from workbench.kernels.views import View

TILE_ROWS = 6
# The tile takes 24 of 32 registers or 12 of 16; the rest hold a row of B and a broadcast.
PANEL = LANES * REGISTERS // 8
_TWO_VECTORS, _THREE_VECTORS = min(2 * LANES, PANEL), min(3 * LANES, PANEL)
# A block of B stays in the second-level cache while the rows of A stream past it.
_BLOCK_ELEMENTS = 64 * 1024
_MAX_BLOCK_DEPTH = 1024

Tile = tuple[Value, ...]


class Panels(NamedTuple):
    """A right-hand operand: rows readable in whole vectors, in panels of `PANEL` columns."""

    view: View
    batch_offsets: Array
    panel_stride: int
    row_stride: int

    @staticmethod
    def fits(b: View) -> bool:
        """Whether `b` can be read where it lies."""
        return b.is_unit(-1) and b.shape[-1] % LANES == 0

    @classmethod
    def in_place(cls, b: View) -> "Panels":
        return cls(b, b.batch_offsets(2), PANEL, b.strides[-2])


@staged
def zero_tile(lanes: int) -> Tile:
    return (splat(0, lanes),) * TILE_ROWS


@staged
def tile_rows(first: Pointer, stride: Value, count: Value) -> tuple[Pointer, ...]:
    """Pointers to the rows of a tile. Rows past `count` repeat the last: cheaper than a branch."""
    return tuple(first + select(count > row, row, count - 1) * stride for row in range(TILE_ROWS))


@staged
def multiply_add(tile: Tile, rows: tuple[Pointer, ...], at: Value, panel_row: Pointer) -> Tile:
    """Adds the outer product of element `at` of each row and a row of the panel."""
    assert tile[0].lanes
    b = panel_row.load(tile[0].lanes)
    return tuple(fma(b, row[at], total) for row, total in zip(rows, tile, strict=True))


@staged
def store_tile(
    tile: Tile, first: Pointer, stride: Value, rows: Value, columns: Value, add: Value
) -> None:
    """Writes, or adds, as much of the tile as lies inside the result."""
    with builder().if_else(add.ir) as branches:
        for branch, adding in zip(branches, (True, False), strict=True):
            with branch:
                for row, total in enumerate(tile):
                    assert total.lanes
                    with builder().if_then((rows > row).ir, likely=True):
                        place = first + stride * row
                        if adding:
                            total += emit_load(place, columns, total.lanes, 0)
                        emit_store(place, columns, total)


class MatmulArgs(NamedTuple):
    a: Floats
    b: Floats
    c: Floats
    batch_offsets: Integers  # of a, b and c, for each matrix of the batch
    rows: int
    columns: int
    depth: int
    a_row_stride: int
    a_depth_stride: int
    b_panel_stride: int
    b_row_stride: int
    c_row_stride: int
    block_rows: int
    block_columns: int
    block_depth: int
    blocks: int
    blocks_per_chunk: int


@inline
def _multiply_tile(
    tile: Tile, args: MatmulArgs, offsets: Integers, row: int, column: int, start: int
) -> None:
    """One tile of the result, over the block of depth that begins at `start`."""
    rows = args.rows - row
    a_rows = tile_rows(args.a + offsets[0] + row * args.a_row_stride, args.a_row_stride, rows)
    panel = args.b + offsets[1] + column // PANEL * args.b_panel_stride
    for k in range(start, least(start + args.block_depth, args.depth)):
        tile = multiply_add(tile, a_rows, k * args.a_depth_stride, panel + k * args.b_row_stride)
    corner = args.c + offsets[2] + row * args.c_row_stride + column
    store_tile(tile, corner, args.c_row_stride, rows, args.columns - column, start > 0)


@inline
def _multiply_block(args: MatmulArgs, offsets: Integers, top: int, left: int, start: int) -> None:
    for row in range(top, least(top + args.block_rows, args.rows), TILE_ROWS):
        for column in range(left, least(left + args.block_columns, args.columns), PANEL):
            columns = least(args.columns - column, PANEL)
            if columns > 3 * LANES:
                _multiply_tile(zero_tile(PANEL), args, offsets, row, column, start)
            elif columns > 2 * LANES:
                _multiply_tile(zero_tile(_THREE_VECTORS), args, offsets, row, column, start)
            elif columns > LANES:
                _multiply_tile(zero_tile(_TWO_VECTORS), args, offsets, row, column, start)
            else:
                _multiply_tile(zero_tile(LANES), args, offsets, row, column, start)


@kernel
def matmul(args: MatmulArgs, chunk: int, scratch: Floats) -> None:
    row_blocks = count_blocks(args.rows, args.block_rows)
    column_blocks = count_blocks(args.columns, args.block_columns)
    first = chunk * args.blocks_per_chunk
    for block in range(first, least(first + args.blocks_per_chunk, args.blocks)):
        top = block % row_blocks * args.block_rows
        left = block // row_blocks % column_blocks * args.block_columns
        offsets = args.batch_offsets + 3 * (block // (row_blocks * column_blocks))
        for layer in range(count_blocks(args.depth, args.block_depth)):
            _multiply_block(args, offsets, top, left, layer * args.block_depth)


def tile_cycles(rows: int, columns: int, depth: int) -> float:
    """Roughly what a product costs. Loads, not arithmetic, limit a tile of one vector."""
    vectors = max(ceil_div(columns, LANES), 1.5)
    return round_up(rows, TILE_ROWS) * vectors * (depth + 4) / 2


def even_blocks(length: int, limit: int, multiple: int) -> int:
    """The size that cuts `length` into equal blocks of about `limit` at most."""
    return round_up(ceil_div(length, ceil_div(length, max(limit, 1))), multiple)


def multiply(a: View, b: Panels, c: View) -> Instruction:
    """c = a @ b. The rows of c have unit stride, and no size is zero."""
    (rows, depth), columns = a.shape[-2:], c.shape[-1]
    block_depth = even_blocks(depth, _MAX_BLOCK_DEPTH, 1)
    block_columns = even_blocks(columns, _BLOCK_ELEMENTS // block_depth, PANEL)
    tiles = chunk_size(ceil_div(rows, TILE_ROWS), tile_cycles(1, block_columns, depth))
    block_rows = TILE_ROWS * tiles
    offsets = np.stack([a.batch_offsets(2), b.batch_offsets, c.batch_offsets(2)], axis=1)
    blocks = len(offsets) * ceil_div(rows, block_rows) * ceil_div(columns, block_columns)
    per_chunk = chunk_size(blocks, tile_cycles(block_rows, min(block_columns, columns), depth))
    args = MatmulArgs(
        a=a,
        b=b.view,
        c=c,
        batch_offsets=offsets,
        rows=rows,
        columns=columns,
        depth=depth,
        a_row_stride=a.strides[-2],
        a_depth_stride=a.strides[-1],
        b_panel_stride=b.panel_stride,
        b_row_stride=b.row_stride,
        c_row_stride=c.strides[-2],
        block_rows=block_rows,
        block_columns=block_columns,
        block_depth=block_depth,
        blocks=blocks,
        blocks_per_chunk=per_chunk,
    )
    return Instruction(matmul, args, ceil_div(blocks, per_chunk))
