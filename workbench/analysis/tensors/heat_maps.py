"""A tensor of any size as a bounded matrix of levels."""

from math import ceil, isqrt, log, prod
from typing import NamedTuple

import numpy as np

from workbench.analysis.tensors.masks import unmasked
from workbench.analysis.tensors.reading import Viewed, values_at
from workbench.arrays import Array, Shape

FULL_LEVEL, GAP, NOT_FINITE = 126, 127, -128
"""A heat map's cell holds a level from -FULL_LEVEL to FULL_LEVEL, or one of the other two."""

_MAX_ROWS, _MAX_COLUMNS = 128, 512


class HeatMap(NamedTuple):
    levels: Array
    """An int8 matrix, or with a third axis of red, green and blue."""
    limit: float
    """The magnitude that a full level stands for. The few larger ones are clipped."""
    caption: str
    square: bool = False
    """Whether it holds images, whose cells must not be stretched."""


def as_matrix(tensor: Viewed) -> HeatMap:
    """The first axis runs down and all others across. A large tensor is thinned out."""
    rows = tensor.shape[0] if tensor.ndim > 1 else 1
    columns = prod(tensor.shape[1:]) if tensor.ndim > 1 else tensor.size
    down, across = max(ceil(rows / _MAX_ROWS), 1), max(ceil(columns / _MAX_COLUMNS), 1)
    places = np.arange(0, rows, down)[:, None] * columns + np.arange(0, columns, across)
    levels, limit = as_levels(values_at(tensor, places))
    caption = f"{rows:,} × {columns:,}" if tensor.ndim > 1 else f"{columns:,} long"
    return HeatMap(levels, limit, caption + thinning_note(down, across))


def thinning_note(down: int, across: int) -> str:
    thinned = [f"1 {what} in {n:,}" for what, n in (("row", down), ("column", across)) if n > 1]
    return f", showing {', '.join(thinned)}" if thinned else ""


def as_levels(values: Array) -> tuple[Array, float]:
    """The cells of a heat map, and its limit."""
    clean = values.astype(np.float64)
    finite = np.isfinite(clean)
    clean[~finite] = 0
    sizes = np.abs(unmasked(clean)).ravel()
    # One outlier should not make all the rest look like zero.
    limit = float(np.quantile(sizes, 0.995, method="higher") or sizes.max()) if sizes.size else 0.0
    levels = np.rint(np.clip(clean / (limit or 1), -1, 1) * FULL_LEVEL)
    return np.where(finite, levels, NOT_FINITE).astype(np.int8), limit


_SHEET_IMAGES, _SHEET_CELLS, _SHEET_ASPECT = 512, 1 << 16, 2
_LONGEST_SIDE = 128
_FILTERS, _FILTER_ROWS, _GRID_WIDTH = 128, 32, 128
_UNITS_AS_IMAGES, _IMAGE_SIDES = 32, range(8, 65)
_ONE_ROW, _SMALLEST_FLAT_IMAGE = 16, 20


def as_rows(vector: Viewed) -> HeatMap:
    """Wrapped like text. A square number of values is often an image, and so keeps its side."""
    size, side = vector.size, isqrt(vector.size)
    if not _ONE_ROW < size <= _SHEET_CELLS:
        return as_matrix(vector)
    is_image = side * side == size and side >= _SMALLEST_FLAT_IMAGE
    across = side if is_image else 1 << round(log(size * _SHEET_ASPECT, 4) + 0.01)
    levels, limit = as_levels(values_at(vector, slice(None)))
    rows = np.pad(levels, (0, -size % across), constant_values=GAP).reshape(-1, across)
    return HeatMap(rows, limit, f"{size:,} long, in rows of {across}", square=True)


def as_sheet(images: Array, *, what: str = "images", total: int | None = None) -> HeatMap:
    """The first of a stack of images, side by side on one scale. Large ones are thinned out.

    The stack is [count, height, width], or [count, 3, height, width] in colour. The caption calls
    them `what`, and says that there are `total`, if the stack is only the first of them.
    """
    count, (height, width) = len(images), images.shape[-2:]
    if not images.size:
        return HeatMap(np.zeros((0, 0), np.int8), 0.0, f"no {what}", square=True)
    step = ceil(max(height, width) / _LONGEST_SIDE)
    thinned = images[..., ::step, ::step]
    tall, wide = thinned.shape[-2] + 1, thinned.shape[-1] + 1  # with the gap between them
    shown = min(count, _SHEET_IMAGES, max(_SHEET_CELLS // (tall * wide), 8))
    tiles, limit = as_levels(thinned[:shown])

    def awkwardness(across: int) -> float:
        down = ceil(shown / across)
        return abs(log(across * wide / (down * tall * _SHEET_ASPECT))) + (shown % across > 0) / 2

    sheet = _tiled(tiles, across=min(range(1, shown + 1), key=awkwardness))
    caption = f"{_some(shown, total or count)} {what}, {height:,} × {width:,} each"
    return HeatMap(sheet, limit, caption + thinning_note(step, step), square=True)


def as_filters(weight: Viewed, *, colour: bool = True) -> HeatMap:
    """A convolution's [filters, channels, *kernel]. With `colour`, three channels are RGB."""
    filters, channels, *kernel = weight.shape
    height, width = prod(kernel[:-1]), kernel[-1]
    cells, shown = height * width, min(filters, _FILTERS)

    def first(*counts: int) -> Array:
        starts = np.arange(counts[0])[:, None] * channels + np.arange(counts[1])
        return values_at(weight, starts[..., None] * cells + np.arange(cells))

    if len(kernel) == 1:  # each filter is one image, with a row for each channel
        rows = min(channels, _FILTER_ROWS)
        what = "filters" if rows == channels else f"filters with {rows} of {channels:,} channels"
        return as_sheet(first(shown, rows), what=what, total=filters)
    if channels == 1:
        return as_sheet(first(shown, 1).reshape(-1, height, width), what="filters", total=filters)
    if channels == 3 and colour:
        images = first(shown, 3).reshape(-1, 3, height, width)
        return as_sheet(images, what="filters in RGB", total=filters)
    across = min(filters, max(_GRID_WIDTH // (width + 1), 1))
    down = min(channels, max(_GRID_WIDTH // _SHEET_ASPECT // (height + 1), 1))
    tiles, limit = as_levels(first(across, down).swapaxes(0, 1).reshape(-1, height, width))
    caption = (
        f"{_some(across, filters)} filters across, {_some(down, channels)} channels down, "
        f"{' × '.join(map(str, kernel))} each"
    )
    return HeatMap(_tiled(tiles, across), limit, caption, square=True)


def image_axis(shape: Shape, pixels: int) -> int | None:
    """The axis of a matrix that has a weight for each pixel of a square input, if there is one."""
    side = isqrt(pixels)
    if len(shape) != 2 or 0 in shape or side * side != pixels or side not in _IMAGE_SIDES:
        return None
    return next((axis for axis in (1, 0) if shape[axis] == pixels), None)


def as_images(matrix: Viewed, axis: int) -> HeatMap:
    """The first few units side by side, each with its `axis` folded into a square."""
    pixels, units = matrix.shape[axis], matrix.shape[1 - axis]
    unit, pixel = np.ogrid[: min(units, _UNITS_AS_IMAGES), :pixels]
    images = values_at(matrix, unit * pixels + pixel if axis == 1 else pixel * units + unit)
    return as_sheet(images.reshape(-1, isqrt(pixels), isqrt(pixels)), what="units", total=units)


def _tiled(tiles: Array, across: int) -> Array:
    tiles = np.moveaxis(tiles, 1, -1) if tiles.ndim == 4 else tiles
    count, height, width, *colours = tiles.shape
    down = ceil(count / across)
    cells = np.full((down * across, height + 1, width + 1, *colours), GAP, np.int8)
    cells[:count, :-1, :-1] = tiles
    grid = cells.reshape(down, across, *cells.shape[1:]).swapaxes(1, 2)
    return grid.reshape(down * (height + 1), across * (width + 1), *colours)[:-1, :-1]


def _some(shown: int, total: int) -> str:
    return f"{shown:,}" if shown == total else f"{shown:,} of {total:,}"
