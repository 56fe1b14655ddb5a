"""Convolution and its two gradients.

They are the three ways to close one form in x (batch, channels, ...), w (filters, channels per
group, ...) and y (batch, filters, ...), so each one's gradients are the other two.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

import numpy as np
import numpy.typing as npt

from workbench.arrays import Array, DType, Shape, widened
from workbench.primitives.tensor import Gradients, Primitive, ShapeError, Tensor, common_dtype
from workbench.primitives.windows import Window, each_tap, input_sizes, output_sizes, tap_counts


@dataclass(frozen=True)
class Convolution(Primitive):
    window: Window
    groups: int
    exact: bool = False
    """Whether it sums whole numbers, which a shortcut with larger intermediates would round."""

    heavy = True

    def _require(self, x: Shape, w: Shape, y: Shape) -> None:
        window, groups = self.window, self.groups
        spatial = input_sizes(window), tap_counts(window), output_sizes(window)
        channels_fit = groups > 0 and x[1] == w[1] * groups and y[1] == w[0] and w[0] % groups == 0
        if (x[2:], w[2:], y[2:]) != spatial or x[0] != y[0] or not channels_fit:
            raise ShapeError(f"weights {w} in {groups} group(s) do not lead from {x} to {y}")

    def _grouped(self, array: Array, axis: int) -> Array:
        """With `axis` split into the group and the position in it."""
        before, (size, *after) = array.shape[:axis], array.shape[axis:]
        return widened(array).reshape(*before, self.groups, size // self.groups, *after)


def _flat(maps: Array) -> Array:
    return maps.reshape(*maps.shape[:3], prod(maps.shape[3:]))


def _mix(matrices: Array, maps: Array) -> Array:
    """(groups, a, b) times (batch, groups, b, ...)."""
    mixed: Array = np.ascontiguousarray(matrices) @ _flat(maps)
    return mixed.reshape(len(maps), *matrices.shape[:2], *maps.shape[3:])


class Convolve(Convolution):
    """(x, w) to y."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        x, w = inputs
        y = x.shape[0], w.shape[0], *output_sizes(self.window)
        self._require(x.shape, w.shape, y)
        return y, common_dtype(x, w)

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        x, w = self._grouped(inputs[0], 1), self._grouped(inputs[1], 0)
        y = np.zeros((len(x), *w.shape[:2], *output_sizes(self.window)), x.dtype)
        for tap, at_output, at_input in each_tap(self.window):
            y[at_output] += _mix(w[tap], x[at_input])
        return y.reshape(len(x), len(inputs[1]), *y.shape[3:])

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        x, w = inputs
        form = self.window, self.groups
        return ConvolveBack(*form)(grad, w), Correlate(*form)(x, grad)


class ConvolveBack(Convolution):
    """(y, w) to x: the input's gradient, and also a transposed convolution."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        y, w = inputs
        x = y.shape[0], w.shape[1] * self.groups, *input_sizes(self.window)
        self._require(x, w.shape, y.shape)
        return x, common_dtype(y, w)

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        y, w = self._grouped(inputs[0], 1), self._grouped(inputs[1], 0)
        x = np.zeros((len(y), self.groups, w.shape[2], *input_sizes(self.window)), y.dtype)
        for tap, at_output, at_input in each_tap(self.window):
            x[at_input] += _mix(w[tap].swapaxes(1, 2), y[at_output])
        return x.reshape(len(y), self.groups * w.shape[2], *x.shape[3:])

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        y, w = inputs
        form = self.window, self.groups
        return Convolve(*form)(grad, w), Correlate(*form)(grad, y)


class Correlate(Convolution):
    """(x, y) to w: the weights' gradient."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        x, y = inputs
        w = y.shape[1], x.shape[1] // self.groups, *tap_counts(self.window)
        self._require(x.shape, w, y.shape)
        return w, common_dtype(x, y)

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        x, y = (self._grouped(array, 1) for array in inputs)
        w = np.zeros((*y.shape[1:3], x.shape[2], *tap_counts(self.window)), x.dtype)
        for tap, at_output, at_input in each_tap(self.window):
            left, right = (_flat(part) for part in (y[at_output], x[at_input]))
            w[tap] = (left @ right.swapaxes(2, 3)).sum(0)
        return w.reshape(inputs[1].shape[1], *w.shape[2:])

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        x, y = inputs
        form = self.window, self.groups
        return ConvolveBack(*form)(y, grad), Convolve(*form)(x, grad)
