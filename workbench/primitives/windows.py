"""The geometry of a window that slides over the spatial axes of (batch, channels, ...)."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from workbench.arrays import Array, Shape
from workbench.sizes.arithmetic import span

_WASTEFUL_RATIO = 16
_HARMLESS_CELLS = 1 << 16


class Slide(NamedTuple):
    """Along one axis: tap `k` of output `o` reads the input at `start + o * stride + k * dilation`.

    Whatever lies outside the input is padding.
    """

    size: int
    outputs: int
    taps: int
    stride: int
    dilation: int
    start: int

    @property
    def reach(self) -> range:
        """From the first position that is read to the last."""
        last = self.start + (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation
        return span(self.start, last + 1)

    @property
    def covers_once(self) -> bool:
        """Whether every input lies in exactly one window."""
        adjoining = self.dilation == 1 and (self.stride == self.taps or self.outputs == 1)
        return adjoining and self.start <= 0 and self.reach.stop >= self.size

    def inside(self, tap: int) -> tuple[slice, slice]:
        """The outputs at which this tap is no padding, and the inputs that it reads there."""
        first = self.start + tap * self.dilation
        begin = max(0, -(first // self.stride))
        end = max(begin, min(self.outputs, -((first - self.size) // self.stride)))
        return slice(begin, end), slice(
            first + begin * self.stride, first + end * self.stride, self.stride
        )

    def count_between(self, low: int, high: int) -> Array:
        """For each output, how many of its taps lie in [low, high)."""
        firsts = self.start + np.arange(self.outputs) * self.stride
        below = [np.clip(-((firsts - end) // self.dilation), 0, self.taps) for end in (low, high)]
        return np.asarray(np.maximum(below[1] - below[0], 0))


Window: TypeAlias = tuple[Slide, ...]


def input_sizes(window: Window) -> Shape:
    return tuple(slide.size for slide in window)


def output_sizes(window: Window) -> Shape:
    return tuple(slide.outputs for slide in window)


def tap_counts(window: Window) -> Shape:
    return tuple(slide.taps for slide in window)


def is_mostly_unread_padding(window: Window) -> bool:
    """Whether huge pads, with strides or dilations to match, dwarf the input and all it reads."""
    padded = prod(len(slide.reach) for slide in window)
    used = prod(input_sizes(window)) + prod(output_sizes(window)) * prod(tap_counts(window))
    return padded > max(_WASTEFUL_RATIO * used, _HARMLESS_CELLS)


def each_tap(window: Window) -> Iterator[tuple[Any, Any, Any]]:
    """NumPy indices, row-major, of each tap: in the kernel, in the outputs, and in the inputs."""
    for tap in product(*map(range, tap_counts(window))):
        outputs, inputs = zip(*map(Slide.inside, window, tap), strict=True)
        yield (..., *tap), (..., *outputs), (..., *inputs)
