"""Matrix products, and so also convolutions.

A product is cut into blocks that fit the caches, those into strips one panel wide, and those into
tiles. A tile is summed over one layer of the depth at a time, in scratch memory. When it is whole,
and still in the nearest cache, the epilogue takes it through any elementwise work to its place.
"""

from typing import Any, NamedTuple

import numpy as np

from workbench.arrays import INT64, Array
from workbench.backends.cpu.codegen.simd import least, padded_width
from workbench.backends.cpu.codegen.staging import inline
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.grids import Grid
from workbench.backends.cpu.kernel import (
    Floats,
    Instruction,
    Integers,
    ShortIntegers,
    address_of,
    call_address,
    ceil_div,
    chunk_count,
    kernel,
    record_reader,
)
from workbench.backends.cpu.products.blocking import (
    LAYER_ELEMENTS,
    Blocking,
    block_lengths,
    tile_cycles,
)
from workbench.backends.cpu.products.epilogues import Epilogue
from workbench.backends.cpu.products.panels import Panels
from workbench.backends.cpu.products.tiles import Gathering, OperandAccess, Tile
from workbench.limits import require_memory
from workbench.sizes.arithmetic import late, late_fields


class Strip(NamedTuple):
    """One block's rows by one panel's columns, over a range of the depth."""

    matrix: int
    top: int
    left: int
    start: int
    stop: int
    a: int  # the offsets of its operands
    b: int


class MatmulArgs(NamedTuple):
    a: Floats
    a_row_offsets: Integers
    a_depth_offsets: Integers
    b: Floats
    b_depth_offsets: Integers
    gathers: int  # whether a strip's first tile copies each layer of B to scratch, for the others
    strips: Integers  # in running order, and one more to look ahead to
    strip_count: int
    chunks: int
    tiles: Integers  # the routine for each kind
    epilogue: int
    placements: Integers
    rows: int
    columns: int
    panel: int
    # As in `Blocking` and `Fetches`:
    tile_rows: int
    block_rows: int
    layer: int
    fetches: ShortIntegers
    rows_for_b: int


_read_strip = record_reader(Strip)
_STRIP_WORDS = len(Strip._fields)


def _kind_of_tile(rows: int, narrow: bool, atop: bool) -> int:
    """A number for its height, and for whether it is cut short at the right and starts a strip."""
    return 4 * (rows - 1) + 2 * narrow + atop


_kind = inline(_kind_of_tile)


@inline
def _multiply_layer(
    args: MatmulArgs, strip: Strip, start: int, later: Strip, later_start: int, scratch: Floats
) -> None:
    """Sums a strip's tiles over the layer at `start`, while they fetch that at `later_start`."""
    depth = least(args.layer, strip.stop - start)
    bottom = least(strip.top + args.block_rows, args.rows)
    columns = least(args.panel, args.columns - strip.left)
    width = padded_width(columns)
    a, a_steps = args.a + strip.a, args.a_depth_offsets + start
    b, b_steps = args.b + strip.b, args.b_depth_offsets + start
    dense_b = scratch if args.gathers else b + b_steps[0]
    layered = strip.stop - strip.start > args.layer
    next_a = args.a + later.a + args.a_row_offsets[later.top] + args.a_depth_offsets[later_start]
    next_b = args.b + later.b + args.b_depth_offsets[later_start]

    row, fetches = strip.top, args.fetches
    while row < bottom:
        rows = least(args.tile_rows, bottom - row)
        operands = a, args.a_row_offsets + row, a_steps, dense_b, b, b_steps, depth, columns
        sums = scratch + LAYER_ELEMENTS + (row - strip.top) * width * layered
        ahead = next_b if row - strip.top < args.rows_for_b else next_a
        tile = args.tiles[_kind(rows, columns < args.panel, row == strip.top)]
        call_address(tile, (*operands, sums, start - strip.start, ahead, fetches))
        if start + depth == strip.stop:
            corner = strip.matrix, row, strip.left
            following = strip.matrix, row + rows, strip.left
            if row + rows == bottom:
                following = later.matrix, later.top, later.left
            place = sums, width, args.placements, rows, columns
            call_address(args.epilogue, (*place, *corner, *following))
        row, fetches = row + rows, fetches + args.layer


@kernel
def matmul(args: MatmulArgs, chunk: int, scratch: Floats) -> None:
    count, chunks = args.strip_count, args.chunks
    for index in range(chunk * count // chunks, (chunk + 1) * count // chunks):
        strip = _read_strip(address_of(args.strips + index * _STRIP_WORDS))
        start = strip.start
        while start < strip.stop:
            # The next layer is this strip's, or the first of the next strip.
            last = start + args.layer >= strip.stop
            later = _read_strip(address_of(args.strips + (index + last) * _STRIP_WORDS))
            later_start = later.start if last else start + args.layer
            _multiply_layer(args, strip, start, later, later_start, scratch)
            start += args.layer


def _strips(a: Grid, b: Panels, corners: Array, parts: int, lanewise: bool) -> Array:
    """A table of `Strip`s: each of the corners, in each matrix, for each part of the depth."""
    batch, _, depth = a.shape
    require_memory(
        2 * parts * batch * corners.shape[1] * _STRIP_WORDS * INT64.itemsize, "A table of offsets"
    )
    matrix: Any = np.arange(parts * batch)[:, None]
    part, sample = np.divmod(matrix, batch)
    top, left = corners
    fields = Strip(
        matrix,
        top,
        left,
        start=part * depth // parts,
        stop=(part + 1) * depth // parts,
        a=a.batch_offsets[sample] + left * lanewise,
        b=b.batch_offsets[sample] + left // b.width * b.panel_stride,
    )
    return np.stack(np.broadcast_arrays(*fields), axis=-1).reshape(-1, _STRIP_WORDS)


def _tiles(block: Blocking, rows: int, columns: int, b: Panels, lanewise: bool) -> list[int]:
    """The routine for each kind of tile. Kinds that never occur are not compiled, and stay null."""

    def tile(width: int, height: int, gathers: bool) -> int:
        reading, gathering = OperandAccess.BROADCAST, Gathering.NONE
        if lanewise:
            reading = OperandAccess.RAGGED_LANES if width % LANES else OperandAccess.LANES
        if gathers:
            gathering = Gathering.RAGGED if width % LANES else Gathering.WHOLE
        pitch = b.width * b.bundle // LANES
        return Tile(height, ceil_div(width, LANES), pitch, reading, gathering, b.bundle).address

    routines = [0] * (_kind_of_tile(block.tile_rows, narrow=True, atop=True) + 1)
    heights = {
        (min(block.tile_rows, length - row), row == 0)
        for length in block_lengths(rows, block.rows)
        for row in range(0, length, block.tile_rows)
    }
    for width in block_lengths(columns, b.width):
        for height, atop in heights:
            kind = _kind_of_tile(height, width < b.width, atop)
            routines[kind] = tile(width, height, atop and bool(b.gathered))
    return routines


class _Cut(NamedTuple):
    strips: Array
    strip_count: int
    chunks: int
    tiles: Array
    tile_rows: int
    block_rows: int
    layer: int
    fetches: Array
    rows_for_b: int


@late
def _cut(a: Grid, b: Panels, columns: int, parts: int, lanewise: bool, finishing: float) -> _Cut:
    """`finishing` is what the epilogue costs for one element."""
    _, rows, depth = a.shape
    block = Blocking.of(rows, columns, ceil_div(depth, parts), b.bundle, bool(b.read_by_all))
    halves = [_strips(a, b, corners, parts, lanewise) for corners in block.corners(rows, columns)]
    strips = np.concatenate([*halves, halves[-1][-1:]])
    loads = 2 if lanewise else 1  # a lanewise tile loads a vector of A for every multiplication
    cycles = loads * tile_cycles(block.rows, b.width, b.bundle * depth // parts)
    chunks = chunk_count(len(strips) - 1, cycles + finishing * block.rows * b.width)
    tiles = np.array(_tiles(block, rows, columns, b, lanewise), INT64)
    sizes = block.tile_rows, block.rows, block.layer
    return _Cut(strips, len(strips) - 1, chunks, tiles, *sizes, *block.fetches(a, b))


def multiply(a: Grid, b: Panels, epilogue: Epilogue, lanewise: bool) -> Instruction:
    """The epilogue's views have the row axes of `a`, and one axis of columns. No size is zero.

    If their batch is some times that of `a`, they receive that many partial sums.
    """
    a = a.every(b.bundle)
    (batch, rows, _), (matrices, _, columns) = a.shape, Grid(epilogue.outputs[0], a.row_axes).shape
    operands = a.anywhere, b._replace(view=b.view.anywhere)
    cut = late_fields(_cut(*operands, columns, matrices // batch, lanewise, epilogue.cycles(1)))
    routine, placements = epilogue.routine(a.row_axes)
    args = MatmulArgs(
        a=a.view,
        a_row_offsets=a.row_offsets,
        a_depth_offsets=a.column_offsets,
        b=b.view,
        b_depth_offsets=b.row_offsets,
        gathers=b.gathered,
        strips=cut.strips,
        strip_count=cut.strip_count,
        chunks=cut.chunks,
        tiles=cut.tiles,
        epilogue=routine.address,
        placements=placements,
        rows=rows,
        columns=columns,
        panel=b.width,
        tile_rows=cut.tile_rows,
        block_rows=cut.block_rows,
        layer=cut.layer,
        fetches=cut.fetches,
        rows_for_b=cut.rows_for_b,
    )
    name = " ".join(["lanewise matmul" if lanewise else "matmul", *epilogue.expression.names])
    return Instruction(matmul, args, cut.chunks, epilogue.overwrites(a.view, b.view), name)
