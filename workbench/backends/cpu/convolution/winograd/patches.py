"""Blocks of patches, and how a kernel turns one into terms."""

from typing import NamedTuple

import numpy as np

from workbench.arrays import Array, round_up
from workbench.backends.cpu.codegen.staging import inline
from workbench.backends.cpu.convolution.winograd.transforms import (
    Spacing,
    Squares,
    Transform,
    transform_squares,
)
from workbench.backends.cpu.grids import Grid
from workbench.backends.cpu.kernel import (
    Floats,
    Integers,
    address_of,
    ceil_div,
    record_reader,
)
from workbench.backends.cpu.products.blocking import FLOATS_PER_LINE
from workbench.backends.cpu.products.dots import FLOATS, Dot
from workbench.compiler.views import View


class Block(NamedTuple):
    """A rectangle of patches. The rows of patches are numbered through the whole batch."""

    top: int
    rows: int
    left: int
    columns: int


_read_block = record_reader(Block)
_BLOCK_WORDS = len(Block._fields)


@inline
def block_at(blocks: Integers, index: int) -> Block:
    return _read_block(address_of(blocks + index * _BLOCK_WORDS))  # type: ignore[no-any-return]


def cut_into_blocks(rows: int, columns: int, most: int) -> Array:
    """A table of nearly equal `Block`s, of at most so many patches."""

    def cuts(length: int, limit: int) -> tuple[Array, Array]:
        count = ceil_div(length, max(limit, 1))
        bounds = np.arange(count + 1) * length // count
        return bounds[:-1], np.diff(bounds)

    (tops, heights), across = cuts(rows, most // columns), cuts(columns, most)
    fields = np.broadcast_arrays(tops[:, None], heights[:, None], *across)
    return np.stack(fields, axis=-1).reshape(-1, _BLOCK_WORDS)


def sizes_of(blocks: Array) -> set[int]:
    fields = Block(*blocks.T)
    return set(np.unique(fields.rows * fields.columns).tolist())


def distance_between(blocks: Array, row_offsets: Array, step: int) -> int:
    """From the first block to the second. The others lie about as far apart."""
    second = Block(*blocks[1 if len(blocks) > 1 else 0].tolist())
    return int(row_offsets[second.top]) + second.left * step


def plane_for(elements: int) -> int:
    """The room for one term. An odd number of cache lines keeps the 16 out of each other's way."""
    return round_up(elements, 2 * FLOATS_PER_LINE) + FLOATS_PER_LINE


class Image(NamedTuple):
    """Where each patch's square lies in an input or a gradient, and what transforms it."""

    routine: int
    pixels: Floats
    row_offsets: Integers
    step: int  # from patch to patch
    down: int  # from pixel to pixel
    across: int
    ahead: int  # from block to block


read_image = record_reader(Image)


def image_of(squares: View, transform: Transform, blocks: Array, dot: Dot = FLOATS) -> Image:
    """`squares` is (batch, rows, columns, side, side, channels), with the channels side by side."""
    offsets = Grid(squares, row_axes=2, column_axes=4).row_offsets
    step, down, across = squares.strides[2:5]
    ahead = distance_between(blocks, offsets, step)
    return Image(Squares(transform, dot).address, squares, offsets, step, down, across, ahead)


@inline
def make_terms(
    image: Image, block: Block, first: int, channels: int, terms: Floats, pitch: int, plane: int
) -> None:
    """Of so many channels from the `first`, as (term, patch, channel)."""
    for row in range(block.rows):
        corner = image.pixels + image.row_offsets[block.top + row] + block.left * image.step
        source = Spacing(corner + first, image.step, image.down, image.across)
        target = Spacing(terms + row * block.columns * pitch, pitch, 4 * plane, plane)
        transform_squares(image.routine, source, target, block.columns, channels, image.ahead)
