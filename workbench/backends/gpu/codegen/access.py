"""Which element of a view each turn of a loop nest takes.

Every index is linear in the loops' counters. That covers strides and broadcasting, and also the
windows of a convolution, so one kernel serves all of them and none needs a padded copy.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod

from workbench.arrays import INT32, DType, Shape
from workbench.compiler.views import View


@dataclass(eq=False)
class Axis:
    """One loop."""

    size: int


@dataclass(eq=False)
class Index:
    """`start`, plus each axis's counter times its step."""

    steps: Mapping[Axis, int] = field(default_factory=dict)
    start: int = 0
    limit: int | None = None
    """If the index may leave the range from 0 up to this. There it reads padding."""


@dataclass(eq=False)
class Accessor:
    view: View | None
    """None stands for the offset itself, as an int32."""
    offset: Index
    bounds: Sequence[Index] = ()
    padding: float = 0

    @property
    def dtype(self) -> DType:
        return self.view.dtype if self.view else INT32

    @property
    def indices(self) -> list[Index]:
        return [self.offset, *self.bounds]

    def runs_along(self, axes: Sequence[Axis]) -> bool:
        """Whether neighbours on the innermost of these axes are neighbours in memory."""
        steps = [self.offset.steps.get(axis, 0) for axis in axes if axis.size > 1]
        return bool(steps) and is_number(steps[-1], 1)


def is_number(size: int, number: int) -> bool:
    """For all sizes, and so without a guard."""
    return type(size) is int and size == number


def axes_of(shape: Shape) -> list[Axis]:
    return list(map(Axis, shape))


def count_of(axes: Iterable[Axis]) -> int:
    return prod(axis.size for axis in axes)


def joined(outer: Axis, inner: Axis) -> Index:
    return Index({outer: inner.size, inner: 1})


def access(view: View, *indices: Axis | Index, padding: float = 0) -> Accessor:
    """`view[indices]`. As in broadcasting, the view may lack the first axes, or have size 1."""
    steps: dict[Axis, int] = {}
    start, bounds = 0, []
    own = indices[len(indices) - view.ndim :]
    for index, size, stride in zip(own, view.shape, view.strides, strict=True):
        index = Index({index: 1}) if isinstance(index, Axis) else index
        bounds += [] if index.limit is None else [index]
        if size != 1:
            start += index.start * stride
            for axis, step in index.steps.items():
                steps[axis] = steps.get(axis, 0) + step * stride
    return Accessor(view, Index(steps, start), bounds, padding)


def position(shape: Shape, *indices: Axis | Index) -> Accessor:
    """The row-major number of an element."""
    return replace(access(View.fresh(shape, INT32), *indices), view=None, bounds=())


def number(value: int) -> Accessor:
    return Accessor(None, Index(start=value))
