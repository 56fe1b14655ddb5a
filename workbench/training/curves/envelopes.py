"""Curves of any length, in a bounded number of points."""

from __future__ import annotations

import math
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from workbench.arrays import Array
from workbench.errors import ArgumentError, whole_number
from workbench.training.settings import number

_NARROWEST = 4


class Window(NamedTuple):
    """The steps that a view is zoomed to, both included."""

    first: int
    last: int

    @classmethod
    def of(cls, steps: object) -> Window | None:
        """From a user's pair, or None for all steps."""
        if steps is None:
            return None
        if not isinstance(steps, tuple | list) or len(steps) != 2:
            raise ArgumentError(f"steps must be a pair, such as (100, 500), not {steps!r}.")
        first = whole_number("The first step", steps[0], minimum=0)
        return cls(first, whole_number("The last step", steps[1], minimum=first + 1))

    @classmethod
    def around(cls, centre: float, span: float, steps: int) -> Window | None:
        """Moved to lie within a run of so many steps. None if it would hold them all."""
        span = max(round(span), _NARROWEST)
        first = min(max(math.floor(centre - span / 2 + 0.5), 0), steps - span)
        return cls(first, first + span) if span < steps else None


class Envelope:
    """Sorts values into buckets of steps, which double in width whenever they run out.

    A bucket remembers its lowest and highest value, so no spike is ever averaged away. Adding
    values takes time for those values only, however long the curve already is.
    """

    def __init__(self, buckets: int, *, origin: int = 0) -> None:
        self._buckets, self._origin = buckets, origin
        self._width = 1
        self._low, self._high = np.full(buckets, np.inf), np.full(buckets, -np.inf)
        self._count, self._step_sum, self._value_sum = np.zeros((3, buckets))

    def extend(self, steps: npt.ArrayLike, values: npt.ArrayLike) -> None:
        """Steps ascend, from the origin on. Values that are not finite are left out."""
        x, y = np.asarray(steps, np.int64), np.asarray(values, np.float64)
        if not (finite := np.isfinite(y)).all():
            x, y = x[finite], y[finite]
        if not len(x):
            return
        while x[-1] - self._origin >= self._width * self._buckets:
            self._widen()
        bounds = np.searchsorted(x, self._origin + self._width * np.arange(self._buckets + 1))
        counts = np.diff(bounds)
        hit = np.flatnonzero(counts)
        starts = bounds[hit]
        self._low[hit] = np.minimum(self._low[hit], np.minimum.reduceat(y, starts))
        self._high[hit] = np.maximum(self._high[hit], np.maximum.reduceat(y, starts))
        self._count += counts
        self._step_sum[hit] += np.add.reduceat(x, starts)
        self._value_sum[hit] += np.add.reduceat(y, starts)

    def points(self) -> Array:
        """A float64 row for each bucket in use: mean step, lowest, mean and highest value."""
        used = self._count > 0
        steps, means = (
            sums[used] / self._count[used] for sums in (self._step_sum, self._value_sum)
        )
        return np.column_stack([steps, self._low[used], means, self._high[used]])

    def _widen(self) -> None:
        def merged(column: Array, combine: np.ufunc, empty: float) -> Array:
            doubled = np.concatenate([column, np.full(self._buckets, empty)])
            return np.asarray(combine(doubled[::2], doubled[1::2]))

        self._width *= 2
        self._low = merged(self._low, np.minimum, np.inf)
        self._high = merged(self._high, np.maximum, -np.inf)
        self._count, self._step_sum, self._value_sum = (
            merged(sums, np.add, 0) for sums in (self._count, self._step_sum, self._value_sum)
        )


def checked_smoothing(weight: object) -> float:
    return number("smoothing", weight, below=1)


def smoothed(points: Array, weight: float) -> Array:
    """With a moving average for the means, in which each point counts `weight` times the next."""
    if not weight:
        return points
    sums = accumulate(points[:, 2].tolist(), lambda earlier, value: weight * earlier + value)
    weights = (1 - weight ** np.arange(1, len(points) + 1)) / (1 - weight)
    result = points.copy()
    result[:, 2] = np.fromiter(sums, np.float64, len(points)) / weights
    return result
