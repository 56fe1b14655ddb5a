"""Where a tensor lies in memory, before that memory has an address."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from types import SimpleNamespace

import numpy as np
from numpy.lib.stride_tricks import as_strided

from workbench.arrays import FLOAT32, Array, DType, Shape
from workbench.primitives.tensor import Primitive, evaluate_in_numpy
from workbench.sizes.arithmetic import alike, length, lengths
from workbench.sizes.symbols import Size

Order = tuple[int, ...]
"""Axes from the slowest in memory to the fastest."""


@dataclass(eq=False)
class Buffer:
    """A piece of memory. One that holds a constant has its address already."""

    nbytes: int
    constant: Array | None = None

    @property
    def address(self) -> int:
        assert self.constant is not None
        return self.constant.ctypes.data

    @property
    def is_known(self) -> bool:
        return self.constant is not None

    @property
    def is_folded(self) -> bool:
        """Whether it is a constant made while tracing. A model's own are read-only."""
        return self.constant is not None and self.constant.flags.writeable


class PackedWeights(Buffer):
    """A constant that is unpacked only for a kernel that cannot read what is `stored`."""

    def __init__(self, unpack: Primitive, stored: Sequence[Array], shape: Shape) -> None:
        self.unpack, self.stored, self._shape = unpack, stored, shape
        self.order, self.nbytes = View.of(stored[0]).order, prod(shape) * FLOAT32.itemsize

    @property
    def view(self) -> View:
        return View(self, FLOAT32, self._shape, dense_strides(self._shape, self.order))

    def laid_out(self, elements: Array) -> Array:
        """An array of its shape, dense in the layout that its views count on."""
        return np.ascontiguousarray(elements.transpose(self.order))

    def unpacked(self) -> Array:
        return self.laid_out(evaluate_in_numpy(self.unpack, self.stored))

    @cached_property
    def constant(self) -> Array:  # type: ignore[override]
        return self.unpacked()

    @property
    def is_known(self) -> bool:
        return True

    @property
    def is_folded(self) -> bool:
        return "constant" in vars(self)


@dataclass(eq=False)
class Cursor(Buffer):
    """In a loop's body, the part of another buffer that belongs to this round. All count bytes."""

    base: Buffer = field(kw_only=True)
    start: int = 0
    step: int = 0
    depth: int = 0
    """How many loops lie around the one that moves it."""


_NOWHERE = Buffer(0)


@dataclass(frozen=True)
class View:
    """Elements of a buffer. The offset counts bytes; the strides count elements."""

    buffer: Buffer
    dtype: DType
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def fresh(cls, shape: Shape, dtype: DType, order: Order | None = None) -> View:
        """A dense view of a new buffer, row-major unless `order` says otherwise."""
        strides = dense_strides(shape, order or range(len(shape)))
        return cls(Buffer(prod(shape) * dtype.itemsize), dtype, shape, strides)

    @classmethod
    def of(cls, array: Array) -> View:
        """A view of a constant, in the layout that it has."""
        if any(stride % array.itemsize for stride in array.strides):
            array = array.copy()
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return cls(Buffer(array.nbytes, array), array.dtype, array.shape, strides)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_constant(self) -> bool:
        """Whether its very elements are known, whatever the sizes."""
        numbers = *self.shape, *self.strides, self.offset
        return self.buffer.is_known and Size not in map(type, numbers)

    @property
    def order(self) -> Order:
        """The layout. Axes of size 1 or stride 0 say nothing about it, and keep their places."""
        telling = [axis for axis in range(self.ndim) if self.shape[axis] > 1 and self.strides[axis]]
        ranked = iter(sorted(telling, key=lambda axis: -abs(self.strides[axis])))
        return tuple(next(ranked) if axis in telling else axis for axis in range(self.ndim))

    @property
    def repeats(self) -> bool:
        """Whether broadcasting shows some element more than once."""
        return any(n > 1 and not stride for n, stride in zip(self.shape, self.strides, strict=True))

    @property
    def fills_buffer(self) -> bool:
        """Whether it is all of its buffer, row-major."""
        return self.is_dense() and alike(self.size * self.dtype.itemsize, self.buffer.nbytes)

    def is_dense(self, order: Order | None = None) -> bool:
        """Whether the elements fill one run of memory, row-major unless `order` says otherwise."""
        return self._steps_like(dense_strides(self.shape, order or range(self.ndim)))

    def coincides_with(self, other: View) -> bool:
        """Whether both put every element at the same address."""
        same_start = self.buffer is other.buffer and alike(self.offset, other.offset)
        return same_start and alike(self.shape, other.shape) and self._steps_like(other.strides)

    def _steps_like(self, strides: Sequence[int]) -> bool:
        axes = zip(self.shape, self.strides, strides, strict=True)
        return all(own is other or size == 1 or alike(own, other) for size, own, other in axes)

    def runs_like(self, order: Order | None) -> bool:
        """Whether neighbours in memory lie along the axis that is fastest in `order`."""
        long_axes = [axis for axis in order or range(self.ndim) if self.shape[axis] > 1]
        return not long_axes or self.is_unit(long_axes[-1])

    def is_unit(self, axis: int) -> bool:
        """Whether neighbours along `axis` are neighbours in memory."""
        return self.strides[axis] == 1 or self.shape[axis] == 1

    def transposed(self, order: Sequence[int]) -> View:
        shape, strides = (tuple(s[axis] for axis in order) for s in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    @property
    def T(self) -> View:
        """The last two axes swapped."""
        return self.transposed([*range(self.ndim - 2), self.ndim - 1, self.ndim - 2])

    def broadcast(self, shape: Shape) -> View:
        own = (0 if n == 1 else s for n, s in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=(*[0] * (len(shape) - self.ndim), *own))

    def sliced(self, ranges: Sequence[range]) -> View:
        axes = list(zip(ranges, self.strides, strict=True))
        start = sum(indices.start * stride for indices, stride in axes)
        strides = tuple(
            indices.step * stride if length(indices) > 1 else 0 for indices, stride in axes
        )
        offset = self.offset + start * self.dtype.itemsize
        return replace(self, shape=lengths(ranges), strides=strides, offset=offset)

    def reshaped(self, shape: Shape) -> View | None:
        """The same elements in another shape, or None if that needs a copy."""
        if not self.size:
            return replace(self, shape=shape, strides=(0,) * len(shape))
        runs = merged_axes(self.shape, [self.strides])
        strides, left, stride = [], 1, 1
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, (stride,) = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return replace(self, shape=shape, strides=tuple(reversed(strides)))

    def cursor(self, rounds: int, depth: int, *, backwards: bool) -> View:
        """Goes through the first so many entries of the first axis, one in each round."""
        step, shape = self.strides[0] * self.dtype.itemsize, self.shape[1:]
        start, step = (
            (self.offset + (rounds - 1) * step, -step) if backwards else (self.offset, step)
        )
        size = prod(shape) * self.dtype.itemsize
        part = Cursor(size, base=self.buffer, start=start, step=step, depth=depth)
        return View(part, self.dtype, shape, self.strides[1:])

    def split(self, shape: Shape) -> View:
        """In a shape that only splits axes, which any strides allow."""
        view = self.reshaped(shape)
        assert view
        return view

    @property
    def anywhere(self) -> View:
        """Its shape and strides alone, so that layers share what is worked out from those."""
        return View(_NOWHERE, self.dtype, self.shape, self.strides)

    def within(self, memory: Array) -> Array:
        """These elements of an array that is laid out like the buffer, in a type of its own."""
        start = self.offset // self.dtype.itemsize
        strides = [stride * memory.itemsize for stride in self.strides]
        return as_strided(
            memory.reshape(-1)[start:].view(f"u{memory.itemsize}"), self.shape, strides
        ).view(memory.dtype)

    def as_type(self, dtype: DType) -> View:
        """The same memory in smaller elements, of which the last axis has more."""
        parts = self.dtype.itemsize // dtype.itemsize
        strides = (*(stride * parts for stride in self.strides[:-1]), 1)
        shape = (*self.shape[:-1], self.shape[-1] * parts)
        return replace(self, dtype=dtype, shape=shape, strides=strides)

    def array_at(self, buffer_address: int) -> Array:
        """These elements as an array. The caller keeps the buffer's memory alive."""
        size = self.dtype.itemsize
        interface = {
            "version": 3,
            "data": (buffer_address + self.offset, False),
            "typestr": f"|V{size}",
            "shape": self.shape,
            "strides": tuple(stride * size for stride in self.strides),
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface)).view(self.dtype)


def channels_last(ndim: int) -> Order:
    return 0, *range(2, ndim), 1


def dense_strides(shape: Shape, order: Iterable[int]) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(list(order)):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def merged_axes(
    shape: Sequence[int], strides: Sequence[Sequence[int]]
) -> list[tuple[int, tuple[int, ...]]]:
    """The fewest axes that walk several views alike: each one's size, and its stride per view."""
    merged: list[tuple[int, tuple[int, ...]]] = []
    for size, steps in zip(shape, zip(*strides, strict=True), strict=True):
        if size == 1:
            continue
        if merged and alike(merged[-1][1], tuple(step * size for step in steps)):
            size *= merged.pop()[0]
        merged.append((size, steps))
    return merged
