"""Sums and maxima over sliding windows, which pass over any padding."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from workbench.arrays import Array, DType, Shape, is_float, widened
from workbench.primitives.tensor import Gradients, Primitive, ShapeError, Tensor
from workbench.primitives.windows import Window, each_tap, input_sizes, output_sizes


@dataclass(frozen=True)
class Pool(Primitive):
    window: Window

    heavy = True

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        (x,) = inputs
        if x.shape[2:] != input_sizes(self.window):
            raise ShapeError(f"the window does not fit {x.shape}")
        return x.shape[:2] + output_sizes(self.window), x.dtype

    def _fold(self, x: Array, combine: np.ufunc, identity: float) -> Array:
        y = np.full(x.shape[:2] + output_sizes(self.window), identity, x.dtype)
        for _, at_output, at_input in each_tap(self.window):
            combine(y[at_output], x[at_input], out=y[at_output])
        return y


class SumPool(Pool):
    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        return self._fold(widened(inputs[0]), np.add, 0)

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return [SumUnpool(self.window)(grad)]


class MaxPool(Pool):
    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        (x,) = inputs
        return self._fold(x, np.maximum, -np.inf if is_float(x.dtype) else np.iinfo(x.dtype).min)

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return [MaxUnpool(self.window)(grad, inputs[0], output)]


@dataclass(frozen=True)
class Unpool(Primitive):
    """Adds a value per window to that window's cells."""

    window: Window

    heavy = True

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return inputs[0].shape[:2] + input_sizes(self.window), inputs[0].dtype


class SumUnpool(Unpool):
    """To all of them."""

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        grad = widened(inputs[0])
        spread = np.zeros(grad.shape[:2] + input_sizes(self.window), grad.dtype)
        for _, at_output, at_input in each_tap(self.window):
            spread[at_input] += grad[at_output]
        return spread

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return [SumPool(self.window)(grad)]


class MaxUnpool(Unpool):
    """Given (values, x, maxima): only to the first cell that holds the maximum, as in PyTorch."""

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        grad, x, maxima = inputs
        spread, unclaimed = np.zeros(x.shape, grad.dtype), grad.copy()
        for _, at_output, at_input in each_tap(self.window):
            wins = x[at_input] == maxima[at_output]
            spread[at_input] += np.where(wins, unclaimed[at_output], 0).astype(grad.dtype)
            unclaimed[at_output][wins] = 0
        return spread
