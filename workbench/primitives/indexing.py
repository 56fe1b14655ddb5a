"""Primitives that address elements through a tensor of indices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import numpy.typing as npt

from workbench.arrays import INT64, Array, DType, Shape
from workbench.primitives.checks import CheckRange
from workbench.primitives.elementwise import cast, where
from workbench.primitives.folding import positions
from workbench.primitives.movement import reshape, slice_along
from workbench.primitives.tensor import (
    Gradients,
    Primitive,
    ShapeError,
    Tensor,
    current_node,
    normalize_axis,
)
from workbench.sizes.arithmetic import span


@dataclass(frozen=True)
class Gather(Primitive):
    """The slices of `data` at checked int64 `indices`. Negative ones count from the end."""

    axis: int
    carries_levels = True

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


def checked_indices(indices: Tensor, allowed: range, what: str = "Index") -> Tensor:
    """`indices` as int64. A run in which one lies outside `allowed` is refused."""
    if indices.dtype.kind not in "iu":
        raise ShapeError(f"indices must be integers, but are {indices.dtype}")
    advice = f"Check the data that node {current_node.get()!r} uses as indices."
    if indices.is_constant and indices.size:  # which would otherwise become late with `allowed`
        values = indices.numpy()
        if allowed.start <= int(values.min()) and int(values.max()) < allowed.stop:
            return cast(indices, INT64)
    return CheckRange(allowed, what, advice)(cast(indices, INT64))


def gather(data: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The entries of `data` at `indices` along `axis`, like NumPy's `take`."""
    axis = normalize_axis(axis, data.ndim)
    size = data.shape[axis]
    checked = checked_indices(indices, span(-size, size))
    if checked.is_constant and checked.size == 1:
        # A view, whose gradient is joined with those of its neighbours.
        index = checked.numpy().item()
        index += size if index < 0 else 0
        shape = data.shape[:axis] + indices.shape + data.shape[axis + 1 :]
        return reshape(slice_along(data, axis, span(index, index + 1)), shape)
    return Gather(axis)(data, checked)


def from_front(indices: Tensor, size: int) -> Tensor:
    """`indices` checked against an axis of `size`, with the negative ones made positive."""
    checked = checked_indices(indices, span(-size, size))
    return where(checked < 0, checked + size, checked)


def flat_positions(coordinates: Sequence[Tensor], shape: Shape) -> Tensor:
    """Row-major positions in `shape`, from one tensor of valid int64 coordinates per axis."""
    terms = [x * prod(shape[axis + 1 :]) for axis, x in enumerate(coordinates)]
    terms.sort(key=lambda term: not term.is_folded)  # so that the constants fold into one
    return sum(terms[1:], terms[0])


def element_positions(shape: Shape, indices: Tensor, axis: int) -> Tensor:
    """Where each index points, when it replaces its own coordinate on `axis`."""
    axis = normalize_axis(axis, len(shape))
    if indices.ndim != len(shape) or any(
        size > shape[i] for i, size in enumerate(indices.shape) if i != axis
    ):
        raise ShapeError(f"indices of shape {indices.shape} do not fit data of shape {shape}")
    coordinates = [positions(n, i, len(shape)) for i, n in enumerate(indices.shape)]
    coordinates[axis] = from_front(indices, shape[axis])
    return flat_positions(coordinates, shape)


def gather_elements(data: Tensor, indices: Tensor, axis: int) -> Tensor:
    """One element per index, like NumPy's `take_along_axis`."""
    return Gather(0)(reshape(data, [data.size]), element_positions(data.shape, indices, axis))
