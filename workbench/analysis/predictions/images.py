"""Samples that are pictures, however their pixels are laid out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, isqrt

import numpy as np

from workbench.arrays import FLOAT32, Array, is_float
from workbench.data.scaling import Scaling

_CHANNELS = (1, 3, 4)
_SMALLEST_SIDE, _UNMISTAKABLE_SIDE = 8, 16
_FOR_RANGE = 64
_ROUNDING = 1e-4


@dataclass(frozen=True)
class Images:
    """How to see the samples of one input."""

    shape: tuple[int, int, int]
    """Into which a sample folds."""
    channels_first: bool
    low: Array
    high: Array
    """By channel, since each may have been standardized on its own."""

    @classmethod
    def of(
        cls,
        batch: Array,
        feature_names: Sequence[str] | None = None,
        scaling: Scaling | None = None,
    ) -> Images | None:
        """None for what does not look like pictures."""
        if not (is_float(batch.dtype) or batch.dtype == np.uint8):
            return None
        if (folded := _folded(batch.shape[1:], feature_names)) is None:
            return None
        plain, batch = cls(*folded, np.zeros(1), np.ones(1)), batch[:_FOR_RANGE]
        if scaling and scaling.fits(batch.shape) and max(scaling.mean.size, scaling.std.size) == 3:
            raw = scaling.undone(batch)
            if raw.min() > -_ROUNDING * raw.max():  # standardized photos keep their colours
                ends = (scaling(np.full_like(raw[:1], shade)) for shade in (0, raw.max()))
                return cls(*folded, *(plain.pixels(end)[0, 0, 0] for end in ends))
        pixels = plain.pixels(batch)
        finite, over = np.isfinite(pixels), (0, 1, 2)
        low = pixels.min(over, where=finite, initial=np.inf)
        high = pixels.max(over, where=finite, initial=-np.inf)
        if low.min() >= 0:  # raw pixels, whose tint is real
            low, high = np.zeros_like(low), np.full_like(high, high.max())
        return cls(*folded, low, high)

    def pixels(self, batch: Array) -> Array:
        """As (samples, height, width, channels)."""
        folded = batch.reshape(-1, *self.shape).astype(FLOAT32, copy=False)
        return folded.transpose(0, 2, 3, 1) if self.channels_first else folded

    def as_samples(self, pixels: Array, like: Array) -> Array:
        """The inverse of `pixels`."""
        folded = pixels.transpose(0, 3, 1, 2) if self.channels_first else pixels
        return folded.reshape(-1, *like.shape[1:]).astype(like.dtype)

    def coloured(self, batch: Array, largest_side: int) -> Array:
        """As bytes of red, green and blue. A large picture is made smaller."""
        pixels = shrunk(self.pixels(batch), largest_side)
        with np.errstate(all="ignore"):
            levels = np.nan_to_num((pixels - self.low) / (self.high - self.low)).clip(0, 1)
        if levels.shape[-1] not in (3, 4):
            levels = levels.mean(-1, keepdims=True).repeat(3, -1)
        return np.asarray(np.rint(255 * levels[..., :3]), np.uint8)


def shrunk(pixels: Array, largest_side: int) -> Array:
    """Means over squares of axes 1 and 2, so that neither is longer than `largest_side`."""
    if (stride := ceil(max(pixels.shape[1:3]) / largest_side)) == 1:
        return pixels
    for axis in (1, 2):
        starts = np.arange(0, pixels.shape[axis], stride)
        widths = np.diff([*starts, pixels.shape[axis]]).reshape(-1, *[1] * (pixels.ndim - axis - 1))
        pixels = np.add.reduceat(pixels, starts, axis) / widths
    return pixels


def _folded(
    shape: tuple[int, ...], names: Sequence[str] | None
) -> tuple[tuple[int, int, int], bool] | None:
    match shape:
        case (first, middle, last):
            leading = first in _CHANNELS or (last not in _CHANNELS and first <= last)
            sides = (middle, last) if leading else (first, middle)
            return ((first, middle, last), leading) if min(sides) > 1 else None
        case (height, width) if min(shape) >= _SMALLEST_SIDE:
            return (1, height, width), True
        case (size,):
            for channels in (1, 3):
                side = isqrt(size // channels)
                # Sixty-four named columns are more often a table than a picture.
                plausible = not names or "pix" in str(names[0]).lower()
                least = _SMALLEST_SIDE if plausible and channels == 1 else _UNMISTAKABLE_SIDE
                if channels * side * side == size and side >= least:
                    return (channels, side, side), True
    return None
