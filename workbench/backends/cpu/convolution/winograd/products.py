"""The product of one term's two small matrices, tile by tile."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from workbench.backends.cpu.codegen.simd import count_blocks, least, padded_width
from workbench.backends.cpu.codegen.staging import inline
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.kernel import (
    Floats,
    Integers,
    ShortIntegers,
    call_address,
    ceil_div,
    record_reader,
)
from workbench.backends.cpu.products.blocking import block_lengths, spread_fetches
from workbench.backends.cpu.products.dots import FLOATS, Dot
from workbench.backends.cpu.products.panels import panel_width
from workbench.backends.cpu.products.tiles import Tile, tallest_tile

_NO_GATHERING = 0, 0  # for the arguments of `Tile` that say where scattered rows lie


class Tiling(NamedTuple):
    routines: Integers  # for each height: as wide as a panel, and as wide as the last one
    tallest: int
    panel: int
    row_offsets: Integers  # in A
    depth_offsets: Integers
    fetches: ShortIntegers  # (tile, step): offsets in a later B
    layer: int  # the greatest depth


read_tiling = record_reader(Tiling)


def _heights(rows: int, tallest: int) -> set[int]:
    tiles = ceil_div(rows, tallest)
    return {rows // tiles, ceil_div(rows, tiles)}


def tiling_of(
    rows: Collection[int], layer: int, columns: int, a_strides: tuple[int, int], dot: Dot = FLOATS
) -> Tiling:
    """For products with any of these numbers of rows, and any panel of the columns."""
    panel = panel_width(columns)
    tallest = tallest_tile(panel // LANES)
    routines = [0] * (2 * tallest + 2)
    for width in block_lengths(columns, panel):
        for height in {height for count in rows for height in _heights(count, tallest)}:
            tile = Tile(height, ceil_div(width, LANES), panel // LANES, dot=dot)
            routines[2 * height + (width < panel)] = tile.address
    down, along = np.arange(max(rows)) * a_strides[0], np.arange(layer) * a_strides[1]
    fetches = spread_fetches(layer * panel, ceil_div(max(rows), tallest), layer)
    return Tiling(np.array(routines), tallest, panel, down, along, fetches, layer)


@inline
def multiply(
    tiling: Tiling,
    a: Floats,
    b: Floats,
    sums: Floats,
    shape: tuple[int, int, int],
    resume: bool,
    later_b: Floats,
) -> None:
    """Writes a @ b to `sums`, in rows of `padded_width`, or with `resume` adds it to them."""
    rows, depth, columns = shape
    tiles = count_blocks(rows, tiling.tallest)
    height, taller = rows // tiles, rows % tiles
    for tile in range(tiles):
        top = tile * height + least(tile, taller)
        routine = tiling.routines[2 * (height + (tile < taller)) + (columns < tiling.panel)]
        operands = a, tiling.row_offsets + top, tiling.depth_offsets, b, *_NO_GATHERING
        place = sums + top * padded_width(columns), 1 if resume else 0
        ahead = later_b, tiling.fetches + tile * tiling.layer
        call_address(routine, (*operands, depth, columns, *place, *ahead))
