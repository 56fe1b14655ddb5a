"""Operators that pad, crop and mask."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.arrays import INT64, Array, DType
from workbench.operators.operands import (
    integers,
    optional_integers,
    present,
    require_choice,
    require_table,
)
from workbench.operators.registry import operator
from workbench.primitives.elementwise import cast, where
from workbench.primitives.folding import computed, positions
from workbench.primitives.indexing import gather
from workbench.primitives.movement import (
    Embed,
    broadcast_to,
    concatenate,
    distinct_axes,
    reshape,
    slice_along,
)
from workbench.primitives.tensor import ShapeError, Tensor, constant
from workbench.sizes.arithmetic import alike, span

Widths = Sequence[tuple[int, int]]
"""What each axis gains at its start and at its end. A negative width removes elements."""


def _blank(dtype: DType) -> Tensor:
    return constant("" if dtype.hasobject else 0, dtype)


def _widths(ndim: int, pads: Sequence[int], axes: Sequence[int] | None) -> Widths:
    axes = range(ndim) if axes is None else axes
    if len(pads) != 2 * len(distinct_axes(axes, ndim)):
        raise ShapeError(f"{len(axes)} axes need {2 * len(axes)} pads, not {list(pads)}")
    widths = [(0, 0)] * ndim
    for index, axis in enumerate(axes):
        widths[axis] = pads[index], pads[len(axes) + index]
    return widths


def _cropped(x: Tensor, widths: Widths) -> tuple[Tensor, Widths]:
    """`x` without what the negative widths remove, and what remains to be added."""
    remaining = []
    for axis, ((before, after), size) in enumerate(zip(widths, x.shape, strict=True)):
        total = before + size + after
        if total < 0:
            raise ShapeError(f"pads {before} and {after} remove more than an axis of size {size}")
        x = slice_along(x, axis, span(max(-before, 0), size + min(after, 0)))
        before = min(max(before, 0), total)
        remaining.append((before, total - before - x.shape[axis]))
    return x, remaining


def _surrounded(x: Tensor, widths: Widths, value: Tensor) -> Tensor:
    if value.is_constant and not x.dtype.hasobject and not any(value.numpy().tobytes()):
        sides = list(zip(widths, x.shape, strict=True))
        shape = tuple(before + size + after for (before, after), size in sides)
        ranges = tuple(span(before, before + size) for (before, _), size in sides)
        return x if alike(shape, x.shape) else Embed(ranges, shape)(x)
    for axis, pair in enumerate(widths):
        if any(pair):
            shapes = ((*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in pair)
            before, after = (broadcast_to(value, shape) for shape in shapes)
            x = concatenate([before, x, after], axis)
    return x


def _pad(x: Tensor, widths: Widths, mode: str = "constant", value: Tensor | None = None) -> Tensor:
    require_choice("mode", mode, ("constant", "reflect", "edge", "wrap"))
    x, widths = _cropped(x, widths)
    if mode == "constant":
        return _surrounded(x, widths, _blank(x.dtype) if value is None else reshape(value, ()))
    for axis, pair in enumerate(widths):
        if any(pair):
            require_table(x.shape[axis] + sum(pair))
            size, shape = x.shape[axis], (x.shape[axis] + sum(pair),)
            x = gather(x, computed(_sources, size, pair, mode, shape=shape, dtype=INT64), axis)
    return x


def _sources(size: int, pair: tuple[int, int], mode: Any) -> Array:
    return np.pad(np.arange(size, dtype=INT64), pair, mode)


@operator("Pad", since=1)
def pad_1(
    x: Tensor, *, paddings: Sequence[int], mode: str = "constant", value: float = 0.0
) -> Tensor:
    return pad_2(x, pads=paddings, mode=mode, value=value)


@operator("Pad", since=2)
def pad_2(x: Tensor, *, pads: Sequence[int], mode: str = "constant", value: float = 0.0) -> Tensor:
    return _pad(x, _widths(x.ndim, pads, None), mode, constant(value, x.dtype))


@operator("Pad", since=11)
def pad(
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    return _pad(x, _widths(x.ndim, integers(pads), optional_integers(axes)), mode, present(value))


@operator("CenterCropPad", since=18)
def center_crop_pad(x: Tensor, shape: Tensor, *, axes: Sequence[int] | None = None) -> Tensor:
    axes = axes or range(x.ndim)
    gains = [size - x.shape[axis] for axis, size in zip(axes, integers(shape), strict=True)]
    before = [int(gain / 2) for gain in gains]  # the odd cell comes and goes at the end
    after = [gain - first for gain, first in zip(gains, before, strict=True)]
    return _pad(x, _widths(x.ndim, before + after, axes))


@operator("Trilu", since=14)
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    rows, columns = x.shape[-2:]
    diagonals = positions(columns) - positions(rows, 0, 2)
    k = present(k)
    edge = constant(0) if k is None else cast(reshape(k, ()), diagonals.dtype)
    return where(diagonals >= edge if upper else diagonals <= edge, x, _blank(x.dtype))
