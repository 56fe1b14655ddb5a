"""Brings features to mean 0 and standard deviation 1."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from workbench.arrays import FLOAT32, Array, Shape, convert
from workbench.data.rows import chunks
from workbench.errors import ArgumentError, FeedError
from workbench.graph.types import Dimension, shape_fits

FLOAT64 = np.dtype(np.float64)
_COUNTABLE = 2**24  # float32 holds every whole number up to here


def needs_float64(largest: npt.ArrayLike, error: npt.ArrayLike, std: npt.ArrayLike) -> bool:
    """Whether float32 would blur a feature, which it rounds by up to `error`.

    Numbers too large to count in, such as Unix times, have all their digits at the end.
    """
    tolerance = np.where(np.greater(largest, _COUNTABLE), 1e-5, 1e-2)
    return bool(np.any(np.greater(error, tolerance * np.asarray(std)) & np.greater(std, 0)))


def unevenness(x: Array, axis: int) -> float:
    """How much the entries along an axis differ in their mean and spread."""
    others = tuple(other for other in range(x.ndim) if other != axis)
    means, stds = x.mean(others, FLOAT64), x.std(others, FLOAT64)
    return float((means.std() + stds.std()) / (stds.mean() or 1))


@dataclass(frozen=True, eq=False)
class Scaling:
    """Calling it gives (x − mean) / std as float32, computed as an exported model computes it.

    That is in the type of `mean`, which is float64 only where float32 would blur a raw feature.
    """

    mean: Array
    std: Array

    def undone(self, x: Array) -> Array:
        """What is only a trace of rounding becomes the zero that it was."""
        original = x * self.std.astype(FLOAT64) + self.mean
        is_trace = np.abs(original) < 1e-6 * np.abs(self.mean)
        return np.where(is_trace, 0, original).astype(self.mean.dtype)

    @classmethod
    def fitted(cls, x: Array, axis: int | None) -> Scaling:
        """One pair of numbers for each entry of `axis`, or one for all."""
        others = tuple(other for other in range(x.ndim) if other != axis)
        count, mean, squares = 0, np.zeros(()), np.zeros(())
        largest, error = np.zeros(()), np.zeros(())
        for _, chunk in chunks(x):  # merged as by Chan et al., which stays exact far from zero
            values = convert(chunk, FLOAT64, "x")
            if not np.can_cast(chunk.dtype, FLOAT32):
                largest = np.maximum(largest, np.abs(values).max(others))
                error = np.maximum(
                    error, np.abs(values - convert(values, FLOAT32, "x")).max(others)
                )
            size = int(np.prod([values.shape[other] for other in others]))
            shift = values.mean(others) - mean
            squares = squares + size * values.var(others) + shift**2 * count * size / (count + size)
            count += size
            mean = mean + shift * size / count
        std = np.sqrt(squares / count)
        # A constant feature has nothing to divide by, but rounding may leave it a trace.
        std = np.where(std > 1e-13 * np.abs(mean), std, 0)
        dtype = FLOAT64 if needs_float64(largest, error, std) else FLOAT32
        return cls._along(mean.astype(dtype), np.where(std > 0, std, 1).astype(dtype), x.ndim, axis)

    @classmethod
    def given(
        cls, mean: npt.ArrayLike, std: npt.ArrayLike, shape: Shape, axis: int | None
    ) -> Scaling:
        means, stds = convert(mean, FLOAT64, "mean").ravel(), convert(std, FLOAT64, "std").ravel()
        count = 1 if axis is None else shape[axis]
        if not {means.size, stds.size} <= {1, count}:
            raise ArgumentError(f"mean and std must each have one number, or {count}.")
        narrow = convert(means, FLOAT32, "mean"), convert(stds, FLOAT32, "std")
        if not (np.isfinite(narrow[0]).all() and np.isfinite(stds).all() and (narrow[1] > 0).all()):
            raise ArgumentError("mean must be finite, and std finite and above 0.")
        is_wide = needs_float64(np.abs(means), np.abs(np.spacing(narrow[0])) / 2, stds)
        return cls._along(*((means, stds) if is_wide else narrow), len(shape), axis)

    @classmethod
    def _along(cls, mean: Array, std: Array, rank: int, axis: int | None) -> Scaling:
        trailing = [1] * (0 if axis is None else rank - axis - 1)
        return cls(mean.reshape(-1, *trailing), std.reshape(-1, *trailing))

    def fits(self, shape: Sequence[Dimension]) -> bool:
        """Whether data of this shape has its features or channels."""
        return all(
            numbers.size == 1 or shape_fits(numbers.shape[:1], tuple(shape[-numbers.ndim :][:1]))
            for numbers in (self.mean, self.std)
        )

    def __call__(self, x: npt.ArrayLike) -> Array:
        values = convert(x, self.mean.dtype, "x")
        if not self.fits(values.shape):
            count = max(self.mean.size, self.std.size)
            raise FeedError(
                f"The scaling is for {count} features or channels, which data of shape "
                f"{values.shape} does not have. Load it as the training data was loaded."
            )
        scaled: Array = ((values - self.mean) / self.std).astype(FLOAT32, copy=False)
        return scaled

    def of_columns(self, order: list[int], count: int) -> Scaling:
        """For these of `count` features. A -1 in `order` is a new one, left as it is."""
        if self.mean.ndim > 1 or (self.mean.size == self.std.size == 1 and -1 not in order):
            return self
        mean, std = (np.broadcast_to(x, count)[order] for x in (self.mean, self.std))
        mean[np.less(order, 0)], std[np.less(order, 0)] = 0, 1
        return Scaling(mean, std)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Scaling)
            and np.array_equal(self.mean, other.mean)
            and np.array_equal(self.std, other.std)
        )
