"""Matrix products, and so also convolutions, accumulated in a tile of registers.

The tile spans one *panel* of columns. Each step loads one row of the panel of B, and broadcasts
one element of A per row of the tile. So A may be any `Grid`, and only B needs unit stride, which
`packing` gives it where it has not.

A *lanewise* product has a separate A for each column, which is a depthwise convolution:
c[row, column] = Σ a[row, k, column] * b[k, column]. It loads vectors where the other broadcasts.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from workbench.arrays import Array, round_up
from workbench.kernels.codegen.pointers import Pointer, first_lanes
from workbench.kernels.codegen.staging import inline, staged
from workbench.kernels.codegen.target import LANES, REGISTERS
from workbench.kernels.codegen.values import Value, fma
from workbench.kernels.grids import Grid
from workbench.kernels.kernel import (
    Floats,
    Instruction,
    Integers,
    NativeFunction,
    address_of,
    ceil_div,
    chunk_size,
    kernel,
    record_reader,
)
from workbench.kernels.simd import count_blocks, least
from workbench.kernels.tiles import TILE_ROWS, Rows, Tile, store_tile, tile_rows, zero_tile
from workbench.kernels.views import View

# The tile takes 24 of 32 registers or 12 of 16; the rest hold a row of B and a broadcast.
PANEL = LANES * REGISTERS // 8
_TWO_VECTORS, _THREE_VECTORS = min(2 * LANES, PANEL), min(3 * LANES, PANEL)
# A block of B stays in the second-level cache while the rows of A stream past it.
_BLOCK_ELEMENTS = 64 * 1024
_MAX_BLOCK_DEPTH = 1024
# If B is larger than a block, this many rows share the cost of fetching each.
_ROWS_PER_FETCH = 16 * TILE_ROWS
_ENOUGH_BLOCKS = 16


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
        return cls(b, Grid(b).batch_offsets, PANEL, b.strides[-2])


class Product(NamedTuple):
    """One matrix of a batch, over a range of the depth: its offsets, and that range."""

    a: int
    b: int
    c: int
    start: int
    stop: int


class MatmulArgs(NamedTuple):
    a: Floats
    b: Floats
    c: Floats
    products: Integers
    a_row_offsets: Integers
    a_depth_offsets: Integers
    c_row_offsets: Integers
    b_panel_stride: int
    b_row_stride: int
    rows: int
    columns: int
    block_rows: int
    block_columns: int
    block_depth: int
    blocks: int
    blocks_per_chunk: int


_read_product = record_reader(Product)
_PRODUCT_WORDS = len(Product._fields)


@staged
def multiply_add(tile: Tile, rows: Rows, at: Value, panel_row: Pointer) -> Tile:
    """Adds the outer product of element `at` of each row and a row of the panel."""
    assert tile[0].lanes
    b = panel_row.load(tile[0].lanes)
    return tuple(fma(b, row[at], total) for row, total in zip(rows, tile, strict=True))


@staged
def multiply_add_lanes(tile: Tile, rows: Rows, at: Value, b_row: Pointer, columns: Value) -> Tile:
    """Adds the vector at `at` in each row times a row of B. A constant `columns` needs no mask."""
    mask, b = first_lanes(columns, LANES), b_row.load(LANES)
    return tuple(fma((row + at).load(LANES, mask), b, c) for row, c in zip(rows, tile, strict=True))


@inline
def _multiply_tile(
    tile: Tile, args: MatmulArgs, product: Product, row: int, column: int, start: int
) -> None:
    """One tile of the result, over the block of depth that begins at `start`."""
    rows, columns = args.rows - row, args.columns - column
    a_rows = tile_rows(args.a + product.a, args.a_row_offsets + row, rows)
    panel = args.b + product.b + column // PANEL * args.b_panel_stride
    for k in range(start, least(start + args.block_depth, product.stop)):
        tile = multiply_add(tile, a_rows, args.a_depth_offsets[k], panel + k * args.b_row_stride)
    c = args.c + product.c + column
    store_tile(tile, c, args.c_row_offsets + row, rows, columns, start > product.start)


@inline
def _multiply_panel(args: MatmulArgs, product: Product, row: int, column: int, start: int) -> None:
    columns = least(args.columns - column, PANEL)
    if columns > 3 * LANES:
        _multiply_tile(zero_tile(PANEL), args, product, row, column, start)
    elif columns > 2 * LANES:
        _multiply_tile(zero_tile(_THREE_VECTORS), args, product, row, column, start)
    elif columns > LANES:
        _multiply_tile(zero_tile(_TWO_VECTORS), args, product, row, column, start)
    else:
        _multiply_tile(zero_tile(LANES), args, product, row, column, start)


@inline
def _multiply_lanes(args: MatmulArgs, product: Product, row: int, left: int, start: int) -> None:
    rows, stop = args.rows - row, least(start + args.block_depth, product.stop)
    for column in range(left, least(left + PANEL, args.columns), LANES):
        tile, columns = zero_tile(LANES), args.columns - column
        a_rows = tile_rows(args.a + product.a + column, args.a_row_offsets + row, rows)
        b = args.b + product.b + left // PANEL * args.b_panel_stride + (column - left)
        for k in range(start, stop):
            at, b_row = args.a_depth_offsets[k], b + k * args.b_row_stride
            if columns >= LANES:
                tile = multiply_add_lanes(tile, a_rows, at, b_row, LANES)
            else:
                tile = multiply_add_lanes(tile, a_rows, at, b_row, columns)
        c = args.c + product.c + column
        store_tile(tile, c, args.c_row_offsets + row, rows, columns, start > product.start)


def _blocked(name: str, multiply_panel: Callable[..., None]) -> NativeFunction:
    def over_blocks(args: MatmulArgs, chunk: int, scratch: Floats) -> None:
        down = count_blocks(args.rows, args.block_rows)
        across = count_blocks(args.columns, args.block_columns)
        first = chunk * args.blocks_per_chunk
        for block in range(first, least(first + args.blocks_per_chunk, args.blocks)):
            top, left = block % down * args.block_rows, block // down % across * args.block_columns
            product = _read_product(
                address_of(args.products + block // (down * across) * _PRODUCT_WORDS)
            )
            for layer in range(count_blocks(product.stop - product.start, args.block_depth)):
                start = product.start + layer * args.block_depth
                for row in range(top, least(top + args.block_rows, args.rows), TILE_ROWS):
                    for column in range(
                        left, least(left + args.block_columns, args.columns), PANEL
                    ):
                        multiply_panel(args, product, row, column, start)

    return kernel(over_blocks, name)


MATMUL = _blocked("matmul", _multiply_panel)
LANEWISE = _blocked("lanewise_matmul", _multiply_lanes)


def tile_cycles(rows: int, columns: int, depth: int) -> float:
    """Roughly what a product costs. Loads, not arithmetic, limit a tile of one vector."""
    vectors = max(ceil_div(columns, LANES), 1.5)
    return round_up(rows, TILE_ROWS) * vectors * (depth + 4) / 2


def _even_blocks(length: int, limit: int, multiple: int) -> int:
    """The size that cuts `length` into equal blocks of about `limit` at most."""
    return round_up(ceil_div(length, ceil_div(length, max(limit, 1))), multiple)


class _Blocking(NamedTuple):
    rows: int
    columns: int
    depth: int

    @classmethod
    def of(cls, rows: int, columns: int, depth: int) -> "_Blocking":
        block_depth = _even_blocks(depth, _MAX_BLOCK_DEPTH, 1)
        block_columns = _even_blocks(columns, _BLOCK_ELEMENTS // block_depth, PANEL)
        tile = tile_cycles(1, min(block_columns, columns), depth)
        block_rows = TILE_ROWS * chunk_size(ceil_div(rows, TILE_ROWS), tile)
        if depth > block_depth:
            block_rows = _even_blocks(rows, max(block_rows, _ROWS_PER_FETCH), TILE_ROWS)
        return cls(block_rows, block_columns, block_depth)

    def blocks(self, rows: int, columns: int) -> int:
        return ceil_div(rows, self.rows) * ceil_div(columns, self.columns)


def depth_parts(a: Grid, columns: int) -> int:
    """Into how many partial sums to split a product that is too deep and small to share out."""
    batch, rows, depth = a.shape
    blocks = batch * _Blocking.of(rows, columns, depth).blocks(rows, columns)
    return max(1, min(_ENOUGH_BLOCKS // blocks, depth // _MAX_BLOCK_DEPTH))


def multiply(function: NativeFunction, a: Grid, b: Panels, c: Grid) -> Instruction:
    """c = a @ b. The columns of c have unit stride, and no size is zero.

    If the batch of c is some times that of a, it receives that many partial sums.
    """
    (batch, rows, depth), columns = a.shape, c.shape[2]
    parts = c.shape[0] // batch
    bounds = np.arange(parts + 1) * depth // parts
    a_offsets, b_offsets = (np.tile(x.batch_offsets, parts) for x in (a, b))
    depths = bounds[:-1].repeat(batch), bounds[1:].repeat(batch)
    block = _Blocking.of(rows, columns, depth)
    blocks = parts * batch * block.blocks(rows, columns)
    cycles = tile_cycles(block.rows, min(block.columns, columns), depth // parts)
    per_chunk = chunk_size(blocks, cycles)
    args = MatmulArgs(
        a=a.view,
        b=b.view,
        c=c.view,
        products=View.of(np.stack([a_offsets, b_offsets, c.batch_offsets, *depths], axis=1)),
        a_row_offsets=a.row_offsets,
        a_depth_offsets=a.column_offsets,
        c_row_offsets=c.row_offsets,
        b_panel_stride=b.panel_stride,
        b_row_stride=b.row_stride,
        rows=rows,
        columns=columns,
        block_rows=block.rows,
        block_columns=block.columns,
        block_depth=block.depth,
        blocks=blocks,
        blocks_per_chunk=per_chunk,
    )
    return Instruction(function, args, ceil_div(blocks, per_chunk))
