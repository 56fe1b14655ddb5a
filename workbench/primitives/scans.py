"""Running totals along one axis."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import numpy.typing as npt

from workbench.arrays import Array
from workbench.primitives import elementwise as ew
from workbench.primitives.reductions import accumulator
from workbench.primitives.tensor import Gradients, ShapeKeeping, Tensor


@dataclass(frozen=True)
class Scan(ShapeKeeping):
    """Each element combined with all before it, or, in `reverse`, with all after it."""

    axis: int
    reverse: bool = False
    combine: ClassVar[np.ufunc]

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        (x,) = inputs
        flipped = (self.axis,) if self.reverse else ()
        totals = self.combine.accumulate(np.flip(x, flipped), self.axis, accumulator(x.dtype))
        return np.flip(totals, flipped).astype(x.dtype)


class CumulativeSum(Scan):
    combine = np.add

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return [CumulativeSum(self.axis, not self.reverse)(grad)]


class CumulativeProduct(Scan):
    combine = np.multiply

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        # A factor cannot be divided out where it is zero. Only the first zero has a gradient.
        (x,) = inputs
        is_zero = ew.equal(x, 0)
        zeros_so_far = CumulativeSum(self.axis, self.reverse)(ew.cast(is_zero, np.int64))
        is_first_zero = ew.logical_and(is_zero, ew.equal(zeros_so_far, 1))
        sum_of_later = CumulativeSum(self.axis, not self.reverse)
        at_zeros = sum_of_later(grad * self(ew.where(is_first_zero, 1, x)))
        return [ew.where(is_zero, at_zeros, sum_of_later(grad * output) / x)]


class CumulativeLogSumExp(Scan):
    combine = np.logaddexp

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        # The sum of grad * exp(x - output) over later outputs, in logarithms, a sign at a time.
        (x,) = inputs
        over_later = CumulativeLogSumExp(self.axis, not self.reverse)
        positive, negative = (
            ew.exp(x + over_later(ew.log(ew.relu(part)) - output)) for part in (grad, -grad)
        )
        return [ew.where(ew.equal(x, -np.inf), 0, positive - negative)]
