"""Primitives that fold axes away."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import numpy.typing as npt

from workbench.arrays import BOOL, INT64, Array, DType, Shape, is_float, is_narrow_float, widened
from workbench.primitives.elementwise import cast, equal, where
from workbench.primitives.movement import broadcast_to, distinct_axes, reshape
from workbench.primitives.tensor import Gradients, Primitive, ShapeError, Tensor


@dataclass(frozen=True)
class Reduction(Primitive):
    """Folds `axes`, leaving each with size 1."""

    axes: tuple[int, ...]

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        (x,) = inputs
        return tuple(1 if axis in self.axes else n for axis, n in enumerate(x.shape)), x.dtype

    @classmethod
    def of(cls, x: Tensor, axes: Sequence[int] | None = None, *, keepdims: bool = False) -> Tensor:
        """The reduction of `x` over `axes`, or over all of them."""
        folded = tuple(range(x.ndim)) if axes is None else distinct_axes(axes, x.ndim)
        result = cls(folded)(x)
        kept = [size for axis, size in enumerate(x.shape) if axis not in folded]
        return result if keepdims else reshape(result, kept)


def accumulator(dtype: DType) -> npt.DTypeLike | None:
    """The type in which NumPy is to gather a long sum or product."""
    return np.float64 if is_float(dtype) else None


def _sum(x: Array, axes: tuple[int, ...]) -> npt.ArrayLike:
    # NumPy sums pairwise only along the last axis, so float32 would drift along the others.
    return np.asarray(np.sum(x, axes, accumulator(x.dtype), keepdims=True), x.dtype)


class Sum(Reduction):
    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        return _sum(inputs[0], self.axes)

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return [broadcast_to(grad, inputs[0].shape)]


class SumSquares(Reduction):
    """A norm in one pass, without storing the squares."""

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        (x,) = inputs
        return np.asarray(_sum(np.square(widened(x)), self.axes), x.dtype)

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return [2 * grad * inputs[0]]


class Product(Reduction):
    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        (x,) = inputs
        return np.asarray(np.prod(x, self.axes, accumulator(x.dtype), keepdims=True), x.dtype)

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        # The product of the other elements, found without dividing by zero.
        is_zero = equal(inputs[0], 0)
        factors, zeros = where(is_zero, 1, inputs[0]), cast(is_zero, np.float32)
        no_other_zero = equal(Sum(self.axes)(zeros), zeros)
        return [where(no_other_zero, grad * (self(factors) / factors), 0)]


class _Extremum(Reduction):
    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        winners = equal(inputs[0], output)
        return [where(winners, grad / Sum(self.axes)(cast(winners, grad.dtype)), 0)]


def _limits(dtype: DType) -> tuple[float, float]:
    """The least and greatest value: what the maximum and minimum of nothing are."""
    if dtype == BOOL:
        return False, True
    return (-np.inf, np.inf) if is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)


class Max(_Extremum):
    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        (x,) = inputs
        return np.asarray(np.max(x, self.axes, keepdims=True, initial=_limits(x.dtype)[0]))


class Min(_Extremum):
    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        (x,) = inputs
        return np.asarray(np.min(x, self.axes, keepdims=True, initial=_limits(x.dtype)[1]))


class _ExtremeIndex(Reduction):
    """The index of the first greatest or least element along a single axis."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        (axis,) = self.axes
        if not inputs[0].shape[axis]:
            raise ShapeError("an empty axis has no greatest or least element")
        return super().infer(*inputs)[0], INT64


class ArgMax(_ExtremeIndex):
    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        return np.asarray(np.argmax(inputs[0], self.axes[0], keepdims=True))


class ArgMin(_ExtremeIndex):
    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        return np.asarray(np.argmin(inputs[0], self.axes[0], keepdims=True))


def mean(x: Tensor, axes: Sequence[int] | None = None, *, keepdims: bool = False) -> Tensor:
    if is_narrow_float(x.dtype):  # the sum, or the count, could overflow
        return cast(mean(cast(x, np.float32), axes, keepdims=keepdims), x.dtype)
    if x.dtype.kind in "iu" and x.dtype.itemsize < 8:
        return cast(mean(cast(x, INT64), axes, keepdims=keepdims), x.dtype)
    total = Sum.of(x, axes, keepdims=keepdims)
    return total / (x.size if axes is None else prod(x.shape[axis] for axis in axes))
