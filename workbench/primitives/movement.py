"""Primitives that rearrange elements without computing on them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import prod

import numpy as np
import numpy.typing as npt

from workbench.arrays import Array, DType, Shape
from workbench.primitives.elementwise import broadcast_shapes
from workbench.primitives.tensor import (
    Gradients,
    Primitive,
    ShapeError,
    Tensor,
    common_dtype,
    constant,
    normalize_axis,
    require_tensors,
)
from workbench.sizes.arithmetic import alike, is_whole, length, lengths, span


@dataclass(frozen=True)
class Reshape(Primitive):
    shape: Shape
    selects = carries_levels = True

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        (x,) = inputs
        if prod(self.shape) != x.size or any(size < 0 for size in self.shape):
            raise ShapeError(f"cannot reshape {x.shape} to {self.shape}")
        return self.shape, x.dtype

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        return inputs[0].reshape(self.shape)

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return [reshape(grad, inputs[0].shape)]


def reshape(x: Tensor, shape: Iterable[int]) -> Tensor:
    """`x` in another shape, of which one size may be -1."""
    sizes = tuple(shape)
    known = -prod(sizes)
    if sizes.count(-1) == 1 and known > 0 and x.size % known == 0:
        sizes = tuple(x.size // known if size == -1 else size for size in sizes)
    return x if alike(sizes, x.shape) else Reshape(sizes)(x)


def expand_dims(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x` with axes of size 1 at these positions of the result."""
    ndim = x.ndim + len(axes)
    added = distinct_axes(axes, ndim)
    sizes = iter(x.shape)
    return reshape(x, [1 if axis in added else next(sizes) for axis in range(ndim)])


def distinct_axes(axes: Sequence[int], ndim: int) -> tuple[int, ...]:
    """`axes` counted from the front, in rising order."""
    found = {normalize_axis(axis, ndim) for axis in axes}
    if len(found) != len(axes):
        raise ShapeError(f"axes {list(axes)} name one axis twice")
    return tuple(sorted(found))


@dataclass(frozen=True)
class Transpose(Primitive):
    order: tuple[int, ...]
    selects = carries_levels = True

    @property
    def inverse(self) -> tuple[int, ...]:
        return tuple(self.order.index(axis) for axis in range(len(self.order)))

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        (x,) = inputs
        if sorted(self.order) != list(range(x.ndim)):
            raise ShapeError(f"{list(self.order)} is not an order of the axes of {x.shape}")
        return tuple(x.shape[axis] for axis in self.order), x.dtype

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        return inputs[0].transpose(self.order)

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return [transpose(grad, self.inverse)]


def transpose(x: Tensor, order: Iterable[int]) -> Tensor:
    """`x` with its axes in that order."""
    axes = tuple(order)
    return x if axes == tuple(range(x.ndim)) else Transpose(axes)(x)


def swap_axes(x: Tensor, first: int, second: int) -> Tensor:
    order = list(range(x.ndim))
    first, second = normalize_axis(first, x.ndim), normalize_axis(second, x.ndim)
    order[first], order[second] = second, first
    return transpose(x, order)


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.ndim))
    order.insert(normalize_axis(destination, x.ndim), order.pop(normalize_axis(source, x.ndim)))
    return transpose(x, order)


@dataclass(frozen=True)
class Broadcast(Primitive):
    shape: Shape
    carries_levels = True

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        (x,) = inputs
        if broadcast_shapes(x.shape, self.shape) != self.shape:
            raise ShapeError(f"cannot broadcast {x.shape} to {self.shape}")
        return self.shape, x.dtype

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        return np.broadcast_to(inputs[0], self.shape)

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return [grad]


def broadcast_to(x: Tensor, shape: Iterable[int]) -> Tensor:
    sizes = tuple(shape)
    return x if alike(sizes, x.shape) else Broadcast(sizes)(x)


def full(shape: Iterable[int], value: npt.ArrayLike, dtype: DType) -> Tensor:
    return broadcast_to(constant(value, dtype), shape)


def along_axis(values: Array, axis: int, ndim: int) -> Tensor:
    """A vector as a constant with `ndim` axes, which broadcasts over all but `axis`."""
    return constant(values.reshape([values.size if i == axis else 1 for i in range(ndim)]))


def _as_slices(ranges: Iterable[range]) -> tuple[slice, ...]:
    # A range that counts down to 0 stops at -1, which a slice would read from the far end.
    return tuple(
        slice(r.start, None if r.stop < 0 else r.stop, r.step) if r else slice(0) for r in ranges
    )


def _check_ranges(ranges: Sequence[range], shape: Shape) -> Shape:
    for indices, size in zip(ranges, shape, strict=True):
        last = indices.start + (length(indices) - 1) * indices.step
        if indices and not (0 <= indices.start < size and 0 <= last < size):
            raise ShapeError(f"{indices} leaves an axis of size {size}")
    return lengths(ranges)


@dataclass(frozen=True)
class Slice(Primitive):
    """The elements whose index on each axis lies in that axis's range."""

    ranges: tuple[range, ...]
    selects = carries_levels = True

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return _check_ranges(self.ranges, inputs[0].shape), inputs[0].dtype

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        return inputs[0][_as_slices(self.ranges)]

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return [Embed(self.ranges, inputs[0].shape)(grad)]


def ranges_along(shape: Shape, axis: int, indices: range) -> tuple[range, ...]:
    """The ranges that select `indices` on one axis and everything on the others."""
    return tuple(indices if i == axis else span(size) for i, size in enumerate(shape))


def slice_along(x: Tensor, axis: int, indices: range) -> Tensor:
    axis = normalize_axis(axis, x.ndim)
    return x if is_whole(indices, x.shape[axis]) else Slice(ranges_along(x.shape, axis, indices))(x)


def clamped_span(start: int, stop: int, step: int, size: int) -> range:
    """What a slice selects of an axis. Negative ends count from the back."""

    def clamped(index: int, low: int) -> int:
        index += size if index < 0 else 0
        index = low if index < low else index
        return size - back if index > size - back else index

    # Going backwards, a slice starts within the axis, and may end just before it.
    back = int(step < 0)
    return span(clamped(start, 0), clamped(stop, -back), step)


def spans_of(sizes: Iterable[int]) -> list[range]:
    """Of parts that lie side by side."""
    return [span(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def split(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    axis = normalize_axis(axis, x.ndim)
    if sum(sizes) != x.shape[axis] or any(size < 0 for size in sizes):
        raise ShapeError(f"cannot split an axis of size {x.shape[axis]} into {list(sizes)}")
    return [Slice(ranges_along(x.shape, axis, part))(x) for part in spans_of(sizes)]


@dataclass(frozen=True)
class Embed(Primitive):
    """Zeros of `shape`, with the operand written at `ranges`: the reverse of a slice."""

    ranges: tuple[range, ...]
    shape: Shape

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        (x,) = inputs
        if _check_ranges(self.ranges, self.shape) != x.shape:
            raise ShapeError(f"{x.shape} does not fill {self.ranges}")
        return self.shape, x.dtype

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        result = np.zeros(self.shape, inputs[0].dtype)
        result[_as_slices(self.ranges)] = inputs[0]
        return result

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return [Slice(self.ranges)(grad)]


@dataclass(frozen=True)
class Concatenate(Primitive):
    axis: int
    carries_levels = True

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        others = {(x.ndim, x.shape[: self.axis], x.shape[self.axis + 1 :]) for x in inputs}
        if len(others) != 1:
            shapes = " and ".join(str(x.shape) for x in inputs)
            raise ShapeError(f"cannot join {shapes} along axis {self.axis}")
        _, before, after = others.pop()
        return (*before, sum(x.shape[self.axis] for x in inputs), *after), common_dtype(*inputs)

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        return np.concatenate(inputs, self.axis)

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return split(grad, [x.shape[self.axis] for x in inputs], self.axis)


def concatenate(tensors: Sequence[Tensor], axis: int) -> Tensor:
    """The tensors joined along `axis`."""
    axis = normalize_axis(axis, tensors[0].ndim)
    return tensors[0] if len(tensors) == 1 else Concatenate(axis)(*tensors)


def stack(tensors: Sequence[Tensor], axis: int) -> Tensor:
    return concatenate([expand_dims(x, [axis]) for x in tensors], axis)


def unstack(x: Tensor, axis: int) -> list[Tensor]:
    axis = normalize_axis(axis, x.ndim)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    require_tensors(x.shape[axis])
    return [reshape(part, shape) for part in split(x, [1] * x.shape[axis], axis)]
