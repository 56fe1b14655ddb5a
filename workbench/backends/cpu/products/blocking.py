"""How a product is cut up to suit the caches, and what its tiles fetch ahead of time."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from workbench.arrays import CACHE_LINE, FLOAT32, INT64, Array, round_up
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.grids import Grid
from workbench.backends.cpu.kernel import SCRATCH_BYTES, ceil_div, chunk_size, power_of_two_within
from workbench.backends.cpu.products.panels import Panels, panel_width
from workbench.backends.cpu.products.tiles import STEPS_PER_FETCH, tallest_tile
from workbench.sizes.arithmetic import late, typical

# A layer of a panel stays in the nearest cache while the rows of a block stream past it.
LAYER_ELEMENTS = 4 * 1024
# A block's whole part of B stays in the second-level cache, from one block to the next.
_BLOCK_ELEMENTS = 64 * 1024
CACHED_B_ELEMENTS = 2 * _BLOCK_ELEMENTS
"""The most elements of a B that every thread can keep whole."""
PASSING_ON = 4
"""To take an element from the core that wrote it costs as much as to read this many weights."""
# This many tiles share the cost of fetching a layer.
_TILES_PER_LAYER = 24
_ENOUGH_BLOCKS = 16
_FURTHEST = 1024  # rows or steps of a block
_FEWEST_ROWS = 8  # of a half
_PART_FOR_SHARING, _PART_FOR_NEARNESS = 1024, 256  # the least depth of a partial sum
FLOATS_PER_LINE = CACHE_LINE // FLOAT32.itemsize


@late
def tile_cycles(rows: int, columns: int, depth: int) -> float:
    """Roughly what a product costs. Loads or latency, not arithmetic, limit a small tile."""
    vectors = max(ceil_div(columns, LANES), 1.5)
    return max(rows, 2) * vectors * (depth + 6) / 2


def even_blocks(length: int, limit: int, multiple: int) -> int:
    """The size that cuts `length` into equal blocks of about `limit` at most."""
    return round_up(ceil_div(length, ceil_div(length, max(limit, multiple))), multiple)


def roughly(rows: int) -> int:
    """Rounded up to four bits, so that products of many lengths share a blocking."""
    return round_up(rows, 1 << max(rows.bit_length() - 4, 0))


def block_lengths(length: int, size: int) -> set[int]:
    """Those that occur when `length` is cut into blocks of `size`: the first's and the last's."""
    return {min(size, length), (length - 1) % size + 1}


class Blocking(NamedTuple):
    tile_rows: int
    rows: int
    columns: int
    layer: int
    by_rows: bool
    """Whether neighbouring blocks, which go to one thread, share their rows of A."""
    in_halves: bool
    """Whether the rows form two nearly equal halves, and all matrices' upper halves run first."""

    @classmethod
    @lru_cache(1024)
    def of(
        cls,
        rows: int,
        columns: int,
        depth: int,
        bundle: int = 1,
        read_by_all: bool = False,
        steps: int = 1,
    ) -> "Blocking":
        """`depth` counts bundles. The rest is from B's `Panels`; `steps` make a group."""
        panel = panel_width(columns)
        in_halves = read_by_all and rows >= 2 * _FEWEST_ROWS
        rows_to_cut = ceil_div(rows, 2) if in_halves else rows
        tile_rows = even_blocks(rows_to_cut, tallest_tile(bundle * panel // LANES), 1)
        layer = even_blocks(depth, LAYER_ELEMENTS // (bundle * panel * steps) * steps, steps)
        tiles = chunk_size(ceil_div(rows, tile_rows), tile_cycles(tile_rows, panel, bundle * depth))
        room = (SCRATCH_BYTES // FLOAT32.itemsize - LAYER_ELEMENTS) // (panel * tile_rows)
        most_rows = min(max(tiles, _TILES_PER_LAYER), room) * tile_rows
        block_rows = even_blocks(rows_to_cut, most_rows, 1 if in_halves else tile_rows)
        # With few blocks of rows, the threads have to share out the columns.
        shared_out = columns * ceil_div(rows, block_rows) // _ENOUGH_BLOCKS
        block_columns = even_blocks(columns, min(_BLOCK_ELEMENTS // depth, shared_out), panel)
        by_rows = depth * columns <= CACHED_B_ELEMENTS or rows > 4 * columns
        return cls(tile_rows, block_rows, block_columns, layer, by_rows, in_halves)

    def blocks(self, rows: int, columns: int) -> int:
        return ceil_div(rows, self.rows) * ceil_div(columns, self.columns)


class Reach(NamedTuple):
    """Where the rows and steps of A, and the steps of B, lie near the corner of a block.

    It only steers fetching ahead, so one size stands for all.
    """

    rows: bytes
    steps: bytes
    b_steps: bytes
    b_row: tuple[int, int]

    @classmethod
    def of(cls, a: Grid, b: Panels) -> "Reach":
        tables = typical((a.row_offsets, a.column_offsets, b.row_offsets))
        rows, steps, b_steps = (table[:_FURTHEST].tobytes() for table in tables)
        return cls(rows, steps, b_steps, typical(b.row))


class Fetches(NamedTuple):
    """For each step of each tile, an offset in the next layer. Enough tiles cover all of it.

    A tile may use only one step's in `STEPS_PER_FETCH`, so those steps have the same.
    """

    offsets: Array
    rows_for_b: int
    """The tiles of a block's first rows fetch B, and the others A."""


@lru_cache(1024)  # products of many lengths have the same blocks
def fetches_of(reach: Reach, rows: int, layer: int, tile_rows: int) -> Fetches:
    down, along, b_down = (
        np.resize(np.frombuffer(offsets, INT64), count)
        for offsets, count in zip(reach[:3], (rows, layer, layer), strict=True)
    )
    tiles, (width, stride) = ceil_div(rows, tile_rows), reach.b_row
    of_a, of_b = _lines(down, along), _lines(b_down, np.arange(width) * stride)
    fair = tiles * len(of_b) // (len(of_a) + len(of_b))
    for_b = min(max(fair, ceil_div(len(of_b), ceil_div(layer, STEPS_PER_FETCH))), tiles)
    offsets = _spread(of_b, for_b, layer), _spread(of_a, tiles - for_b, layer)
    return Fetches(np.concatenate(offsets), for_b * tile_rows)


def _lines(rows: Array, columns: Array) -> Array:
    """An offset in each cache line of a matrix, in the order of memory."""
    down, across = (np.array([*{*(x // FLOATS_PER_LINE).tolist()}]) for x in (rows, columns))
    return np.sort((down[:, None] + across) * FLOATS_PER_LINE, axis=None)


def _spread(lines: Array, tiles: int, steps: int) -> Array:
    per_tile = ceil_div(steps, STEPS_PER_FETCH)
    slots = tiles * per_tile
    chosen = np.arange(slots) * min(len(lines), slots) // max(slots, 1)
    by_step = lines[chosen].reshape(tiles, per_tile).repeat(STEPS_PER_FETCH, axis=1)
    return np.ascontiguousarray(by_step[:, :steps], np.int32)


def spread_fetches(elements: int, tiles: int, steps: int) -> Array:
    """Offsets as in `Fetches`, for one dense run."""
    return _spread(np.arange(0, elements, FLOATS_PER_LINE), tiles, steps)


def depth_parts(a: Grid, columns: int) -> int:
    """Into how many partial sums to split a deep product with a small result."""
    batch, rows, depth = a.shape
    return _depth_parts(batch, rows, depth, columns, a.view.is_unit(-1))


@late
def _depth_parts(batch: int, rows: int, depth: int, columns: int, by_rows: bool) -> int:
    if depth < 2 * (_PART_FOR_SHARING if by_rows else _PART_FOR_NEARNESS):
        return 1
    blocks = batch * Blocking.of(rows, columns, depth).blocks(rows, columns)
    few = blocks < _ENOUGH_BLOCKS // 4
    parts = min(_ENOUGH_BLOCKS // blocks, depth // _PART_FOR_SHARING) if few else 1
    if not by_rows:
        # A weight's gradient sums over the batch. Split there, each thread reads the samples that
        # it has just made. That pays while the partial sums are small beside the operands.
        cheap = depth * (rows + columns) // (4 * rows * columns)
        parts = max(parts, min(cheap, _ENOUGH_BLOCKS, depth // _PART_FOR_NEARNESS))
    return power_of_two_within(parts)
