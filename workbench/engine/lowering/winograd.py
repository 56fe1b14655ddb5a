"""3×3 convolutions with fixed weights, by Winograd's F(2×2, 3×3).

A 2×2 patch of the result takes 16 products of transformed pixels and weights, where the direct way
takes 36. The transforms only add, subtract and halve, so they lose little accuracy, and no result
is touched by a pixel outside its own window. But an infinite pixel can give NaN, not infinity.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from workbench.arrays import FLOAT32, Array, Shape, aligned_zeros
from workbench.engine.lowering.products import packs_once
from workbench.engine.lowering.windows import Padded, channels_last, last
from workbench.engine.plan import Plan
from workbench.kernels.expressions import Expression, Operation
from workbench.kernels.fused import map_elements
from workbench.kernels.grids import Grid
from workbench.kernels.kernel import ceil_div
from workbench.kernels.matmul import multiply
from workbench.kernels.outlets import Outlet
from workbench.kernels.panels import Panels, packed_shape
from workbench.kernels.views import View
from workbench.primitives.tensor import Tensor
from workbench.primitives.windows import Window

Transform = Callable[[Sequence[Any]], list[Any]]
_TERMS = 4 * 4  # of a patch: its pixels, and what they become
# With fewer channels the transforms cost what they save. With fewer patches, so does reading the
# larger weights. ConvInteger counts on the direct way for up to 28 channels, where it is exact.
_MIN_CHANNELS, _MIN_PATCHES = 64, 16
# The terms and products take eight times an image's memory, so a large one goes in bands.
_BAND_ELEMENTS = 1 << 22


def _of_pixels(d: Sequence[Any]) -> list[Any]:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]


def _of_weights(g: Sequence[Any]) -> list[Any]:
    ends = g[0] + g[2]
    return [g[0], (ends + g[1]) / 2, (ends - g[1]) / 2, g[2]]


def _of_products(m: Sequence[Any]) -> list[Any]:
    return [m[0] + m[1] + m[2], m[1] - m[2] - m[3]]


def _both_ways(transform: Transform, square: Sequence[Sequence[Any]]) -> list[Any]:
    """Down the columns, and then along the rows. The result is flat."""
    columns = map(transform, zip(*square, strict=True))
    return [x for row in zip(*columns, strict=True) for x in transform(row)]


@cache
def _expression(transform: Transform) -> Expression:
    """The transform of a 4×4 square, recorded by running it on the numbers of its operands."""
    operations: list[Operation] = []

    class Term(int):
        def record(self, name: str, other: int) -> "Term":
            operations.append(Operation(name, (int(self), int(other)), FLOAT32))
            return Term(_TERMS + len(operations) - 1)

        def __add__(self, other: int) -> "Term":
            return self.record("add", other)

        def __sub__(self, other: int) -> "Term":
            return self.record("subtract", other)

    outputs = _both_ways(transform, [[Term(4 * y + x) for x in range(4)] for y in range(4)])
    return Expression(tuple(operations), tuple(map(int, outputs)))


@dataclass(frozen=True)
class _PackWeights:
    shape: Shape
    """From `packed_shape`."""

    def __call__(self, w: Array) -> Array:
        packed, width = aligned_zeros(self.shape, FLOAT32), self.shape[3]
        for panel, left in enumerate(range(0, len(w), width)):  # each stays in the cache
            taps = np.ascontiguousarray(w[left : left + width].transpose(2, 3, 1, 0))
            for index, term in enumerate(_both_ways(_of_weights, list(taps))):
                packed[index, panel, :, : term.shape[1], 0] = term
        return packed


def _patches(window: Window) -> Window:
    """Each covers the pixels for 2×2 outputs."""
    return tuple(s._replace(outputs=ceil_div(s.outputs, 2), taps=4, stride=2) for s in window)


def is_cheaper(window: Window, x: View, w: View) -> bool:
    if [(s.taps, s.stride, s.dilation) for s in window] != [(3, 1, 1)] * 2 or not packs_once(w):
        return False
    outputs, patches = (prod(s.outputs for s in slides) for slides in (window, _patches(window)))
    mostly_used = 3 * outputs > 2 * 4 * patches
    return (
        mostly_used and x.shape[0] * patches >= _MIN_PATCHES and min(w.shape[:2]) >= _MIN_CHANNELS
    )


def convolve(plan: Plan, window: Window, result: Tensor, x: View, w: View) -> None:
    filters, channels = w.shape[:2]
    shape = packed_shape(Grid(View.fresh((_TERMS, channels, filters), FLOAT32)))
    weights = Panels.packed(plan.derive(w, _PackWeights(shape)))
    patches = _patches(window)
    pixels = Padded.of(plan, last(x), [patches]).windows(patches)
    outlet = plan.outlet(result, channels_last(result.ndim)).arranged(last)

    (batch, down, across), (height, width) = pixels.shape[:3], result.shape[2:]
    rows_at_once = _BAND_ELEMENTS // (_TERMS * across * (channels + filters))
    for images, rows in product(_bands(batch, rows_at_once // down), _bands(down, rows_at_once)):
        band = pixels.sliced([images, rows, *map(range, pixels.shape[2:])])
        image = _convolve_band(plan, band, weights, filters)
        # The last patch of an odd size hangs over.
        place = [
            images,
            range(height)[2 * rows.start : 2 * rows.stop],
            range(width),
            range(filters),
        ]
        part = outlet.arranged(partial(View.sliced, ranges=place))
        plan.emit(part.fed_from(image.sliced([range(len(axis)) for axis in place])))


def _bands(length: int, most: int) -> list[range]:
    size = ceil_div(length, ceil_div(length, max(most, 1)))
    return [range(length)[start : start + size] for start in range(0, length, size)]


def _convolve_band(plan: Plan, pixels: View, weights: Panels, filters: int) -> View:
    """From (batch, down, across, 4, 4, channels) to (batch, 2 × down, 2 × across, filters)."""
    batch, down, across, _, _, channels = pixels.shape
    terms, products = (
        View.fresh((4, 4, batch, down, across, n), FLOAT32) for n in (channels, filters)
    )
    image = View.fresh((batch, 2 * down, 2 * across, filters), FLOAT32)
    inputs = pixels.transposed([3, 4, 0, 1, 2, 5])
    outputs = image.split((batch, down, 2, across, 2, filters)).transposed([2, 4, 0, 1, 3, 5])
    plan.emit(map_elements(_expression(_of_pixels), _each(inputs), _each(terms)))
    # Threads divide the transforms by patches. They keep to those unless the weights are larger.
    weights = weights._replace(read_by_all=terms.size + products.size > weights.view.size)
    plan.emit(multiply(Grid(terms, row_axes=3), weights, Outlet((products,)), lanewise=False))
    plan.emit(map_elements(_expression(_of_products), _each(products), _each(outputs)))
    return image


def _each(square: View) -> list[View]:
    """The images at each position of the first two axes."""
    rows, columns, *image = square.shape
    return [
        square.sliced([range(y, y + 1), range(x, x + 1), *map(range, image)]).split(tuple(image))
        for y, x in np.ndindex(rows, columns)
    ]
