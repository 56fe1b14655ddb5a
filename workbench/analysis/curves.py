"""A curve of any length, in a bounded number of points."""

import numpy as np
import numpy.typing as npt

from workbench.arrays import FLOAT32, Array


class Envelope:
    """Sorts values into buckets of steps, which double in width whenever they run out.

    A bucket remembers its lowest and highest value, so no spike is ever averaged away. Adding
    values takes time for those values only, however long the curve already is.
    """

    def __init__(self, buckets: int) -> None:
        self._buckets = buckets
        self._width = 1
        self._low, self._high = np.full(buckets, np.inf), np.full(buckets, -np.inf)
        self._count, self._step_sum, self._value_sum = np.zeros((3, buckets))

    def extend(self, steps: npt.ArrayLike, values: npt.ArrayLike) -> None:
        """Values that are not finite are left out."""
        y = np.asarray(values, np.float64)
        x, y = np.asarray(steps, np.int64)[np.isfinite(y)], y[np.isfinite(y)]
        while x.max(initial=0) >= self._width * self._buckets:
            self._widen()
        bucket = x // self._width
        np.minimum.at(self._low, bucket, y)
        np.maximum.at(self._high, bucket, y)
        self._count += np.bincount(bucket, minlength=self._buckets)
        self._step_sum += np.bincount(bucket, x, self._buckets)
        self._value_sum += np.bincount(bucket, y, self._buckets)

    def points(self) -> Array:
        """A float32 row for each bucket in use: mean step, lowest, mean and highest value."""
        used = self._count > 0
        steps, means = (
            sums[used] / self._count[used] for sums in (self._step_sum, self._value_sum)
        )
        return np.column_stack([steps, self._low[used], means, self._high[used]]).astype(FLOAT32)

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
