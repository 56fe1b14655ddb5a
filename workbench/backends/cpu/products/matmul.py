"""Matrix products, and so also convolutions.

A product is cut into blocks that fit the caches, those into strips one panel wide, and those into
tiles. A tile is summed over one layer of the depth at a time, in scratch memory. When it is whole,
and still in the nearest cache, the epilogue takes it through any elementwise work to its place.
"""

from functools import cache, lru_cache
from typing import NamedTuple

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
    Fetches,
    Reach,
    block_lengths,
    fetches_of,
    roughly,
    tile_cycles,
)
from workbench.backends.cpu.products.dots import Dot
from workbench.backends.cpu.products.epilogues import Epilogue
from workbench.backends.cpu.products.panels import Panels
from workbench.backends.cpu.products.tiles import Gathering, OperandAccess, Tile
from workbench.backends.cpu.products.zero_rows import LiveAxis
from workbench.sizes.arithmetic import is_symbolic, late, late_fields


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
    decoder: int  # the routine that brings each layer of B into scratch, or 0
    decoder_stride: int
    order: Integers  # a `_StripOrder`
    strip_count: int
    chunks: int
    tiles: Integers  # the routine for each kind
    epilogue: int
    placements: Integers
    rows: int
    live_rows: Integers  # as in `LiveAxis`
    columns: int
    panel: int
    # As in `Blocking` and `Fetches`:
    tile_rows: int
    block_rows: int
    layer: int
    fetches: ShortIntegers
    rows_for_b: int


class _StripOrder(NamedTuple):
    """Half by half of the rows, matrix by matrix, band by band of panels, and then downward."""

    upper_strips: int
    upper_blocks: int
    lower_blocks: int
    panels: int
    band: int
    batch: int
    parts: int
    depth: int
    live_depth: Integers
    a_batch_offsets: Integers
    b_batch_offsets: Integers
    panel_stride: int
    lanewise: int


_read_order = record_reader(_StripOrder)


@inline
def _strip_at(args: MatmulArgs, index: int) -> Strip:
    order = _read_order(address_of(args.order))
    is_lower = index >= order.upper_strips
    index -= is_lower * order.upper_strips
    blocks = order.lower_blocks if is_lower else order.upper_blocks
    matrix, within = index // (blocks * order.panels), index % (blocks * order.panels)
    first, within = within // (blocks * order.band) * order.band, within % (blocks * order.band)
    band = least(order.band, order.panels - first)
    top = (within // band + is_lower * order.upper_blocks) * args.block_rows
    panel = first + within % band
    part, sample = matrix // order.batch, matrix % order.batch
    live = order.live_depth[0]
    depth = least(order.depth, live if live > order.parts else order.parts)  # no part is empty
    start, stop = part * depth // order.parts, (part + 1) * depth // order.parts
    a = order.a_batch_offsets[sample] + panel * args.panel * order.lanewise
    b = order.b_batch_offsets[sample] + panel * order.panel_stride
    return Strip(matrix, top, panel * args.panel, start, stop, a, b)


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
    dense_b = scratch if args.gathers or args.decoder else b + b_steps[0]
    live = args.live_rows[0]
    if args.decoder and strip.top < live:
        layer = strip.left, depth, columns, args.decoder_stride
        call_address(args.decoder, (b, b_steps, *layer, scratch, args.panel))
    layered = strip.stop - strip.start > args.layer
    next_a = args.a + later.a + args.a_row_offsets[later.top] + args.a_depth_offsets[later_start]
    next_b = args.b + later.b + args.b_depth_offsets[later_start]

    row, fetches = strip.top, args.fetches
    while row < bottom:
        rows = least(args.tile_rows, bottom - row)
        steps = depth if row < live else 0
        operands = a, args.a_row_offsets + row, a_steps, dense_b, b, b_steps, steps, columns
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
    first = chunk * count // chunks
    strip = _strip_at(args, first)
    for index in range(first, (chunk + 1) * count // chunks):
        following, start = _strip_at(args, least(index + 1, count - 1)), strip.start
        while start < strip.stop:
            # The next layer is this strip's, or the first of the next strip.
            last = start + args.layer >= strip.stop
            later = following if last else strip
            later_start = following.start if last else start + args.layer
            _multiply_layer(args, strip, start, later, later_start, scratch)
            start += args.layer
        strip = following


@cache
def _tile(
    height: int, width: int, pitch: int, bundle: int, gathers: bool, lanewise: bool, dot: Dot
) -> int:
    reading, gathering = OperandAccess.BROADCAST, Gathering.NONE
    if lanewise:
        reading = OperandAccess.RAGGED_LANES if width % LANES else OperandAccess.LANES
    if gathers:
        gathering = Gathering.RAGGED if width % LANES else Gathering.WHOLE
    return Tile(height, ceil_div(width, LANES), pitch, reading, gathering, bundle, dot).address


class _Form(NamedTuple):
    """What is fixed about a product, whatever its sizes."""

    reach: Reach
    bundle: int
    group: int
    dot: Dot
    lanewise: bool
    finishing: float
    """What the epilogue costs for one element."""
    varies: bool


@lru_cache(1024)
def _tiles(
    heights: frozenset[tuple[int, bool]], columns: int, panel: int, gathered: int, form: _Form
) -> Array:
    """The routine for each kind of tile. Kinds that never occur are not compiled, and stay null."""
    routines = [0] * (_kind_of_tile(max(heights)[0], narrow=True, atop=True) + 1)
    pitch = panel * form.bundle // LANES
    for width in block_lengths(columns, panel):
        for height, atop in heights:
            gathers = atop and bool(gathered)
            routine = _tile(height, width, pitch, form.bundle, gathers, form.lanewise, form.dot)
            routines[_kind_of_tile(height, width < panel, atop)] = routine
    return np.array(routines, INT64)


class _Cut(NamedTuple):
    upper_strips: int
    upper_blocks: int
    lower_blocks: int
    panels: int
    band: int
    strip_count: int
    chunks: int
    tiles: Array
    tile_rows: int
    block_rows: int
    layer: int
    fetches: Array
    rows_for_b: int


@lru_cache(1024)
def _blocked(
    form: _Form, rows: int, columns: int, depth: int, panel: int, read_by_all: int
) -> tuple[Blocking, Fetches, float]:
    """With the cycles of a strip."""
    block = Blocking.of(rows, columns, depth, form.bundle, bool(read_by_all), form.group)
    loads = 2 if form.lanewise else 1  # a lanewise tile loads a vector of A for every product
    cycles = loads * tile_cycles(block.rows, panel, form.bundle * depth)
    fetches = fetches_of(form.reach, block.rows, block.layer, block.tile_rows)
    return block, fetches, cycles + form.finishing * block.rows * panel


@late
def _cut(
    form: _Form,
    matrices: int,
    rows: int,
    columns: int,
    depth: int,
    panel: int,
    gathered: int,
    read_by_all: int,
) -> _Cut:
    """It runs for every new size, so most of it is looked up."""
    rough = roughly(rows) if form.varies else rows
    block, fetches, cycles = _blocked(form, rough, columns, depth, panel, read_by_all)
    tall, blocks, panels = block.tile_rows, -(-rows // block.rows), -(-columns // panel)
    upper = (blocks + 1) // 2 if block.in_halves else blocks
    band, across = panels if block.by_rows else block.columns // panel, matrices * panels
    heights = _heights(min(rows, block.rows), (rows - 1) % block.rows + 1, tall)
    tiles, strips = _tiles(heights, columns, panel, gathered, form), blocks * across
    order = upper * across, upper, blocks - upper, panels, band
    return _Cut(
        *order, strips, chunk_count(strips, cycles), tiles, tall, block.rows, block.layer, *fetches
    )


@lru_cache(4096)
def _heights(first: int, last: int, tall: int) -> frozenset[tuple[int, bool]]:
    """Of the tiles in blocks of these lengths, and whether they are a block's first."""
    return frozenset(
        (min(tall, length - row), row == 0)
        for length in (first, last)
        for row in (0, tall, (length - 1) // tall * tall)
        if row < length
    )


def multiply(
    a: Grid, b: Panels, epilogue: Epilogue, lanewise: bool, down: LiveAxis, along: LiveAxis
) -> Instruction:
    """The epilogue's views have the row axes of `a`, and one axis of columns. No size is zero.

    If their batch is some times that of `a`, they receive that many partial sums. `down` is its
    rows, and `along` its depth.
    """
    a = a.every(b.bundle)
    (batch, rows, depth), (matrices, _, columns) = (
        a.shape,
        Grid(epilogue.outputs[0], a.row_axes).shape,
    )
    parts = matrices // batch
    form = _Form(
        Reach.of(a, b), b.bundle, b.group, b.dot, lanewise, epilogue.cycles(1), is_symbolic(rows)
    )
    sizes = matrices, rows, columns, ceil_div(depth, parts), b.width
    cut = late_fields(_cut(form, *sizes, b.gathered, b.read_by_all))
    operands = a.batch_offsets, b.batch_offsets, b.panel_stride, int(lanewise)
    order = _StripOrder(*cut[:5], batch, parts, depth, along.live, *operands)
    routine, placements = epilogue.routine(a.row_axes, down.sorted)
    args = MatmulArgs(
        a=a.view,
        a_row_offsets=down.sorted(a.row_offsets),
        a_depth_offsets=along.sorted(a.column_offsets),
        b=b.view,
        b_depth_offsets=along.sorted(b.row_offsets),
        gathers=b.gathered,
        decoder=b.decoder,
        decoder_stride=b.decoder_stride,
        order=order,
        strip_count=cut.strip_count,
        chunks=cut.chunks,
        tiles=cut.tiles,
        epilogue=routine.address,
        placements=placements,
        rows=rows,
        live_rows=down.live,
        columns=columns,
        panel=b.width,
        tile_rows=cut.tile_rows,
        block_rows=cut.block_rows,
        layer=cut.layer,
        fetches=cut.fetches,
        rows_for_b=cut.rows_for_b,
    )
    name = " ".join(["lanewise " * lanewise + b.prefix + "matmul", *epilogue.expression.names])
    return Instruction(matmul, args, cut.chunks, epilogue.overwrites(a.view, b.view), name)
