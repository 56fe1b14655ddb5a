"""Bounded views of a tensor of any size: statistics, a histogram and a heat map."""

from functools import lru_cache
from math import ceil, prod
from typing import NamedTuple, TypeAlias

import numpy as np

from workbench.arrays import FLOAT32, Array

FULL_LEVEL, GAP, NOT_FINITE = 126, 127, -128
"""A heat map's cell holds a level from -FULL_LEVEL to FULL_LEVEL, or one of the other two."""

_MAX_ROWS, _MAX_COLUMNS = 128, 512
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
    levels, limit = as_levels(values_at(tensor, places))
    caption = f"{rows:,} × {columns:,}" if tensor.ndim > 1 else f"{columns:,} long"
    return HeatMap(levels, limit, caption + thinning_note(down, across))


def thinning_note(down: int, across: int) -> str:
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


def as_levels(values: Array) -> tuple[Array, float]:
    """The cells of a heat map, and its limit."""
    clean = values.astype(np.float64)
    finite = np.isfinite(clean)
    clean[~finite] = 0
    sizes = np.abs(clean).ravel()
    # One outlier should not make all the rest look like zero.
    limit = float(np.quantile(sizes, 0.995, method="higher") or sizes.max()) if sizes.size else 0.0
    levels = np.rint(np.clip(clean / (limit or 1), -1, 1) * FULL_LEVEL)
    return np.where(finite, levels, NOT_FINITE).astype(np.int8), limit
