"""The statistics by which normalisation layers scale."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np
import numpy.typing as npt

from workbench.arrays import Array, DType, Shape
from workbench.primitives.movement import distinct_axes
from workbench.primitives.reductions import Reduction, mean
from workbench.primitives.tensor import Gradients, Tensor


class SumDeviations(Reduction):
    """Given (x, its mean): the sum of the squared differences, without storing them."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return super().infer(inputs[0])

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        x, centre = inputs
        return np.asarray(np.sum(np.square(x - centre), self.axes, np.float64, keepdims=True))

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        x, centre = inputs
        return (2 * grad) * (x - centre), None  # the differences sum to zero


def moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance, with `axes` kept. Two passes, so nothing cancels."""
    folded = distinct_axes(axes, x.ndim)
    average = mean(x, folded, keepdims=True)
    return average, SumDeviations(folded)(x, average) / prod(x.shape[axis] for axis in folded)
