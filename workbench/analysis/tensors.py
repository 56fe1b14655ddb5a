"""Bounded views of a tensor of any size: statistics, a histogram and heat maps."""

from functools import lru_cache
from math import ceil, isqrt, log, prod
from typing import NamedTuple, TypeAlias

import numpy as np

from workbench.arrays import FLOAT32, Array, Shape

FULL_LEVEL, GAP, NOT_FINITE = 126, 127, -128
"""A heat map's cell holds a level from -FULL_LEVEL to FULL_LEVEL, or one of the other two."""

_MAX_ROWS, _MAX_COLUMNS = 128, 512
_SHEET_IMAGES, _SHEET_CELLS, _SHEET_ASPECT = 512, 1 << 16, 2
_LONGEST_SIDE = 128
_FILTERS, _FILTER_ROWS, _GRID_WIDTH = 128, 32, 128
_UNITS_AS_IMAGES, _IMAGE_SIDES = 32, range(8, 65)
_ONE_ROW, _SMALLEST_FLAT_IMAGE = 16, 20
_BINS = 49  # an odd number gives a constant the middle one
SAMPLE_SIZE = 1 << 16


class Change:
    """`now - before`, worked out only where a view looks."""

    def __init__(self, now: Array, before: Array) -> None:
        self.now, self.before = now, before
        self.shape, self.ndim, self.size = now.shape, now.ndim, now.size


Viewed: TypeAlias = Array | Change


class Statistics(NamedTuple):
    """All but `not_finite` describe the finite values only."""

    minimum: float = 0.0
    maximum: float = 0.0
    mean: float = 0.0
    deviation: float = 0.0
    zeros: float = 0.0
    """As a fraction."""
    not_finite: int = 0
    sampled: int = 0
    """How many values these are about, if not all of the tensor's."""


class Histogram(NamedTuple):
    low: float
    high: float
    counts: Array


class HeatMap(NamedTuple):
    levels: Array
    """An int8 matrix, or with a third axis of red, green and blue."""
    limit: float
    """The magnitude that a full level stands for. The few larger ones are clipped."""
    caption: str
    square: bool = False
    """Whether it holds images, whose cells must not be stretched."""


def sample_of(tensor: Viewed, count: int = SAMPLE_SIZE) -> Array:
    """The values in a row. Of more than `count`, that many, from the same places every time."""
    values = values_at(tensor, slice(None) if tensor.size <= count else _places(tensor.size, count))
    return values if values.dtype == FLOAT32 else values.astype(np.float64)


def statistics(tensor: Viewed) -> Statistics:
    """Those of a large tensor come from a sample."""
    seen = sample_of(tensor)
    values = _finite(seen)
    not_finite, sampled = seen.size - values.size, seen.size if seen.size < tensor.size else 0
    if not values.size:
        return Statistics(not_finite=not_finite, sampled=sampled)
    low, high = float(values.min()), float(values.max())
    # Scaled to at most 1, so that float32 squares neither overflow nor vanish.
    scale = max(-low, high) or 1.0
    scaled = values / scale
    mean, deviation = float(scaled.mean()) * scale, float(scaled.std()) * scale
    zeros = int(np.count_nonzero(values == 0)) / values.size
    return Statistics(low, high, mean, deviation, zeros, not_finite, sampled)


def histogram(tensor: Viewed, whole: Statistics | None = None) -> Histogram:
    """That of a large tensor comes from a sample, and so does its range, unless `whole` has it."""
    values = _finite(sample_of(tensor))
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    if whole:
        low, high = whole.minimum, whole.maximum
    if low == high:
        margin = abs(low) or 1.0
        low, high = low - margin, high + margin
    # In halves, whose difference cannot overflow.
    shares = (values.astype(np.float64) / 2 - low / 2) / (high / 2 - low / 2 or 1)
    bins = np.clip(shares * _BINS, 0, _BINS - 1).astype(np.intp)
    return Histogram(low, high, np.bincount(bins, minlength=_BINS))


def as_matrix(tensor: Viewed) -> HeatMap:
    """The first axis runs down and all others across. A large tensor is thinned out."""
    rows = tensor.shape[0] if tensor.ndim > 1 else 1
    columns = prod(tensor.shape[1:]) if tensor.ndim > 1 else tensor.size
    down, across = max(ceil(rows / _MAX_ROWS), 1), max(ceil(columns / _MAX_COLUMNS), 1)
    places = np.arange(0, rows, down)[:, None] * columns + np.arange(0, columns, across)
    levels, limit = _levels(values_at(tensor, places))
    caption = f"{rows:,} × {columns:,}" if tensor.ndim > 1 else f"{columns:,} long"
    return HeatMap(levels, limit, caption + _thinning(down, across))


def as_rows(vector: Viewed) -> HeatMap:
    """Wrapped like text. A square number of values is often an image, and so keeps its side."""
    size, side = vector.size, isqrt(vector.size)
    if not _ONE_ROW < size <= _SHEET_CELLS:
        return as_matrix(vector)
    is_image = side * side == size and side >= _SMALLEST_FLAT_IMAGE
    across = side if is_image else 1 << round(log(size * _SHEET_ASPECT, 4) + 0.01)
    levels, limit = _levels(values_at(vector, slice(None)))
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
    tiles, limit = _levels(thinned[:shown])

    def awkwardness(across: int) -> float:
        down = ceil(shown / across)
        return abs(log(across * wide / (down * tall * _SHEET_ASPECT))) + (shown % across > 0) / 2

    sheet = _tiled(tiles, across=min(range(1, shown + 1), key=awkwardness))
    caption = f"{_some(shown, total or count)} {what}, {height:,} × {width:,} each"
    return HeatMap(sheet, limit, caption + _thinning(step, step), square=True)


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
    tiles, limit = _levels(first(across, down).swapaxes(0, 1).reshape(-1, height, width))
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


def _thinning(down: int, across: int) -> str:
    thinned = [f"1 {what} in {n:,}" for what, n in (("row", down), ("column", across)) if n > 1]
    return f", showing {', '.join(thinned)}" if thinned else ""


@lru_cache(8)
def _places(size: int, count: int) -> Array:
    """One in each of `count` equal stretches. A fixed stride could fall in step with the rows."""
    edges = np.arange(count + 1) * size // count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def values_at(tensor: Viewed, places: Array | slice) -> Array:
    if isinstance(tensor, Change):
        with np.errstate(all="ignore"):
            return np.asarray(values_at(tensor.now, places) - values_at(tensor.before, places))
    # Flattening would copy all of a tensor that is not contiguous.
    return np.asarray((tensor.reshape(-1) if tensor.flags.c_contiguous else tensor.flat)[places])


def _finite(values: Array) -> Array:
    finite = np.isfinite(values)
    return values if finite.all() else values[finite]


def _levels(values: Array) -> tuple[Array, float]:
    clean = values.astype(np.float64)
    finite = np.isfinite(clean)
    clean[~finite] = 0
    sizes = np.abs(clean).ravel()
    # One outlier should not make all the rest look like zero.
    limit = float(np.quantile(sizes, 0.995, method="higher") or sizes.max()) if sizes.size else 0.0
    levels = np.rint(np.clip(clean / (limit or 1), -1, 1) * FULL_LEVEL)
    return np.where(finite, levels, NOT_FINITE).astype(np.int8), limit
