"""A tile of registers: `TILE_ROWS` rows of a result, each one or more vectors wide."""

from workbench.kernels.codegen.pointers import Pointer
from workbench.kernels.codegen.staging import staged
from workbench.kernels.codegen.values import Value, builder, select, splat
from workbench.kernels.simd import emit_load, emit_store

TILE_ROWS = 6

Tile = tuple[Value, ...]
Rows = tuple[Pointer, ...]


@staged
def zero_tile(lanes: int) -> Tile:
    return (splat(0, lanes),) * TILE_ROWS


@staged
def tile_rows(base: Pointer, offsets: Pointer, count: Value) -> Rows:
    """Pointers to the rows of a tile. Rows past `count` repeat the last: cheaper than a branch."""
    return tuple(base + offsets[select(count > row, row, count - 1)] for row in range(TILE_ROWS))


@staged
def store_tile(
    tile: Tile, base: Pointer, offsets: Pointer, rows: Value, columns: Value, add: Value
) -> None:
    """Writes, or adds, as much of the tile as lies inside the result."""
    with builder().if_else(add.ir) as branches:
        for branch, adding in zip(branches, (True, False), strict=True):
            with branch:
                for row, total in enumerate(tile):
                    assert total.lanes
                    with builder().if_then((rows > row).ir, likely=True):
                        place = base + offsets[row]
                        if adding:
                            total += emit_load(place, columns, total.lanes, 0)
                        emit_store(place, columns, total)
