"""Operators that read or write an image at computed places."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from workbench.arrays import INT64, Array, Shape
from workbench.operators.operands import (
    integers,
    present,
    require_choice,
    require_shape,
    require_table,
)
from workbench.operators.registry import operator
from workbench.primitives import elementwise as ew
from workbench.primitives import folding
from workbench.primitives.elementwise import widen
from workbench.primitives.indexing import Gather, ScatterAdd, flat_positions
from workbench.primitives.movement import (
    expand_dims,
    move_axis,
    reshape,
    slice_along,
    transpose,
    unstack,
)
from workbench.primitives.tensor import ShapeError, Tensor, constant


class Tap(NamedTuple):
    """Whole-numbered float coordinates on one axis, and how much the pixels there count."""

    place: Tensor
    weight: Tensor | None = None


def linear_taps(places: Tensor) -> list[Tap]:
    low = ew.floor(places)
    return [Tap(low, 1 - (places - low)), Tap(low + 1, places - low)]


def _cubic_taps(places: Tensor, a: float = -0.75) -> list[Tap]:
    low = ew.floor(places)
    after, before = places - low, 1 - (places - low)
    near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (after, before)]
    weights = [a * after * before * before, *near, a * before * after * after]
    return [Tap(low + (offset - 1), weight) for offset, weight in enumerate(weights)]


def weighted_pixels(x: Tensor, images: Tensor, taps: Sequence[Sequence[Tap]]) -> Iterator[Tensor]:
    """The terms of an interpolation in `x`, with channels last. Pixels outside `x` are zero.

    `images` holds valid indices into the batch, and `taps` has an entry per spatial axis.
    """
    sizes = (x.shape[0], *x.shape[2:])
    if len(taps) != x.ndim - 2 or not all(sizes[1:]):
        raise ShapeError(f"cannot sample {x.shape} at places with {len(taps)} coordinates")
    table = reshape(move_axis(x, 1, -1), (prod(sizes), x.shape[1]))

    def locate(tap: Tap, size: int) -> tuple[Tensor, Tensor, Tensor | None]:
        inside = ew.logical_and(tap.place >= 0, tap.place < size)  # false for NaN too
        # Clipped as integers, since a float may not hold a large size exactly.
        index = ew.clip(ew.cast(ew.where(inside, tap.place, 0), INT64), 0, size - 1)
        return index, inside, tap.weight

    located = [[locate(tap, n) for tap in axis] for axis, n in zip(taps, sizes[1:], strict=True)]
    for corner in product(*located):
        indices, insides, weights = zip(*corner, strict=True)
        pixels = Gather(0)(table, flat_positions([images, *indices], sizes))
        pixels = ew.where(expand_dims(reduce(ew.logical_and, insides), [-1]), pixels, 0)
        yield (
            pixels
            if weights[0] is None
            else pixels * expand_dims(reduce(ew.multiply, weights), [-1])
        )


def _padded(places: Tensor, size: int, padding_mode: str, align_corners: int) -> Tensor:
    """The place inside an axis that stands for each place."""
    if padding_mode == "reflection" and size > 1:
        margin = 0 if align_corners else 0.5
        span = size - 1 + 2 * margin
        phase = places + margin - 2 * span * ew.floor((places + margin) / (2 * span))
        places = ew.where(phase > span, 2 * span - phase, phase) - margin
    return places if padding_mode == "zeros" else ew.clip(places, 0, size - 1)


@operator("GridSample", since=16)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Tensor:
    mode = mode.removeprefix("bi")
    require_choice("mode", mode, ("nearest", "linear", "cubic"))
    require_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    require_shape("the grid", grid, (x.shape[0], *grid.shape[1 : x.ndim - 1], x.ndim - 2))
    values = x if mode == "nearest" else ew.widen_to_float(x)
    grid = widen(grid) if mode == "nearest" else ew.cast(grid, values.dtype)

    def taps(normalized: Tensor, size: int) -> list[Tap]:
        places = (
            (normalized + 1) / 2 * (size - 1)
            if align_corners
            else ((normalized + 1) * size - 1) / 2
        )
        if padding_mode != "reflection":  # all is flat out there, and infinity would give NaN
            places = ew.clip(places, -3, size + 2)
        if mode == "nearest":
            return [Tap(ew.round_even(_padded(places, size, padding_mode, align_corners)))]
        around = linear_taps(places) if mode == "linear" else _cubic_taps(places)
        return [Tap(_padded(at, size, padding_mode, align_corners), w) for at, w in around]

    images = folding.positions(x.shape[0], 0, x.ndim - 1)
    per_axis = list(map(taps, unstack(grid, -1)[::-1], x.shape[2:]))
    return ew.cast(
        move_axis(reduce(ew.add, weighted_pixels(values, images, per_axis)), -1, 1), x.dtype
    )


@operator("AffineGrid", since=20)
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    batch, _, *sizes = integers(size)
    require_shape("theta", theta, (batch, len(sizes), len(sizes) + 1))
    require_table(*sizes, len(sizes) + 1)
    lines = [np.linspace(-1, 1, n) * (1 if align_corners else 1 - 1 / n) for n in sizes]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(sizes)], -1)
    wide = widen(theta)
    moved = constant(points.reshape(prod(sizes), -1), wide.dtype) @ wide.T
    return ew.cast(reshape(moved, (batch, *sizes, len(sizes))), theta.dtype)


def _window_places(
    image: Sequence[int],
    window: Sequence[int],
    strides: Sequence[int] | None,
    pads: Sequence[int] | None,
    dilations: Sequence[int] | None,
) -> tuple[Array, Shape]:
    """Coordinates as (axis, cell of the window, window), and the number of windows per axis."""
    rank = len(image)
    steps, gaps = np.array(strides or [1] * rank), np.array(dilations or [1] * rank)
    before, after = np.reshape(pads or [0] * 2 * rank, (2, rank))
    if not len(window) == len(steps) == len(gaps) == rank or min(*window, *steps, *gaps) < 1:
        raise ShapeError(f"the window, strides and dilations need {rank} positive sizes each")
    counts = (before + image + after - gaps * np.subtract(window, 1) - 1) // steps + 1
    if counts.min() < 1:
        raise ShapeError(f"a window of {list(window)} does not fit an image of {list(image)}")
    require_table(rank, *window, *counts)
    cells = np.indices(window).reshape(rank, -1) * gaps[:, None]
    starts = np.indices(counts).reshape(rank, -1) * steps[:, None] - before[:, None]
    return cells[:, :, None] + starts[:, None, :], tuple(counts.tolist())


@operator("Col2Im", since=18)
def col2im(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    strides: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
) -> Tensor:
    image = integers(image_shape)
    places, _ = _window_places(image, integers(block_shape), strides, pads, dilations)
    _, cells, blocks = places.shape
    batch, channels, pixels = x.shape[0], x.shape[1] // cells, prod(image)
    require_shape("the input", x, (batch, channels * cells, blocks))
    # What falls on the padding goes to one spare pixel at the end.
    inside = ((places >= 0) & (places < np.reshape(image, (-1, 1, 1)))).all(0)
    positions = np.where(inside, np.ravel_multi_index(tuple(places), image, mode="clip"), pixels)
    columns = reshape(widen(x), (batch, channels, cells * blocks))
    sums = ScatterAdd(2, (batch, channels, pixels + 1))(columns, constant(positions.ravel(), INT64))
    return ew.cast(reshape(slice_along(sums, 2, range(pixels)), (batch, channels, *image)), x.dtype)


@operator("DeformConv", since=19)
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    strides: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    kernel_shape: Sequence[int] | None = None,
    group: int = 1,
    offset_group: int = 1,
) -> Tensor:
    batch, channels, *image = x.shape
    filters, bias, mask = w.shape[0], present(bias), present(mask)
    places, counts = _window_places(image, w.shape[2:], strides, pads, dilations)
    rank, cells, windows = places.shape
    if channels % group or filters % group or channels % offset_group:
        raise ShapeError(f"{channels} channels and {filters} filters do not divide into the groups")
    require_shape("W", w, (filters, channels // group, *(kernel_shape or w.shape[2:])))
    require_shape("the offset", offset, (batch, offset_group * cells * rank, *counts))
    require_shape("the mask", mask, (batch, offset_group * cells, *counts))
    require_shape("B", bias, (filters,))

    # Each group of channels that moves together is an image of its own.
    images, depth = batch * offset_group, channels // offset_group
    parts = reshape(widen(x), (images, depth, *image))
    shifts = unstack(reshape(widen(offset), (images, cells, rank, windows)), 2)
    taps = [linear_taps(s + constant(p, s.dtype)) for s, p in zip(shifts, places, strict=True)]
    samples = reduce(ew.add, weighted_pixels(parts, folding.positions(images, 0, 3), taps))
    if mask is not None:
        samples = samples * reshape(widen(mask), (images, cells, windows, 1))

    columns = transpose(samples, (0, 3, 1, 2))
    columns = reshape(columns, (batch, group, channels // group * cells, windows))
    y = reshape(widen(w), (group, filters // group, columns.shape[2])) @ columns
    y = reshape(y, (batch, filters, *counts))
    return ew.cast(y if bias is None else y + reshape(widen(bias), [filters] + [1] * rank), x.dtype)
