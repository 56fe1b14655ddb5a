"""The weights' terms, in the order in which a job reads them: (panel, layer, term, plane).

A plane holds one layer of the channels by one panel of the filters.
"""

from itertools import chain
from typing import NamedTuple

import numpy as np

from workbench.arrays import FLOAT32, Array, Shape, aligned_zeros
from workbench.backends.cpu.codegen.simd import count_blocks, least
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.convolution.winograd.patches import plane_for
from workbench.backends.cpu.convolution.winograd.transforms import (
    TERMS,
    WHOLE_TERMS_SHIFT,
    Spacing,
    Squares,
    Transform,
    transform_squares,
)
from workbench.backends.cpu.kernel import (
    Floats,
    Instruction,
    ceil_div,
    chunk_count,
    kernel,
)
from workbench.backends.cpu.products.blocking import LAYER_ELEMENTS, even_blocks
from workbench.backends.cpu.products.panels import panel_width
from workbench.compiler.views import View
from workbench.primitives.quantization.products import middle_of

_DEEPEST_LAYER = 128  # a deeper one would leave scratch memory for too few patches
_CYCLES_PER_VECTOR = 100


def layer_depth(channels: int, filters: int) -> int:
    most = min(_DEEPEST_LAYER, LAYER_ELEMENTS // panel_width(filters))
    return even_blocks(channels, most, LANES)


def _shape(channels: int, filters: int) -> Shape:
    layer, panel = layer_depth(channels, filters), panel_width(filters)
    return ceil_div(filters, panel), ceil_div(channels, layer), TERMS, plane_for(layer * panel)


def transform_constant(w: Array) -> Array:
    """Transforms (3, 3, channels, filters) once, while planning."""
    _, _, channels, filters = w.shape
    layer, panel = layer_depth(channels, filters), panel_width(filters)
    terms = aligned_zeros(_shape(channels, filters), FLOAT32)
    planes = terms[..., : layer * panel].reshape(*terms.shape[:3], layer, panel)
    for i, j in np.ndindex(terms.shape[:2]):  # each piece stays in the cache
        taps = np.ascontiguousarray(w[:, :, j * layer :, i * panel :][:, :, :layer, :panel])
        for index, term in enumerate(chain(*Transform.FROM_WEIGHTS(list(taps)))):
            planes[i, j, index, : term.shape[0], : term.shape[1]] = term
    return terms


def transform_bytes(w: Array) -> Array:
    """The same for signed levels, as pairs of int16. The channels are even in number."""
    whole = (w.astype(FLOAT32) - middle_of(w.dtype)) * 2**WHOLE_TERMS_SHIFT
    first, second = (transform_constant(whole[:, :, start::2]) for start in range(2))
    pairs = first.view(np.int16).reshape(*first.shape, 2)
    pairs[..., 0], pairs[..., 1] = first.astype(np.int16), second
    return first


class WeightArgs(NamedTuple):
    routine: int
    taps: Floats
    tap_stride: int
    terms: Floats
    plane: int
    channels: int
    layer: int
    panel: int
    pieces: int  # panels × layers
    chunks: int


@kernel
def winograd_weights(args: WeightArgs, chunk: int, scratch: Floats) -> None:
    count, chunks, layers = args.pieces, args.chunks, count_blocks(args.channels, args.layer)
    for piece in range(chunk * count // chunks, (chunk + 1) * count // chunks):
        first = piece % layers * args.layer
        start = (piece // layers * args.channels + first) * args.panel
        source = Spacing(
            args.taps + start, step=0, down=3 * args.tap_stride, across=args.tap_stride
        )
        terms = args.terms + piece * TERMS * args.plane
        target = Spacing(terms, step=0, down=4 * args.plane, across=args.plane)
        length = least(args.layer, args.channels - first) * args.panel
        transform_squares(args.routine, source, target, squares=1, channels=length)


def transform_changing(taps: View, filters: int) -> tuple[Instruction, View]:
    """For weights that change. The nine taps are packed as `packed_shape` says."""
    _, _, channels, panel, _ = taps.shape
    terms, layer = View.fresh(_shape(channels, filters), FLOAT32), layer_depth(channels, filters)
    panels, layers, _, plane = terms.shape
    pieces = panels * layers
    chunks = chunk_count(pieces, plane / LANES * _CYCLES_PER_VECTOR)
    routine = Squares(Transform.FROM_WEIGHTS).address
    args = WeightArgs(
        routine, taps, taps.strides[0], terms, plane, channels, layer, panel, pieces, chunks
    )
    return Instruction(winograd_weights, args, chunks), terms
