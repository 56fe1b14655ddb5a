"""Primitives that address elements through a tensor of indices."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from workbench.arrays import INT64, Array, DType, Shape
from workbench.primitives.checks import CheckRange
from workbench.primitives.elementwise import cast
from workbench.primitives.tensor import (
    Gradients,
    Primitive,
    ShapeError,
    Tensor,
    current_node,
    normalize_axis,
)


@dataclass(frozen=True)
class Gather(Primitive):
    """The slices of `data` at checked int64 `indices`. Negative ones count from the end."""

    axis: int

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        data, indices = inputs
        return data.shape[: self.axis] + indices.shape + data.shape[self.axis + 1 :], data.dtype

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        data, indices = inputs
        return np.take(data, indices, self.axis)

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        data, indices = inputs
        return ScatterAdd(self.axis, data.shape)(grad, indices), None


@dataclass(frozen=True)
class ScatterAdd(Primitive):
    """Zeros of `shape`, to which each slice is added at its index: the reverse of a gather."""

    axis: int
    shape: Shape

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return self.shape, inputs[0].dtype

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        slices, indices = inputs
        result = np.zeros(self.shape, slices.dtype)
        np.add.at(np.moveaxis(result, self.axis, 0), indices, self._index_first(slices, indices))
        return result

    def _index_first(self, slices: Array, indices: Array) -> Array:
        index_axes = range(indices.ndim)
        return np.moveaxis(slices, [self.axis + axis for axis in index_axes], index_axes)

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return Gather(self.axis)(grad, inputs[1]), None


def gather(data: Tensor, indices: Tensor, axis: int) -> Tensor:
    if indices.dtype.kind not in "iu":
        raise ShapeError(f"indices must be integers, but are {indices.dtype}")
    axis = normalize_axis(axis, data.ndim)
    size = data.shape[axis]
    advice = f"Check the data that node {current_node.get()!r} uses as indices."
    checked = CheckRange(range(-size, size), "Index", advice)(cast(indices, INT64))
    return Gather(axis)(data, checked)
