"""Matrix products, and so also convolutions.

The kernel cuts a product into blocks that fit the caches, and those into tiles. A tile is summed
over one layer of the depth at a time, in scratch memory. When it is whole, and still in the nearest
cache, the epilogue takes it through any elementwise work to its place.
"""

from typing import NamedTuple

import numpy as np

from workbench.arrays import FLOAT32
from workbench.kernels.blocking import LAYER_ELEMENTS, Blocking, tile_cycles
from workbench.kernels.codegen.staging import inline
from workbench.kernels.codegen.target import LANES
from workbench.kernels.grids import Grid
from workbench.kernels.kernel import (
    Floats,
    Instruction,
    Integers,
    address_of,
    call_address,
    ceil_div,
    chunk_size,
    kernel,
    overwrites,
    record_reader,
)
from workbench.kernels.loops import Access, Epilogue, Placement
from workbench.kernels.outlets import Outlet
from workbench.kernels.panels import Panels, panel_width
from workbench.kernels.simd import count_blocks, least, load, store
from workbench.kernels.tiles import Reading, Tile
from workbench.kernels.views import View


class Product(NamedTuple):
    """One matrix of a batch, over a range of the depth: its offsets, and that range."""

    a: int
    b: int
    start: int
    stop: int


class MatmulArgs(NamedTuple):
    a: Floats
    a_row_offsets: Integers
    a_depth_offsets: Integers
    a_column_stride: int  # 1 in a lanewise product, and otherwise 0
    b: Floats
    b_depth_offsets: Integers
    b_panel_stride: int
    gathered_offsets: Integers  # of the rows of a layer that is first copied to scratch, or null
    products: Integers
    tiles: Integers  # the routines: for a whole tile, the lowest, the last panel's, and its lowest
    epilogue: int
    placements: Integers
    rows: int
    columns: int
    panel: int
    # As in `Blocking`:
    tile_rows: int
    block_rows: int
    block_columns: int
    layer: int
    by_rows: int
    fetches: Integers
    blocks: int
    blocks_per_chunk: int


_read_product = record_reader(Product)
_PRODUCT_WORDS = len(Product._fields)


@inline
def _multiply_panel(args: MatmulArgs, matrix: int, top: int, left: int, scratch: Floats) -> None:
    product = _read_product(address_of(args.products + matrix * _PRODUCT_WORDS))
    bottom = least(top + args.block_rows, args.rows)
    columns = least(args.panel, args.columns - left)
    a = args.a + product.a + left * args.a_column_stride
    b = args.b + product.b + left // args.panel * args.b_panel_stride
    tiles, width = args.tiles + 2 * (columns < args.panel), count_blocks(columns, LANES) * LANES
    layered = product.stop - product.start > args.layer

    start = product.start
    while start < product.stop:
        depth = least(args.layer, product.stop - start)
        a_steps, b_steps = args.a_depth_offsets + start, args.b_depth_offsets + start
        resume, last = start - product.start, start + depth == product.stop
        # After its last layer comes the next panel's first.
        ahead = b + (
            args.b_panel_stride + args.b_depth_offsets[product.start] if last else b_steps[depth]
        )
        layer, row, fetches = b, top, args.fetches
        if address_of(args.gathered_offsets):
            for k in range(depth):
                for at in range(0, columns, LANES):
                    vector = load(b + b_steps[k] + at, columns - at, LANES, 0)
                    store(scratch + k * args.panel + at, LANES, vector)
            layer, b_steps = scratch, args.gathered_offsets
        while row < bottom:
            rows, a_rows = least(args.tile_rows, bottom - row), args.a_row_offsets + row
            sums = scratch + LAYER_ELEMENTS + (row - top) * width * layered
            call_address(
                tiles[1 if rows < args.tile_rows else 0],
                (a, a_rows, a_steps, layer, b_steps, depth, columns, sums, resume, ahead, fetches),
            )
            if last:
                place = sums, width, args.placements, matrix, row, rows, left, columns
                call_address(args.epilogue, place)
            row, fetches = row + rows, fetches + args.layer
        start += depth


@kernel
def matmul(args: MatmulArgs, chunk: int, scratch: Floats) -> None:
    down = count_blocks(args.rows, args.block_rows)
    across = count_blocks(args.columns, args.block_columns)
    first = chunk * args.blocks_per_chunk
    for block in range(first, least(first + args.blocks_per_chunk, args.blocks)):
        matrix, index = block // (down * across), block % (down * across)
        row, column = (
            (index // across, index % across) if args.by_rows else (index % down, index // down)
        )
        left = column * args.block_columns
        right = least(left + args.block_columns, args.columns)
        while left < right:
            _multiply_panel(args, matrix, row * args.block_rows, left, scratch)
            left += args.panel


def _tiles(block: Blocking, rows: int, columns: int, bundle: int, lanewise: bool) -> list[int]:
    routines = []
    for width in (min(panel_width(columns), columns), (columns - 1) % panel_width(columns) + 1):
        reading = Reading.BROADCAST
        if lanewise:
            reading = Reading.RAGGED_LANES if width % LANES else Reading.LANES
        for height in (block.tile_rows, (rows - 1) % block.tile_rows + 1):
            routines.append(Tile(height, ceil_div(width, LANES), reading, bundle).address)
    return routines


def _epilogue(outlet: Outlet, row_axes: int, tile_rows: int) -> tuple[Epilogue, list[object]]:
    views = (*outlet.inputs, *outlet.outputs)
    accesses, placements = [Access.UNIT], list[object]()
    for view in views:
        grid, stride = Grid(view, row_axes), 1 if view.is_unit(-1) else view.strides[-1]
        streams = stride == 1 and not view.repeats
        accesses.append(Access.STREAMED if streams else Access.by_stride(stride))
        tables = View.of(grid.batch_offsets), View.of(grid.row_offsets)
        placements += Placement(view, *tables, stride, int(grid.row_offsets[: tile_rows + 1][-1]))
    dtypes = (FLOAT32, *(view.dtype for view in views))
    return Epilogue(outlet.expression, dtypes, tuple(accesses)), placements


def multiply(a: Grid, b: Panels, outlet: Outlet, lanewise: bool) -> Instruction:
    """The outlet's views have the row axes of `a`, and one axis of columns. No size is zero.

    If their batch is some times that of `a`, they receive that many partial sums.
    """
    a = a.every(b.bundle)
    (batch, rows, depth), (matrices, _, columns) = (
        a.shape,
        Grid(outlet.outputs[0], a.row_axes).shape,
    )
    parts = matrices // batch
    bounds = np.arange(parts + 1) * depth // parts
    a_offsets, b_offsets = (np.tile(x.batch_offsets, parts) for x in (a, b))
    depths = bounds[:-1].repeat(batch), bounds[1:].repeat(batch)
    block = Blocking.of(rows, columns, ceil_div(depth, parts), b.bundle)
    blocks = matrices * block.blocks(rows, columns)
    cycles = tile_cycles(block.rows, min(block.columns, columns), b.bundle * depth // parts)
    per_chunk = chunk_size(blocks, cycles)
    epilogue, placements = _epilogue(outlet, a.row_axes, block.tile_rows)
    args = MatmulArgs(
        a=a.view,
        a_row_offsets=View.of(a.row_offsets),
        a_depth_offsets=View.of(a.column_offsets),
        a_column_stride=int(lanewise),
        b=b.view,
        b_depth_offsets=View.of(b.row_offsets),
        b_panel_stride=b.panel_stride,
        gathered_offsets=View.of(np.arange(block.layer) * panel_width(columns))
        if b.gathered
        else 0,
        products=View.of(np.stack([a_offsets, b_offsets, *depths], axis=1)),
        tiles=_tiles(block, rows, columns, b.bundle, lanewise),
        epilogue=epilogue.address,
        placements=placements,
        rows=rows,
        columns=columns,
        panel=panel_width(columns),
        tile_rows=block.tile_rows,
        block_rows=block.rows,
        block_columns=block.columns,
        layer=block.layer,
        by_rows=int(block.by_rows),
        fetches=View.of(block.fetches(b, columns)),
        blocks=blocks,
        blocks_per_chunk=per_chunk,
    )
    spare = [x for x in outlet.inputs if x.buffer not in (a.view.buffer, b.view.buffer)]
    name = " ".join(["lanewise matmul" if lanewise else "matmul", *outlet.expression.names])
    chunks = ceil_div(blocks, per_chunk)
    return Instruction(matmul, args, chunks, overwrites(spare, outlet.outputs), name)
