"""The weights' gradient: for each term, the pixels' times the outputs', summed over the patches."""

from typing import NamedTuple

from workbench.arrays import FLOAT32, round_up
from workbench.kernels.blocking import even_blocks
from workbench.kernels.codegen.staging import inline
from workbench.kernels.codegen.target import LANES
from workbench.kernels.kernel import (
    Floats,
    Instruction,
    Integers,
    address_of,
    call_address,
    ceil_div,
    kernel,
)
from workbench.kernels.panels import panel_width
from workbench.kernels.simd import count_blocks, least
from workbench.kernels.views import View
from workbench.kernels.winograd.patches import (
    Block,
    block_at,
    cut_into_blocks,
    image_of,
    make_terms,
    plane_for,
    read_image,
    sizes_of,
)
from workbench.kernels.winograd.products import multiply, padded_width, read_tiling, tiling_of
from workbench.kernels.winograd.transforms import TERMS, Squares, Transform

_CHUNK_CHANNELS, _CHUNK_FILTERS, _BLOCK = 32, 64, 32
_ENOUGH_CHUNKS = 16
_FEWEST_PATCHES = 128  # of a part, whose sums have to be transformed, stored and added up


class CorrelateArgs(NamedTuple):
    """A chunk sums some channels by some filters over one part of the blocks."""

    pixels: Integers
    outputs: Integers
    tiling: Integers
    channels: int
    filters: int
    chunk_channels: int
    chunk_filters: int
    blocks: Integers
    block_count: int
    parts: int
    # In scratch memory:
    pixel_plane: int
    output_plane: int
    sum_plane: int
    # The way out:
    to_weights: int
    partial_sums: Floats  # (part, 3, 3, channel, filter)


@inline
def _sum_block(
    args: CorrelateArgs, block: Block, top: int, start: int, resume: int, scratch: Floats
) -> None:
    """For the channels from `top`, and the filters from `start`. The sums are first in scratch."""
    pixels, outputs = read_image(address_of(args.pixels)), read_image(address_of(args.outputs))
    tiling = read_tiling(address_of(args.tiling))
    a = scratch + args.chunk_filters // tiling.panel * TERMS * args.sum_plane
    b, sums = a + TERMS * args.pixel_plane, scratch
    channels = least(args.chunk_channels, args.channels - top)
    make_terms(pixels, block, top, channels, a, args.chunk_channels, args.pixel_plane)
    filters = least(args.chunk_filters, args.filters - start)
    for index in range(count_blocks(filters, tiling.panel)):
        left = start + index * tiling.panel
        columns = least(tiling.panel, args.filters - left)
        make_terms(outputs, block, left, columns, b, tiling.panel, args.output_plane)
        shape = channels, block.rows * block.columns, columns
        for term in range(TERMS):
            own_a, own_b = a + term * args.pixel_plane, b + term * args.output_plane
            multiply(tiling, own_a, own_b, sums, shape, resume, later_b=own_b)
            sums += args.sum_plane


@inline
def _finish(args: CorrelateArgs, part: int, top: int, start: int, sums: Floats) -> None:
    panel, pitch = read_tiling(address_of(args.tiling)).panel, padded_width(args.filters)
    tap, channels = args.channels * pitch, least(args.chunk_channels, args.channels - top)
    for index in range(count_blocks(least(args.chunk_filters, args.filters - start), panel)):
        left = start + index * panel
        width = padded_width(least(panel, args.filters - left))
        source = sums, width, 4 * args.sum_plane, args.sum_plane
        target = args.partial_sums + part * 3 * 3 * tap + top * pitch + left, pitch, 3 * tap, tap
        call_address(args.to_weights, (*source, *target, channels, width, 0))
        sums += TERMS * args.sum_plane


@kernel
def winograd_gradient(args: CorrelateArgs, chunk: int, scratch: Floats) -> None:
    down = count_blocks(args.channels, args.chunk_channels)
    across = count_blocks(args.filters, args.chunk_filters)
    part = chunk // (down * across)
    top, start = chunk // across % down * args.chunk_channels, chunk % across * args.chunk_filters
    first = part * args.block_count // args.parts
    for index in range(first, (part + 1) * args.block_count // args.parts):
        _sum_block(args, block_at(args.blocks, index), top, start, index - first, scratch)
    _finish(args, part, top, start, scratch)


def correlate(pixels: View, outputs: View) -> tuple[Instruction, View]:
    """From (batch, rows, columns, 4, 4, channels) and (batch, rows, columns, 2, 2, filters).

    The view is of partial sums: (part, 3, 3, channels, filters in whole vectors).
    """
    (batch, rows, columns, _, _, channels), filters = pixels.shape, outputs.shape[-1]
    panel = panel_width(filters)
    chunk_channels = even_blocks(channels, _CHUNK_CHANNELS, LANES)
    chunk_filters = even_blocks(filters, _CHUNK_FILTERS, panel)
    pieces = ceil_div(channels, chunk_channels) * ceil_div(filters, chunk_filters)
    blocks = cut_into_blocks(batch * rows, columns, _BLOCK)
    depth = max(sizes_of(blocks))
    parts = min(_ENOUGH_CHUNKS // pieces, batch * rows * columns // _FEWEST_PATCHES)
    parts = 1 << max(parts, 1).bit_length() - 1
    partial = View.fresh((parts, 3, 3, channels, round_up(filters, LANES)), FLOAT32)
    heights = {min(chunk_channels, channels), (channels - 1) % chunk_channels + 1}
    args = CorrelateArgs(
        pixels=image_of(pixels, Transform.FROM_PIXELS, blocks),
        outputs=image_of(outputs, Transform.FROM_OUTPUTS, blocks),
        tiling=tiling_of(heights, depth, filters, a_strides=(1, chunk_channels)),
        channels=channels,
        filters=filters,
        chunk_channels=chunk_channels,
        chunk_filters=chunk_filters,
        blocks=View.of(blocks),
        block_count=len(blocks),
        parts=parts,
        pixel_plane=plane_for(depth * chunk_channels),
        output_plane=plane_for(depth * panel),
        sum_plane=plane_for(chunk_channels * panel),
        to_weights=Squares(Transform.TO_WEIGHTS).address,
        partial_sums=partial,
    )
    planes = args.pixel_plane + args.output_plane + chunk_filters // panel * args.sum_plane
    scratch = TERMS * planes * FLOAT32.itemsize
    return Instruction(winograd_gradient, args, parts * pieces, scratch_bytes=scratch), partial
