"""The convolution itself. With the weights turned round, it is also the input's gradient."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from workbench.arrays import FLOAT32, Array, Shape
from workbench.backends.cpu.codegen.simd import count_blocks, least, padded_width
from workbench.backends.cpu.codegen.staging import inline
from workbench.backends.cpu.convolution.winograd.patches import (
    Block,
    Image,
    block_at,
    cut_into_blocks,
    distance_between,
    image_of,
    make_terms,
    plane_for,
    read_image,
    sizes_of,
)
from workbench.backends.cpu.convolution.winograd.products import (
    Tiling,
    multiply,
    read_tiling,
    tiling_of,
)
from workbench.backends.cpu.convolution.winograd.transforms import (
    TERMS,
    Spacing,
    Squares,
    Transform,
    transform_squares,
)
from workbench.backends.cpu.convolution.winograd.weights import layer_depth
from workbench.backends.cpu.kernel import (
    MAX_SCRATCH_BYTES,
    Floats,
    Instruction,
    Integers,
    address_of,
    call_address,
    ceil_div,
    chunk_count,
    kernel,
)
from workbench.backends.cpu.products.blocking import PASSING_ON, even_blocks, tile_cycles
from workbench.backends.cpu.products.dots import FLOATS, Dot
from workbench.backends.cpu.products.epilogues import Epilogue
from workbench.backends.cpu.products.panels import panel_width
from workbench.compiler.views import View
from workbench.sizes.arithmetic import late, late_fields

_JOB_FILTERS = 64  # each job transforms its pixels anew, which so many filters repay
_PLANES_AHEAD = 2  # time enough to fetch weights from main memory
_MATRIX = 0  # for the epilogue, the whole batch is one
_SMALL_BLOCK, _LARGE_BLOCK = 24, 64  # patches
_CACHED_WEIGHTS = 1 << 18  # elements


class ConvolveArgs(NamedTuple):
    """A job takes one block of patches through some of the filters."""

    image: Integers
    tiling: Integers
    weights: Floats
    weight_plane: int
    channels: int
    filters: int
    blocks: Integers
    jobs: Integers  # in running order: a block, and the first of its panels
    job_count: int
    job_panels: int
    chunks: int
    # In scratch memory:
    term_plane: int
    sum_plane: int
    # The way out:
    to_outputs: int
    epilogue: int
    placements: Integers
    first_pixels: Integers  # of each row of patches, and one more
    width: int
    pixels_ahead: int
    last_pixel: int


@inline
def _sum_layer(
    args: ConvolveArgs, patches: int, layer: int, panel: int, terms: Floats, sums: Floats
) -> None:
    tiling = read_tiling(address_of(args.tiling))
    depth = least(tiling.layer, args.channels - layer * tiling.layer)
    shape = patches, depth, least(tiling.panel, args.filters - panel * tiling.panel)
    piece = panel * count_blocks(args.channels, tiling.layer) + layer
    b = args.weights + piece * TERMS * args.weight_plane
    for term in range(TERMS):
        a, later_b = terms + term * args.term_plane, b + _PLANES_AHEAD * args.weight_plane
        multiply(tiling, a, b, sums + term * args.sum_plane, shape, layer > 0, later_b)
        b += args.weight_plane


@inline
def _finish(args: ConvolveArgs, block: Block, panel: int, sums: Floats, spare: Floats) -> None:
    """Each row of patches becomes two lines of pixels, which go through the epilogue."""
    panel_filters = read_tiling(address_of(args.tiling)).panel
    first_filter = panel * panel_filters
    filters = least(panel_filters, args.filters - first_filter)
    pitch = padded_width(filters)
    line = 2 * block.columns * pitch
    pixels = least(2 * block.columns, args.width - 2 * block.left)  # an odd size hangs over
    for row in range(block.rows):
        source = Spacing(
            sums + row * block.columns * pitch, pitch, 4 * args.sum_plane, args.sum_plane
        )
        target = Spacing(spare, step=2 * pitch, down=line, across=pitch)
        transform_squares(args.to_outputs, source, target, block.columns, pitch)
        pixel, finished = args.first_pixels[block.top + row] + 2 * block.left, spare
        while pixel < args.first_pixels[block.top + row + 1]:
            later_pixel = least(pixel + args.pixels_ahead, args.last_pixel)
            place = finished, pitch, args.placements, pixels, filters
            corner, following = (_MATRIX, pixel, first_filter), (_MATRIX, later_pixel, first_filter)
            call_address(args.epilogue, (*place, *corner, *following))
            pixel, finished = pixel + args.width, finished + line


@kernel
def winograd(args: ConvolveArgs, chunk: int, scratch: Floats) -> None:
    image, tiling = read_image(address_of(args.image)), read_tiling(address_of(args.tiling))
    terms, sums = scratch, scratch + TERMS * args.term_plane
    count, chunks, per_panel = args.job_count, args.chunks, TERMS * args.sum_plane
    for job in range(chunk * count // chunks, (chunk + 1) * count // chunks):
        block, first_panel = block_at(args.blocks, args.jobs[2 * job]), args.jobs[2 * job + 1]
        panels = least(args.job_panels, count_blocks(args.filters, tiling.panel) - first_panel)
        for layer in range(count_blocks(args.channels, tiling.layer)):
            first_channel, patches = layer * tiling.layer, block.rows * block.columns
            depth = least(tiling.layer, args.channels - first_channel)
            make_terms(image, block, first_channel, depth, terms, tiling.layer, args.term_plane)
            for i in range(panels):
                _sum_layer(args, patches, layer, first_panel + i, terms, sums + i * per_panel)
        for i in range(panels):
            _finish(args, block, first_panel + i, sums + i * per_panel, spare=terms)


def _scratch_bytes(patches: int, layer: int, panel: int, job_filters: int) -> int:
    planes = plane_for(patches * layer) + job_filters // panel * plane_for(patches * panel)
    return TERMS * planes * FLOAT32.itemsize


def _block_size(scratch_bytes: Callable[[int], int], job_weights: int) -> int:
    """A small block's terms lie nearer, but weights that outgrow the cache come anew for each."""
    most = _SMALL_BLOCK if job_weights <= _CACHED_WEIGHTS else _LARGE_BLOCK
    return next(size for size in range(most, 0, -1) if scratch_bytes(size) <= MAX_SCRATCH_BYTES)


def _jobs(blocks: int, first_panels: range, *, by_blocks: bool) -> Array:
    """Neighbouring jobs go to one thread. They share their block, or else their filters."""
    pairs = np.meshgrid(range(blocks), first_panels, indexing="ij" if by_blocks else "xy")
    return np.stack(pairs, axis=-1).reshape(-1, 2)


class _Cut(NamedTuple):
    image: Image
    tiling: Tiling
    blocks: Array
    jobs: Array
    job_count: int
    chunks: int
    largest_block: int
    first_pixels: Array
    pixels_ahead: int


@late
def _cut(pixels: View, output: Shape, weights: int, layer: int, job_filters: int, dot: Dot) -> _Cut:
    batch, rows, columns, _, _, channels = pixels.shape
    _, height, width, filters = output
    panel = panel_width(filters)
    scratch_bytes = partial(_scratch_bytes, layer=layer, panel=panel, job_filters=job_filters)
    most = _block_size(scratch_bytes, TERMS * channels * job_filters)
    blocks = cut_into_blocks(batch * rows, columns, most)
    sizes = sizes_of(blocks)

    by_blocks = weights <= PASSING_ON * batch * height * width * (channels + filters)
    first_panels = range(0, ceil_div(filters, panel), job_filters // panel)
    jobs = _jobs(len(blocks), first_panels, by_blocks=by_blocks)
    chunks = chunk_count(len(jobs), TERMS * tile_cycles(max(sizes), job_filters, channels))
    lines = np.arange(batch)[:, None] * height + np.arange(0, height, 2)
    first_pixels = np.append(lines, batch * height) * width
    image = image_of(pixels, Transform.FROM_PIXELS, blocks, dot)
    tiling = tiling_of(sizes, layer, filters, a_strides=(layer, 1), dot=dot)
    ahead = distance_between(blocks, first_pixels, step=2)
    return _Cut(image, tiling, blocks, jobs, len(jobs), chunks, max(sizes), first_pixels, ahead)


def convolve(pixels: View, weights: View, epilogue: Epilogue, dot: Dot = FLOATS) -> Instruction:
    """From (batch, rows, columns, 4, 4, channels) to (batch, height, width, filters)."""
    batch, height, width, filters = output = epilogue.outputs[0].shape
    channels, filters = int(pixels.shape[-1]), int(filters)
    panel, layer = panel_width(filters), layer_depth(channels, filters)
    assert 2 * 2 * panel <= TERMS * layer, "a patch's outputs take the place of its terms"
    job_filters = even_blocks(filters, _JOB_FILTERS, panel)
    cut = late_fields(_cut(pixels.anywhere, output, weights.size, layer, job_filters, dot))
    routine, placements = epilogue.routine(row_axes=3)
    args = ConvolveArgs(
        image=late_fields(cut.image)._replace(pixels=pixels),
        tiling=late_fields(cut.tiling),
        weights=weights,
        weight_plane=weights.shape[-1],
        channels=channels,
        filters=filters,
        blocks=cut.blocks,
        jobs=cut.jobs,
        job_count=cut.job_count,
        job_panels=job_filters // panel,
        chunks=cut.chunks,
        term_plane=plane_for(cut.largest_block * layer),
        sum_plane=plane_for(cut.largest_block * panel),
        to_outputs=Squares(Transform.TO_OUTPUTS, dot).address,
        epilogue=routine.address,
        placements=placements,
        first_pixels=cut.first_pixels,
        width=width,
        pixels_ahead=cut.pixels_ahead,
        last_pixel=batch * height * width - 1,
    )
    name = " ".join(
        ["winograd" if dot == FLOATS else "integer winograd", *epilogue.expression.names]
    )
    scratch = _scratch_bytes(cut.largest_block, layer=layer, panel=panel, job_filters=job_filters)
    return Instruction(
        winograd, args, cut.chunks, epilogue.overwrites(pixels, weights), name, scratch
    )
