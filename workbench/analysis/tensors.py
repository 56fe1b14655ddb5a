"""Bounded views of a tensor of any size: statistics, a histogram and heat maps."""

from math import ceil, isqrt, prod
from typing import NamedTuple

import numpy as np

from workbench.arrays import Array, Shape

FULL_LEVEL, GAP, NOT_FINITE = 126, 127, -128
"""A heat map's cell holds a level from -FULL_LEVEL to FULL_LEVEL, or one of the other two."""

_MAX_ROWS, _MAX_COLUMNS = 128, 512
_IMAGES_ACROSS, _IMAGES_DOWN = 8, 4
_IMAGE_SIDES = range(8, 65)
_BINS, _HISTOGRAM_SAMPLES = 49, 1 << 15  # an odd number of bins gives a constant the middle one


class Statistics(NamedTuple):
    """All but `not_finite` describe the finite values only."""

    minimum: float = 0.0
    maximum: float = 0.0
    mean: float = 0.0
    deviation: float = 0.0
    zeros: float = 0.0
    """As a fraction."""
    not_finite: int = 0


class Histogram(NamedTuple):
    low: float
    high: float
    counts: Array


class HeatMap(NamedTuple):
    levels: Array
    """An int8 matrix."""
    limit: float
    """The magnitude that a full level stands for. The few larger ones are clipped."""
    caption: str
    square: bool = False
    """Whether it holds images, whose cells must not be stretched."""


def statistics(tensor: Array) -> Statistics:
    values = _finite(tensor)
    not_finite = tensor.size - values.size
    if not values.size:
        return Statistics(not_finite=not_finite)
    low, high = float(values.min()), float(values.max())
    # Scaled to at most 1, so that float32 squares neither overflow nor vanish.
    scale = max(-low, high) or 1.0
    scaled = values / scale
    mean, deviation = float(scaled.mean()) * scale, float(scaled.std()) * scale
    zeros = int(np.count_nonzero(values == 0)) / values.size
    return Statistics(low, high, mean, deviation, zeros, not_finite)


def histogram(tensor: Array) -> Histogram:
    """Over the whole range of the finite values. A large tensor's counts come from a sample."""
    values = _finite(tensor)
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    if low == high:
        margin = abs(low) or 1.0
        low, high = low - margin, high + margin
    if values.size > _HISTOGRAM_SAMPLES:
        # A fixed stride could fall in step with the rows, and see only a few of the columns.
        values = values[np.random.default_rng(0).integers(values.size, size=_HISTOGRAM_SAMPLES)]
    return Histogram(low, high, np.histogram(values.astype(np.float64), _BINS, (low, high))[0])


def as_matrix(tensor: Array) -> HeatMap:
    """The first axis runs down and all others across. A large tensor is thinned out."""
    rows = tensor.shape[0] if tensor.ndim > 1 else 1
    columns = prod(tensor.shape[1:]) if tensor.ndim > 1 else tensor.size
    down, across = max(ceil(rows / _MAX_ROWS), 1), max(ceil(columns / _MAX_COLUMNS), 1)
    levels, limit = _levels(tensor.reshape(rows, columns)[::down, ::across])
    caption = f"{rows:,} × {columns:,}" if tensor.ndim > 1 else f"{columns:,} long"
    thinned = [f"1 {what} in {n:,}" for what, n in (("row", down), ("column", across)) if n > 1]
    return HeatMap(levels, limit, caption + (f", showing {', '.join(thinned)}" if thinned else ""))


def image_axis(shape: Shape, pixels: int) -> int | None:
    """The axis of a matrix that has a weight for each pixel of a square input, if there is one."""
    side = isqrt(pixels)
    if len(shape) != 2 or 0 in shape or side * side != pixels or side not in _IMAGE_SIDES:
        return None
    return next((axis for axis in (1, 0) if shape[axis] == pixels), None)


def as_images(matrix: Array, axis: int) -> HeatMap:
    """The first few units side by side, each with its `axis` folded into a square."""
    units = matrix if axis == 1 else matrix.T
    side = isqrt(units.shape[1])
    images, limit = _levels(units[: _IMAGES_ACROSS * _IMAGES_DOWN].reshape(-1, side, side))
    across, pitch = min(len(images), _IMAGES_ACROSS), side + 1
    sheet = np.full((ceil(len(images) / across) * pitch - 1, across * pitch - 1), GAP, np.int8)
    for index, image in enumerate(images):
        row, column = divmod(index, across)
        sheet[row * pitch :, column * pitch :][:side, :side] = image
    caption = f"{len(images)} of {len(units):,} units, {side} × {side} each"
    return HeatMap(sheet, limit, caption, square=True)


def _finite(tensor: Array) -> Array:
    finite = np.isfinite(tensor)
    return tensor.ravel() if finite.all() else tensor[finite]


def _levels(values: Array) -> tuple[Array, float]:
    finite = np.isfinite(values)
    clean = np.where(finite, values, 0).astype(np.float64)
    sizes = np.abs(clean).ravel()
    # One outlier should not make all the rest look like zero.
    limit = float(np.quantile(sizes, 0.995, method="higher") or sizes.max()) if sizes.size else 0.0
    levels = np.rint(np.clip(clean / (limit or 1), -1, 1) * FULL_LEVEL)
    return np.where(finite, levels, NOT_FINITE).astype(np.int8), limit
