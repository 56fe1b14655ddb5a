"""Matrices whose rows and columns may each span several axes of a view.

The sliding windows of an image are such a matrix, so a convolution is a product that copies
nothing. Kernels find an element through tables of offsets.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import prod

import numpy as np

from workbench.arrays import INT64, Array, Shape
from workbench.compiler.views import View, merged_axes
from workbench.limits import require_memory
from workbench.sizes.arithmetic import late, span

_MODEST = 1 << 20  # offsets


@dataclass(frozen=True)
class Grid:
    """The view's last axes make the columns, those before them the rows, and the rest a batch."""

    view: View
    row_axes: int = 1
    column_axes: int = 1

    @property
    def _parts(self) -> tuple[slice, slice, slice]:
        first_column = self.view.ndim - self.column_axes
        first_row = first_column - self.row_axes
        return slice(first_row), slice(first_row, first_column), slice(first_column, None)

    @cached_property
    def shape(self) -> Shape:
        """(batch, rows, columns)."""
        return tuple(prod(self.view.shape[part]) for part in self._parts)

    @property
    def batch_offsets(self) -> Array:
        return self._offsets(0)

    @property
    def row_offsets(self) -> Array:
        return self._offsets(1)

    @property
    def column_offsets(self) -> Array:
        return self._offsets(2)

    @property
    def T(self) -> "Grid":
        batch, rows, columns = (range(self.view.ndim)[part] for part in self._parts)
        return Grid(self.view.transposed([*batch, *columns, *rows]), len(columns), len(rows))

    @property
    def anywhere(self) -> "Grid":
        return replace(self, view=self.view.anywhere)

    def every(self, step: int) -> "Grid":
        """Only every so many columns. The step divides the last axis."""
        *others, last = self.view.shape
        ranges = [*map(span, others), span(0, last, step)]
        return self if step == 1 else replace(self, view=self.view.sliced(ranges))

    def without_last_axis(self) -> "Grid":
        """For kernels that walk the channels themselves, a vector at a time."""
        view = replace(self.view, shape=self.view.shape[:-1], strides=self.view.strides[:-1])
        return Grid(view, self.row_axes, self.column_axes - 1)

    def _offsets(self, part: int) -> Array:
        axes = self._parts[part]
        return offsets_of(self.view.shape[axes], self.view.strides[axes])


def offsets_of(sizes: Shape, strides: tuple[int, ...]) -> Array:
    """Layers share their tables, also in the processor's cache. So do lengths, as beginnings."""
    axes = merged_axes(sizes, [strides]) or [(1, (0,))]
    return _offsets(*(number for size, (stride,) in axes for number in (size, stride)))


@late
def _offsets(size: int, stride: int, *inner: int) -> Array:
    return _table(1 << (size - 1).bit_length(), stride, *inner)[: size * prod(inner[::2])]


@lru_cache(128)
def _table(size: int, stride: int, *inner: int) -> Array:
    if (count := size * prod(inner[::2])) > _MODEST:
        require_memory(count * INT64.itemsize, "A table of offsets")
    outer = np.arange(0, size * stride, stride, dtype=INT64) if stride else np.zeros(size, INT64)
    return np.add.outer(outer, _offsets(*inner)).ravel() if inner else outer
