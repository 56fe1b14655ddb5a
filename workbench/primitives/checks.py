"""Primitives that pass their operand through, or refuse the whole run."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from workbench.arrays import Array, first_position
from workbench.errors import FeedError, NonFiniteError
from workbench.primitives.tensor import Gradients, ShapeKeeping, Tensor


class Check(ShapeKeeping):
    """When its kernel stops a run, the engine calls `evaluate`, which words the error."""

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return [grad]


@dataclass(frozen=True)
class CheckRange(Check):
    """Refuses integers outside `allowed`."""

    allowed: range
    what: str
    advice: str

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        (x,) = inputs
        outside = (x < self.allowed.start) | (x >= self.allowed.stop)
        if outside.any():
            position = first_position(outside)
            raise FeedError(
                f"{self.what} {x[position]} at position {list(position)} is outside the range "
                f"{self.allowed.start} to {self.allowed.stop - 1}. {self.advice}"
            )
        return x


@dataclass(frozen=True)
class CheckFinite(Check):
    """Refuses NaN and infinity."""

    what: str

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        (x,) = inputs
        if not np.isfinite(x).all():
            raise NonFiniteError(f"{self.what} is {'NaN' if np.isnan(x).any() else 'infinite'}")
        return x


@dataclass(frozen=True)
class CheckProbability(Check):
    """Refuses labels outside [0, 1]."""

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        (x,) = inputs
        outside = ~((x >= 0) & (x <= 1))
        if outside.any():
            position = first_position(outside)
            raise FeedError(
                f"Label {x[position]:g} at position {list(position)} is outside the range 0 to 1. "
                "Mark absent with 0 and present with 1."
            )
        return x
