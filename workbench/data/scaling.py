"""Brings features to mean 0 and standard deviation 1."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from workbench.arrays import FLOAT32, Array, Shape, convert
from workbench.data.rows import chunks
from workbench.errors import ArgumentError, FeedError


_COUNTABLE = 2**24  # float32 holds every whole number up to here


def needs_float64(largest: npt.ArrayLike, error: npt.ArrayLike, std: npt.ArrayLike) -> bool:
    """Whether float32 would blur a feature, which it rounds by up to `error`.

    Numbers too large to count in, such as Unix times, have all their digits at the end.
    """
    tolerance = np.where(np.greater(largest, _COUNTABLE), 1e-5, 1e-2)
    return bool(np.any((error > tolerance * std) & np.greater(std, 0)))


@dataclass(frozen=True, eq=False)
class Scaling:
    """Calling it gives (x − mean) / std in float32, as an exported model computes it."""

    mean: Array
    std: Array

    def undone(self, x: Array) -> Array:
        """What is only a trace of rounding becomes the zero that it was."""
        original = x * self.std + self.mean
        return np.where(np.abs(original) < 1e-6 * np.abs(self.mean), 0, original)

    @classmethod
    def fitted(cls, x: Array, axis: int | None) -> Scaling:
        """One pair of numbers for each entry of `axis`, or one for all."""
        others = tuple(other for other in range(x.ndim) if other != axis)
        count, mean, squares = 0, np.zeros(()), np.zeros(())
        for _, chunk in chunks(x):  # merged as by Chan et al., which stays exact far from zero
            values = convert(chunk, np.dtype(np.float64), "x")
            size = int(np.prod([values.shape[other] for other in others]))
            shift = values.mean(others) - mean
            squares = squares + size * values.var(others) + shift**2 * count * size / (count + size)
            count += size
            mean = mean + shift * size / count
        std = np.sqrt(squares / count)
        # A constant feature has nothing to divide by, but rounding may leave it a trace.
        std = np.where(std > 1e-9 * np.abs(mean), std, 1)
        return cls.given(mean, std, x.shape, axis)

    @classmethod
    def given(
        cls, mean: npt.ArrayLike, std: npt.ArrayLike, shape: Shape, axis: int | None
    ) -> Scaling:
        means, stds = convert(mean, FLOAT32, "mean").ravel(), convert(std, FLOAT32, "std").ravel()
        count = 1 if axis is None else shape[axis]
        if not {means.size, stds.size} <= {1, count}:
            raise ArgumentError(f"mean and std must each have one number, or {count}.")
        if not (np.isfinite(means).all() and np.isfinite(stds).all() and (stds > 0).all()):
            raise ArgumentError("mean must be finite, and std finite and above 0.")
        trailing = [1] * (0 if axis is None else len(shape) - axis - 1)
        return cls(means.reshape(-1, *trailing), stds.reshape(-1, *trailing))

    def fits(self, shape: Shape) -> bool:
        """Whether data of this shape has its features or channels."""
        return all(
            numbers.size == 1 or shape[-numbers.ndim :][:1] == numbers.shape[:1]
            for numbers in (self.mean, self.std)
        )

    def __call__(self, x: npt.ArrayLike) -> Array:
        values = convert(x, FLOAT32, "x")
        if not self.fits(values.shape):
            count = max(self.mean.size, self.std.size)
            raise FeedError(
                f"The scaling is for {count} features or channels, which data of shape "
                f"{values.shape} does not have. Load it as the training data was loaded."
            )
        scaled: Array = (values - self.mean) / self.std
        return scaled

    def reordered(self, order: list[int]) -> Scaling:
        """For the same features in another order."""
        return Scaling(
            *(x[order] if x.shape == (len(order),) else x for x in (self.mean, self.std))
        )

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Scaling)
            and np.array_equal(self.mean, other.mean)
            and np.array_equal(self.std, other.std)
        )
