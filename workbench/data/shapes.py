"""Arranges samples as a model's input wants them."""

from functools import partial
from math import isqrt, prod
from typing import Literal, NamedTuple

import numpy as np

from workbench.arrays import Array, Shape
from workbench.data.rows import derived
from workbench.errors import FeedError
from workbench.graph.types import TensorType, format_shape, shape_fits

LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # as Pillow makes grey
_CHANNEL_COUNTS = (1, 3, 4)


class ImageFormat(NamedTuple):
    """What image files are brought to."""

    shape: Shape
    crop: float = 0
    """The share of a photo's shorter side that is kept, around its centre. 0 stretches it all."""


class ImageLayout(NamedTuple):
    """A size is None where any will do."""

    channels: int | None = None
    height: int | None = None
    width: int | None = None
    order: Literal["chw", "hwc", "hw", "flat"] = "chw"


def image_layout(declared: TensorType | None) -> ImageLayout:
    if declared is None or declared.shape is None:
        return ImageLayout()
    match [size if isinstance(size, int) else None for size in declared.shape[1:]]:
        case [channels, height, width] if channels in _CHANNEL_COUNTS:
            return ImageLayout(channels, height, width)
        case [height, width, channels] if channels in _CHANNEL_COUNTS:
            return ImageLayout(channels, height, width, "hwc")
        case [None, height, width]:
            return ImageLayout(None, height, width)
        case [height, width]:
            return ImageLayout(1, height, width, "hw")
        case [int(size)]:
            for channels in (1, 3):
                if (side := isqrt(size // channels)) > 1 and channels * side * side == size:
                    return ImageLayout(channels, side, side, "flat")
    raise FeedError(
        f"The model takes {format_shape(declared.shape)}, which is no image of 1, 3 or 4 channels "
        "and no square one flattened. Check that the data is meant for this model."
    )


def sample_fits(sample: Shape, declared: TensorType) -> bool:
    return declared.shape is None or shape_fits(sample, declared.shape[1:])


def sized(declared: TensorType, trained: ImageFormat | None) -> TensorType:
    """A model that takes images of any size gets them at the size that it was trained on."""
    if trained and sample_fits(trained.shape, declared):
        return TensorType(declared.dtype, (None, *trained.shape))
    return declared


def arranged(x: Array, declared: TensorType) -> Array:
    """With the channels moved, an axis for them added, flattened or unflattened, if that fits."""
    sample = x.shape[1:]
    if declared.shape is None or sample_fits(sample, declared):
        return x
    wanted, as_it_is = declared.shape[1:], tuple(range(len(sample)))
    options = [(as_it_is, shape) for shape in [(1, *sample), (*sample, 1), (prod(sample),)]]
    options.append((as_it_is, tuple(size for size in sample if size != 1)))
    if len(sample) == 3 and sample[2] in _CHANNEL_COUNTS:
        options.append(((2, 0, 1), (sample[2], *sample[:2])))
    if len(sample) == 3 and sample[0] in _CHANNEL_COUNTS:
        options.append(((1, 2, 0), (*sample[1:], sample[0])))
    fixed = tuple(size for size in wanted if isinstance(size, int))
    # With one channel there is only one way to unflatten.
    if sample == (prod(fixed),) and (len(fixed) < 3 or 1 in fixed):
        options.append((as_it_is, fixed))
    for axes, shape in options:
        if shape_fits(shape, wanted):
            return derived(x, change=partial(_rearranged, axes=axes, shape=shape))
    return x


def _rearranged(batch: Array, axes: Shape, shape: Shape) -> Array:
    return batch.transpose(0, *(axis + 1 for axis in axes)).reshape(len(batch), *shape)
