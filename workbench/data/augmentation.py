"""Random changes to the samples of a training batch."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from math import exp, log, sqrt
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator

from workbench.arrays import FLOAT32, Array, Shape, convert, is_integer
from workbench.data.scaling import Scaling
from workbench.data.shapes import LUMA, ImageLayout, image_layout
from workbench.errors import ArgumentError, FeedError
from workbench.graph.types import TensorType

Change: TypeAlias = Callable[[Any, Generator], Any]

USUAL: Mapping[str, Any] = {"flip": True, "crop": 0.6, "jitter": 0.2}
_MOST_STRETCH = log(4 / 3)
_ROUNDING = 1e-4


@dataclass(frozen=True)
class Augmenter:
    """A sample's changes follow from the seed, the epoch and its row, whatever batch it is in."""

    input: str
    changes: tuple[Change, ...]
    scaling: Scaling | None
    """What the batches have undergone. The changes get raw samples."""

    def __call__(
        self, batch: Mapping[str, Array], rows: Iterable[int], seed: int, epoch: int
    ) -> dict[str, Array]:
        x = np.array(batch[self.input])
        for place, row in enumerate(rows):
            random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(epoch, row)))
            x[place] = self._changed(x[place : place + 1], random)
        return {**batch, self.input: x}

    def _changed(self, one: Array, random: Generator) -> Array:
        """`one` is a batch of one sample."""
        scaling = self.scaling
        sample: Array = (one if scaling is None else one * scaling.std + scaling.mean)[0]
        for change in self.changes:
            result = change(sample, random)
            if result is None or np.shape(result) != sample.shape:
                got = "None" if result is None else f"one of shape {np.shape(result)}"
                raise FeedError(
                    f"The augmentation got a sample of shape {sample.shape}, and returned {got}. "
                    "Return the changed sample, in the same shape."
                )
            sample = convert(result, sample.dtype, "The augmented sample")
        return sample if scaling is None else scaling(sample[None])[0]


def checked_function(function: Change) -> Change:
    try:
        inspect.signature(function).bind(None, None)
    except (TypeError, ValueError):
        raise ArgumentError(
            "An augmentation is a function of a sample and a NumPy random generator, such as "
            "lambda x, random: x + random.normal(0, 0.1, x.shape)."
        ) from None
    return function


def image_change(sample: Shape, flip: bool, crop: float, jitter: float) -> Change:
    if flip not in (True, False):
        raise ArgumentError(f"flip must be True or False, not {flip!r}.")
    if isinstance(crop, bool) or not (isinstance(crop, Real) and 0 < crop <= 1):
        raise ArgumentError(f"crop is the least share of the area, such as 0.6, not {crop!r}.")
    if not (isinstance(jitter, Real) and 0 <= jitter < 1):
        raise ArgumentError(f"jitter must be from 0 to below 1, such as 0.2, not {jitter!r}.")
    _layout_of(sample)
    return partial(_changed_image, flip=flip, crop=crop, jitter=jitter)


def not_images(sample: Shape) -> FeedError:
    return FeedError(
        f"Flips, crops and jitter are for images, which these samples of shape {sample} are not. "
        "Augment them with a function of your own."
    )


def _layout_of(sample: Shape) -> ImageLayout:
    try:
        return image_layout(TensorType(FLOAT32, (None, *sample)))
    except FeedError:
        raise not_images(sample) from None


def _changed_image(
    sample: Array, random: Generator, flip: bool, crop: float, jitter: float
) -> Array:
    layout = _layout_of(sample.shape)
    last = layout.order == "hwc"
    planes = sample.transpose(2, 0, 1) if last else sample.reshape(np.array(layout[:3]))
    planes = np.ascontiguousarray(planes, FLOAT32)
    are_fractions = planes.min() > -_ROUNDING and planes.max() < 1 + _ROUNDING
    if crop < 1:
        planes = _cropped(planes, random, crop)
    if jitter:
        planes = np.concatenate([_jittered(planes[:3], random, jitter), planes[3:]])  # not alpha
    if flip and random.random() < 0.5:
        planes = planes[..., ::-1]
    if is_integer(sample.dtype):
        planes = np.rint(planes).clip(np.iinfo(sample.dtype).min, np.iinfo(sample.dtype).max)
    elif are_fractions:
        planes = planes.clip(0, 1)
    planes = planes.astype(sample.dtype, copy=False)
    return planes.transpose(1, 2, 0) if last else planes.reshape(sample.shape)


def _cropped(planes: Array, random: Generator, least: float) -> Array:
    """A random part, a little wider or taller than the whole, brought back to the full size."""
    from PIL import Image  # takes long to import

    height, width = planes.shape[1:]
    area = random.uniform(least, 1)
    most = min(_MOST_STRETCH, -log(area))  # more would not fit into the image
    stretch = exp(random.uniform(-most, most))
    across, down = min(sqrt(area * stretch), 1), min(sqrt(area / stretch), 1)
    left, top = random.uniform(0, 1 - across), random.uniform(0, 1 - down)
    box = width * left, height * top, width * min(left + across, 1), height * min(top + down, 1)
    images = map(Image.fromarray, planes)
    return np.stack(
        [np.asarray(x.resize((width, height), Image.Resampling.BILINEAR, box)) for x in images]
    )


def _jittered(planes: Array, random: Generator, strength: float) -> Array:
    brightness, contrast, saturation = random.uniform(1 - strength, 1 + strength, 3).tolist()
    # Not a matrix product, whose rounding may depend on the number of threads.
    grey = (planes * LUMA[:, None, None]).sum(0) if len(planes) == 3 else planes[0]
    offset = contrast * (1 - saturation) * grey + (1 - contrast) * grey.mean()
    changed: Array = brightness * contrast * saturation * planes + brightness * offset
    return changed
