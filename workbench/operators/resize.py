"""Resize and Upsample. Each axis's taps and weights follow from sizes alone; a run gathers them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from workbench.arrays import BOOL, INT64, Array, DType, Shape, is_float
from workbench.operators.operands import integers, present, require_choice, require_table
from workbench.operators.registry import operator
from workbench.primitives import elementwise as ew
from workbench.primitives.elementwise import widen
from workbench.primitives.folding import computed, elements_of
from workbench.primitives.indexing import gather
from workbench.primitives.movement import distinct_axes, full
from workbench.primitives.tensor import ShapeError, Tensor, constant, normalize_axis
from workbench.sizes.arithmetic import guarded, is_symbolic, late, late_fields


@dataclass(frozen=True)
class _Axis:
    index: int
    length: int
    resized: int
    scale: tuple[float, float]
    """As a fraction, so that a place that falls exactly on a pixel is computed exactly."""
    region: tuple[float, float] = (0.0, 1.0)

    @property
    def factor(self) -> float:
        return self.scale[0] / self.scale[1]

    def shape_among(self, ndim: int) -> Shape:
        return tuple(self.resized if i == self.index else 1 for i in range(ndim))

    def places(self, transform: str) -> Array:
        """Where each element of the result lies in the original."""
        require_table(self.resized)
        steps, last = np.arange(self.resized, dtype=np.float64), self.length - 1
        numerator, denominator = self.scale
        centres = (steps + 0.5) * denominator / numerator
        match transform:
            case "half_pixel":
                return centres - 0.5
            case "half_pixel_symmetric":
                return centres - 0.5 + (self.length - self.resized * denominator / numerator) / 2
            case "pytorch_half_pixel":
                return centres - 0.5 if self.resized > 1 else np.zeros(1)
            case "tf_half_pixel_for_nn":
                return centres
            case "asymmetric":
                return steps * denominator / numerator
            case "align_corners":
                return steps * last / max(self.resized - 1, 1)
            case "tf_crop_and_resize":
                start, end = self.region
                if self.resized == 1:
                    return np.array([0.5 * (start + end) * last])
                return np.linspace(start * last, end * last, self.resized)
        raise NotImplementedError(f"coordinate_transformation_mode={transform!r}")


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _snapped(places: Array) -> Array:
    """Scales are float32, so a place within that precision of a pixel or a tie is on it."""
    halves = np.round(2 * places) / 2
    return np.where(places.astype(np.float32) == halves.astype(np.float32), halves, places)


def _triangle(distance: Array) -> Array:
    return np.asarray(np.maximum(1 - distance, 0))


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


@dataclass(frozen=True)
class _Filter:
    shape: Callable[[Array], Array]
    radius: int
    antialias: bool
    exclude_outside: bool

    def taps(self, axis: _Axis, places: Array) -> tuple[Array, Array]:
        """Indices and weights, with a row per tap and a column per place."""
        stretch = max(1, 1 / axis.factor) if self.antialias else 1
        reach = math.ceil(self.radius * stretch)
        require_table(2 * reach, len(places))
        places = np.clip(places, -reach, axis.length + reach)
        indices = np.floor(places) + np.arange(1 - reach, reach + 1)[:, None]
        weights = self.shape(np.abs(indices - places) / stretch)
        if self.exclude_outside:
            weights = np.where((indices >= 0) & (indices < axis.length), weights, 0)
        totals = weights.sum(0)
        weights = weights / np.where(totals == 0, 1, totals)
        # A tap without weight reads the main one's element, so that it cannot spread a NaN.
        main = np.take_along_axis(indices, weights.argmax(0)[None], 0)
        indices, used = np.where(weights == 0, main, indices), weights.any(1)
        return indices[used], weights[used]


class _Table(NamedTuple):
    """With a row per tap and a column per place."""

    indices: Array
    weights: Array
    beyond: Array
    """One row: whether the place lies outside the original."""


@late
def _table(axis: _Axis, transform: str, method: _Filter | str) -> _Table:
    places = axis.places(transform)
    if isinstance(method, str):
        indices, weights = _ROUNDINGS[method](_snapped(places))[None], np.ones((1, len(places)))
    else:
        indices, weights = method.taps(axis, places)
    if not len(indices):
        indices = weights = np.zeros((1, len(places)))
    beyond = (places < 0) | (_snapped(places) > axis.length - 1)
    return _Table(np.clip(indices, 0, axis.length - 1), weights, beyond[None])


def _row(rows: Array, tap: int, shape: Shape, dtype: DType) -> Tensor:
    return computed(_converted, rows, tap, shape, dtype, shape=shape, dtype=dtype)


def _converted(rows: Array, tap: int, shape: Shape, dtype: DType) -> Array:
    return np.array(rows[tap], dtype).reshape(shape)


def _is_in_place(indices: Array, tap: int, length: int) -> bool:
    return np.array_equal(indices[tap], np.arange(length))


def _only_copies(weights: Array) -> bool:
    return len(weights) == 1 and bool((weights == 1).all())


def _filtered(x: Tensor, axis: _Axis, table: _Table) -> Tensor:
    def taken(tap: int) -> Tensor:
        if guarded(_is_in_place, table.indices, tap, axis.length):
            return x
        return gather(x, _row(table.indices, tap, (axis.resized,), INT64), axis.index)

    if guarded(_only_copies, table.weights):
        return taken(0)
    terms = [
        taken(tap) * _row(table.weights, tap, axis.shape_among(x.ndim), x.dtype)
        for tap in range(late(len)(table.indices))
    ]
    return sum(terms[1:], terms[0])


def _cheapest_order(axes: Sequence[_Axis]) -> list[_Axis]:
    """Gathers on the last axis are the slowest, so they get the smallest tensor."""
    shrinking = [axis for axis in axes if axis.resized <= axis.length]
    growing = [axis for axis in axes if axis.resized > axis.length]
    return sorted(shrinking, key=lambda a: a.index) + sorted(growing, key=lambda a: -a.index)


def _floats(tensor: Tensor) -> list[float]:
    """Those that come from shapes may be symbols."""
    return [late(float)(value) for value in elements_of(tensor)]


def _scaled(length: int, region: tuple[float, float], scale: float) -> int:
    # A whole multiple stays a polynomial, and so is seen to equal that of a skip connection.
    if region == (0, 1) and not is_symbolic(scale) and scale.is_integer():
        return length * int(scale)
    return _rounded_down(length * (region[1] - region[0]) * scale)


@late
def _rounded_down(extent: float) -> int:
    return math.floor(_snapped(np.array(extent)))


def _measure(
    x: Tensor,
    axes: Sequence[int],
    roi: Tensor | None,
    scales: Tensor | None,
    sizes: Tensor | None,
    policy: str,
) -> list[_Axis]:
    require_choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    count = len(distinct_axes(axes, x.ndim))
    axes = [normalize_axis(axis, x.ndim) for axis in axes]
    lengths = [x.shape[axis] for axis in axes]
    target = sizes if scales is None else scales
    if target is None or (scales is not None and sizes is not None):
        raise ValueError("it needs either scales or sizes")
    bounds = [0.0] * count + [1.0] * count if roi is None else _floats(roi)
    if target.size != count or len(bounds) != 2 * count:
        raise ShapeError(f"{count} axes need {count} scales or sizes, and a roi of {2 * count}")
    regions = list(zip(bounds[:count], bounds[count:], strict=True))

    if scales is not None:
        fractions = [(scale, 1.0) for scale in _floats(scales)]
        if not all(scale > 0 for scale, _ in fractions):
            raise ValueError(f"scales must be positive, but are {_floats(scales)}")
        resized = list(map(_scaled, lengths, regions, _floats(scales)))
    else:
        resized = integers(target)
        fractions = list(zip(resized, lengths, strict=True))
        if policy != "stretch":
            choose = min if policy == "not_larger" else max
            top, bottom = choose(fractions, key=lambda fraction: fraction[0] / fraction[1])
            fractions = [(top, bottom)] * count
            resized = [late(math.floor)(length * top / bottom + 0.5) for length in lengths]
    if any(new < 0 or (new and not old) for old, new in zip(lengths, resized, strict=True)):
        raise ShapeError(f"cannot resize axes of sizes {lengths} to {resized}")
    return list(map(_Axis, axes, lengths, resized, fractions, regions))


def _as_floats(x: Tensor) -> Tensor:
    return widen(x) if is_float(x.dtype) else ew.cast(x, np.result_type(x.dtype, np.float32))


def _like(result: Tensor, x: Tensor) -> Tensor:
    """Integers round to the nearest, and saturate where a cubic overshoots."""
    if x.dtype.kind in "iu" and result.dtype != x.dtype:
        result = ew.clip(ew.round_even(result), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return ew.cast(result, x.dtype)


@operator("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    require_choice("mode", mode, ("nearest", "linear", "cubic"))
    require_choice("nearest_mode", nearest_mode, _ROUNDINGS)
    if not math.isfinite(cubic_coeff_a):
        raise ValueError(f"cubic_coeff_a is {cubic_coeff_a}")
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    targets = present(roi) if crops else None, present(scales), present(sizes)
    measured = _measure(x, axes or range(x.ndim), *targets, keep_aspect_ratio_policy)
    resized = {axis.index: axis.resized for axis in measured}
    if not x.size or not all(resized.values()):
        return full([resized.get(i, size) for i, size in enumerate(x.shape)], 0, x.dtype)

    shape, radius = (partial(_cubic, a=cubic_coeff_a), 2) if mode == "cubic" else (_triangle, 1)
    smoothing = _Filter(shape, radius, bool(antialias), bool(exclude_outside))
    y, method = (x, nearest_mode) if mode == "nearest" else (_as_floats(x), smoothing)
    outside = []
    for axis in _cheapest_order(measured):
        if axis.factor == 1 and axis.resized == axis.length and axis.region == (0, 1):
            continue
        table = late_fields(_table(axis, coordinate_transformation_mode, method))
        y = _filtered(y, axis, table)
        if crops and guarded(np.any, table.beyond):
            outside.append(_row(table.beyond, 0, axis.shape_among(x.ndim), BOOL))
    for mask in outside:
        y = ew.where(mask, extrapolation_value, y)
    return _like(y, x)


@operator("Resize", since=10)
@operator("Upsample", since=9)
def resize_10(x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    """Nearest rounds down on an axis that grows and up on one that shrinks, as runtimes do."""
    mode = "linear" if mode == "bilinear" else mode
    stretch = partial(resize, mode=mode, coordinate_transformation_mode="asymmetric")
    factors = _floats(scales)
    shrunk = stretch(x, None, constant([min(f, 1.0) for f in factors]), nearest_mode="ceil")
    return stretch(shrunk, None, constant([max(f, 1.0) for f in factors]), nearest_mode="floor")


@operator("Upsample", since=7)
def upsample_7(x: Tensor, *, scales: Sequence[float], mode: str = "nearest") -> Tensor:
    return resize_10(x, constant(scales), mode=mode)


@operator("Upsample", since=1)
def upsample_1(
    x: Tensor, *, height_scale: float, width_scale: float, mode: str = "nearest"
) -> Tensor:
    return upsample_7(x, scales=[1, 1, height_scale, width_scale], mode=mode)
