"""How a tensor's values are distributed: statistics and a histogram, at a bounded cost."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from workbench.analysis.tensors.masks import masked, unmasked
from workbench.analysis.tensors.reading import SAMPLE_SIZE, Viewed, sample_of, values_at
from workbench.arrays import Array

_BINS = 49  # an odd number gives a constant the middle one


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
    """That of a large tensor comes from a sample, and so does its range, unless `whole` has it.

    It leaves out a mask.
    """
    values = unmasked(finite := _finite(sample_of(tensor)))
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    if whole:
        low, high = whole.minimum if values is finite else low, whole.maximum
    if low == high:
        margin = abs(low) or 1.0
        low, high = low - margin, high + margin
    # In halves, whose difference cannot overflow.
    shares = (values.astype(np.float64) / 2 - low / 2) / (high / 2 - low / 2 or 1)
    bins = np.clip(shares * _BINS, 0, _BINS - 1).astype(np.intp)
    return Histogram(low, high, np.bincount(bins, minlength=_BINS))


def mask_note(tensor: Viewed) -> str:
    """What a caption adds, if the scales leave out a mask."""
    values = _finite(sample_of(tensor))
    mask = values[masked(values)]
    lowest = f"{mask.min():.2g}".replace("-", "\N{MINUS SIGN}") if mask.size else ""
    return lowest and f"; the mask's {lowest} is off the scale"


def _finite(values: Array) -> Array:
    finite = np.isfinite(values)
    return values if finite.all() else values[finite]


def totalling(tensor: Viewed) -> Iterator[Statistics | None]:
    """None after each stretch, so that the caller can give up, and at last the statistics."""
    parts: list[tuple[int, Statistics]] = []
    for start in range(0, tensor.size, SAMPLE_SIZE):
        values = values_at(tensor, slice(start, start + SAMPLE_SIZE))
        part = statistics(values)
        if finite := values.size - part.not_finite:
            parts.append((finite, part))
        yield None
    count = sum(size for size, _ in parts)
    shares = [(size / count, part) for size, part in parts]
    mean = math.fsum(share * part.mean for share, part in shares)
    spreads = (share**0.5 * math.hypot(part.deviation, part.mean - mean) for share, part in shares)
    yield Statistics(
        minimum=min((part.minimum for _, part in parts), default=0.0),
        maximum=max((part.maximum for _, part in parts), default=0.0),
        mean=mean,
        deviation=math.hypot(*spreads),
        zeros=sum(round(size * part.zeros) for size, part in parts) / (count or 1),
        not_finite=tensor.size - count,
    )
