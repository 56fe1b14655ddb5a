"""Operators on boxes, as object detectors use them."""

from functools import reduce
from itertools import product

import numpy as np

from workbench.arrays import INT64, Array, widened
from workbench.errors import FeedError
from workbench.operators.operands import (
    optional_integers,
    present,
    require_choice,
    require_shape,
    require_table,
)
from workbench.operators.registry import operator
from workbench.operators.warping import Tap, linear_taps, weighted_pixels
from workbench.primitives import elementwise as ew
from workbench.primitives.elementwise import widen
from workbench.primitives.indexing import checked_indices, gather
from workbench.primitives.movement import concatenate, full, move_axis, reshape, unstack
from workbench.primitives.opaque import derived_from, in_numpy
from workbench.primitives.reductions import Max, mean
from workbench.primitives.tensor import ShapeError, Tensor, constant

Pair = tuple[int, int]
"""Along the height, then along the width."""

_BOXES_PER_BLOCK = 64


def _pool_aligned(
    x: Tensor, images: Tensor, starts: Tensor, extents: Tensor, bins: Pair, samples: Pair, mode: str
) -> Tensor:
    """`starts` and `extents` are (region, 2). The result is (region, *bins, channel)."""
    count = images.size
    if min(samples) < 1:
        return full((count, *bins, x.shape[1]), 0, x.dtype)
    taps = []
    for axis, size in enumerate(x.shape[2:]):
        # The axes are: region, bin row, sample row, bin column, sample column.
        shape = [1] * 5
        shape[1 + 2 * axis : 3 + 2 * axis] = bins[axis], samples[axis]
        total = bins[axis] * samples[axis]
        require_table(total)
        fractions = constant(((np.arange(total) + 0.5) / total).reshape(shape), x.dtype)
        start, extent = (
            reshape(unstack(t, 1)[axis], (count, 1, 1, 1, 1)) for t in (starts, extents)
        )
        places = start + fractions * extent
        # Up to one pixel outside, a sample takes the border's value. Further out, it is zero.
        near = ew.logical_and(places >= -1, places <= size)
        around = linear_taps(ew.clip(places, 0, size - 1))
        taps.append([Tap(ew.where(near, ew.minimum(at, size - 1), -1), w) for at, w in around])
    terms = weighted_pixels(x, reshape(images, (count, 1, 1, 1, 1)), taps)
    if mode == "max":  # of the weighted corners, not of their sum: so ONNX's own tests have it
        return Max.of(reduce(ew.maximum, terms), [2, 4])
    return mean(reduce(ew.add, terms), [2, 4])


@operator("RoiAlign", since=16)
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "half_pixel",
) -> Tensor:
    transform = coordinate_transformation_mode
    require_choice("mode", mode, ("avg", "max"))
    require_choice("coordinate_transformation_mode", transform, ("half_pixel", "output_half_pixel"))
    require_shape("rois", rois, (batch_indices.size, 4))
    bins, wide = (output_height, output_width), widen(x)
    if min(bins) < 1:
        raise ValueError(f"the output's height and width must be at least 1, not {bins}")
    images = checked_indices(reshape(batch_indices, [rois.shape[0]]), range(x.shape[0]))
    corners = ew.cast(rois, wide.dtype) * spatial_scale
    starts, ends = (gather(corners, constant(columns), 1) for columns in ([1, 0], [3, 2]))
    if transform == "half_pixel":
        starts, extents = starts - 0.5, ends - starts
    else:
        extents = ew.maximum(ends - starts, 1)

    if sampling_ratio > 0 or not images.size:
        pooled = _pool_aligned(wide, images, starts, extents, bins, (sampling_ratio,) * 2, mode)
    else:  # regions that take as many samples are pooled together
        samples = np.ceil(extents.numpy() / np.array(bins, wide.dtype))
        if not np.isfinite(samples).all():
            raise ValueError("a region's corners are not finite")
        kinds, kind_of = np.unique(samples, return_inverse=True, axis=0)
        groups = [np.flatnonzero(kind_of == kind) for kind in range(len(kinds))]
        parts = []
        for group, (rows, columns) in zip(groups, kinds, strict=True):
            own, start, extent = (gather(t, constant(group), 0) for t in (images, starts, extents))
            parts.append(
                _pool_aligned(wide, own, start, extent, bins, (int(rows), int(columns)), mode)
            )
        pooled = gather(concatenate(parts, 0), constant(np.argsort(np.concatenate(groups))), 0)
    return ew.cast(move_axis(pooled, -1, 1), x.dtype)


operator("RoiAlign", since=10)(
    lambda *inputs, coordinate_transformation_mode="output_half_pixel", **attributes: roi_align(
        *inputs, coordinate_transformation_mode=coordinate_transformation_mode, **attributes
    )
)


def _bin_ranges(first: float, last: float, bins: int, size: int) -> list[range]:
    """The pixels of each bin of a region. Its ends round half away from zero, and both count."""
    start, end = (int(place + np.copysign(0.5, place)) for place in (first, last))
    extent = max(end - start + 1, 1)
    return [
        range(max(start + i * extent // bins, 0), min(start - (-(i + 1) * extent // bins), size))
        for i in range(bins)
    ]


@operator("MaxRoiPool", since=1)
def max_roi_pool(
    x: Tensor, rois: Tensor, *, pooled_shape: Pair, spatial_scale: float = 1.0
) -> Tensor:
    batch, channels, height, width = x.shape
    require_shape("rois", rois, (rois.shape[0], 5))
    shape = (rois.shape[0], channels, *pooled_shape)

    def find_peaks(values: Array, images: Array, boxes: Array) -> Array:
        """Flat positions in `x`, and -1 for an empty bin."""
        if not np.isfinite(boxes).all():
            raise FeedError("The corners of a region of interest must be finite numbers.")
        peaks = np.full(shape, -1)
        for region, (left, top, right, bottom) in enumerate(boxes[:, 1:].tolist()):
            planes = (images[region] * channels + np.arange(channels)) * height
            for (i, rows), (j, columns) in product(
                enumerate(_bin_ranges(top, bottom, pooled_shape[0], height)),
                enumerate(_bin_ranges(left, right, pooled_shape[1], width)),
            ):
                if rows and columns:
                    cell = values[
                        images[region], :, rows.start : rows.stop, columns.start : columns.stop
                    ]
                    row, column = np.divmod(cell.reshape(channels, -1).argmax(1), len(columns))
                    peaks[region, :, i, j] = (
                        (planes + rows.start + row) * width + columns.start + column
                    )
        return peaks

    images = checked_indices(ew.cast(unstack(rois, 1)[0], INT64), range(batch))
    boxes = widen(rois) * spatial_scale
    peaks = in_numpy(find_peaks, widen(x), images, boxes, shape=shape, dtype=INT64)
    return ew.where(peaks < 0, 0, gather(reshape(x, [x.size]), peaks, 0))


def _overlaps(first: Array, second: Array) -> Array:
    """Intersection over union, for every pair. Boxes are columns, with the low corner on top."""
    a, b = first[:, :, None], second[:, None, :]
    sides = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    shared, area_a, area_b = (x[0] * x[1] for x in (sides, a[2:] - a[:2], b[2:] - b[:2]))
    return np.asarray(shared / (area_a + area_b - shared))


def _suppress(corners: Array, limit: int, threshold: float) -> list[int]:
    """Which boxes survive, given the best first. Those beyond the limit are never looked at."""
    kept: list[int] = []
    for start in range(0, corners.shape[1], _BOXES_PER_BLOCK):
        block = corners[:, start : start + _BOXES_PER_BLOCK]
        suppressed = np.asarray((_overlaps(corners.take(kept, 1), block) > threshold).any(0))
        clashes = _overlaps(block, block) > threshold
        for box, rivals in enumerate(clashes):
            if not suppressed[box]:
                kept.append(start + box)
                if len(kept) == limit:
                    return kept
                suppressed |= rivals
    return kept


@operator("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ShapeError(f"boxes of shape {boxes.shape} do not fit scores of shape {scores.shape}")
    values, places = widened(scores.numpy()), widened(boxes.numpy()).transpose(0, 2, 1)
    (limit,) = optional_integers(max_output_boxes_per_class) or [0]
    iou, least = present(iou_threshold), present(score_threshold)
    threshold = 0.0 if iou is None else iou.numpy().item()
    eligible: Array = ~np.isnan(values) if least is None else values > least.numpy().item()

    selected: list[tuple[int, int, int]] = []
    with np.errstate(all="ignore"):  # boxes without area give 0 / 0, and suppress nothing
        first, second = places[:, :2], places[:, 2:]
        if center_point_box:
            first, second = first - second / 2, first + second / 2
        corners = np.concatenate([np.minimum(first, second), np.maximum(first, second)], 1)
        for image, label in np.argwhere(eligible.any(2) & (limit > 0)).tolist():
            candidates = np.flatnonzero(eligible[image, label])
            ranked = candidates[np.argsort(-values[image, label, candidates], kind="stable")]
            kept = _suppress(corners[image].take(ranked, 1), limit, threshold)
            selected += [(image, label, box) for box in ranked[kept]]
    return derived_from(np.array(selected, INT64).reshape(-1, 3), boxes, scores)
