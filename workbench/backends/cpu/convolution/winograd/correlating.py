"""The weights' gradient: for each term, the pixels' times the outputs', summed over the patches."""

from typing import NamedTuple

from workbench.arrays import FLOAT32, round_up
from workbench.backends.cpu.codegen.simd import count_blocks, least, padded_width
from workbench.backends.cpu.codegen.staging import inline
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.convolution.winograd.patches import (
    Block,
    block_at,
    cut_into_blocks,
    image_of,
    make_terms,
    plane_for,
    read_image,
    sizes_of,
)
from workbench.backends.cpu.convolution.winograd.products import multiply, read_tiling, tiling_of
from workbench.backends.cpu.convolution.winograd.transforms import (
    TERMS,
    Spacing,
    Squares,
    Transform,
    transform_squares,
)
from workbench.backends.cpu.kernel import (
    Floats,
    Instruction,
    Integers,
    address_of,
    ceil_div,
    kernel,
    power_of_two_within,
)
from workbench.backends.cpu.products.blocking import block_lengths, even_blocks
from workbench.backends.cpu.products.panels import panel_width
from workbench.compiler.views import View
from workbench.sizes.arithmetic import late, late_fields

# With these, a chunk's terms and sums stay in the second-level cache.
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


class _Piece(NamedTuple):
    """A chunk's share of the weights."""

    first_channel: int
    channels: int
    first_filter: int
    filters: int


@inline
def _sum_block(
    args: CorrelateArgs, piece: _Piece, block: Block, resume: bool, scratch: Floats
) -> None:
    """Scratch memory holds the sums, then the pixels' terms, and then the outputs'."""
    pixels, outputs = read_image(address_of(args.pixels)), read_image(address_of(args.outputs))
    tiling = read_tiling(address_of(args.tiling))
    a = scratch + args.chunk_filters // tiling.panel * TERMS * args.sum_plane
    b, sums, panel = a + TERMS * args.pixel_plane, scratch, tiling.panel
    first_channel, channels = piece.first_channel, piece.channels
    make_terms(pixels, block, first_channel, channels, a, args.chunk_channels, args.pixel_plane)
    for i in range(count_blocks(piece.filters, panel)):
        first_filter, filters = (
            piece.first_filter + i * panel,
            least(panel, piece.filters - i * panel),
        )
        make_terms(outputs, block, first_filter, filters, b, panel, args.output_plane)
        shape = channels, block.rows * block.columns, filters
        for term in range(TERMS):
            own_a, own_b = a + term * args.pixel_plane, b + term * args.output_plane
            multiply(tiling, own_a, own_b, sums, shape, resume, later_b=own_b)
            sums += args.sum_plane


@inline
def _finish(args: CorrelateArgs, piece: _Piece, part: int, sums: Floats) -> None:
    panel, pitch = read_tiling(address_of(args.tiling)).panel, padded_width(args.filters)
    tap, plane = args.channels * pitch, args.sum_plane
    corner = (
        args.partial_sums + part * 3 * 3 * tap + piece.first_channel * pitch + piece.first_filter
    )
    for i in range(count_blocks(piece.filters, panel)):
        width = padded_width(least(panel, piece.filters - i * panel))
        source = Spacing(sums + i * TERMS * plane, step=width, down=4 * plane, across=plane)
        target = Spacing(corner + i * panel, step=pitch, down=3 * tap, across=tap)
        transform_squares(args.to_weights, source, target, piece.channels, width)


@kernel
def winograd_gradient(args: CorrelateArgs, chunk: int, scratch: Floats) -> None:
    down = count_blocks(args.channels, args.chunk_channels)
    across = count_blocks(args.filters, args.chunk_filters)
    first_channel = chunk // across % down * args.chunk_channels
    first_filter = chunk % across * args.chunk_filters
    channels = least(args.chunk_channels, args.channels - first_channel)
    filters = least(args.chunk_filters, args.filters - first_filter)
    piece, part = _Piece(first_channel, channels, first_filter, filters), chunk // (down * across)
    first = part * args.block_count // args.parts
    for index in range(first, (part + 1) * args.block_count // args.parts):
        _sum_block(args, piece, block_at(args.blocks, index), index > first, scratch)
    _finish(args, piece, part, scratch)


@late
def _arguments(pixels: View, outputs: View) -> CorrelateArgs:
    (batch, rows, columns, _, _, channels), filters = pixels.shape, outputs.shape[-1]
    panel = panel_width(filters)
    chunk_channels = even_blocks(channels, _CHUNK_CHANNELS, LANES)
    chunk_filters = even_blocks(filters, _CHUNK_FILTERS, panel)
    pieces = ceil_div(channels, chunk_channels) * ceil_div(filters, chunk_filters)
    blocks = cut_into_blocks(batch * rows, columns, _BLOCK)
    depth = max(sizes_of(blocks))
    parts = min(_ENOUGH_CHUNKS // pieces, batch * rows * columns // _FEWEST_PATCHES)
    parts = power_of_two_within(parts)  # which divides evenly among threads
    heights = block_lengths(channels, chunk_channels)
    return CorrelateArgs(
        pixels=image_of(pixels, Transform.FROM_PIXELS, blocks),
        outputs=image_of(outputs, Transform.FROM_OUTPUTS, blocks),
        tiling=tiling_of(heights, depth, filters, a_strides=(1, chunk_channels)),
        channels=channels,
        filters=filters,
        chunk_channels=chunk_channels,
        chunk_filters=chunk_filters,
        blocks=blocks,
        block_count=len(blocks),
        parts=parts,
        pixel_plane=plane_for(depth * chunk_channels),
        output_plane=plane_for(depth * panel),
        sum_plane=plane_for(chunk_channels * panel),
        to_weights=Squares(Transform.TO_WEIGHTS).address,
        partial_sums=None,
    )


def correlate(pixels: View, outputs: View) -> tuple[Instruction, View]:
    """From (batch, rows, columns, 4, 4, channels) and (batch, rows, columns, 2, 2, filters).

    The view is of partial sums: (part, 3, 3, channels, filters in whole vectors).
    """
    args = late_fields(_arguments(pixels.anywhere, outputs.anywhere))
    channels, filters = pixels.shape[-1], outputs.shape[-1]
    partial = View.fresh((args.parts, 3, 3, channels, round_up(filters, LANES)), FLOAT32)
    args = args._replace(
        pixels=late_fields(args.pixels)._replace(pixels=pixels),
        outputs=late_fields(args.outputs)._replace(pixels=outputs),
        tiling=late_fields(args.tiling),
        partial_sums=partial,
    )
    pieces = ceil_div(channels, args.chunk_channels) * ceil_div(filters, args.chunk_filters)
    panels = args.chunk_filters // panel_width(filters)
    scratch = (
        TERMS * (args.pixel_plane + args.output_plane + panels * args.sum_plane) * FLOAT32.itemsize
    )
    return Instruction(winograd_gradient, args, args.parts * pieces, scratch_bytes=scratch), partial
