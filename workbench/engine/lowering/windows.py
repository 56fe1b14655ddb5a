"""Images as convolution and pooling kernels read them: channels last, padded, and as windows.

Later steps follow the layout that they find, so a network is rearranged only where it begins.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from workbench.engine.plan import Plan
from workbench.kernels.views import Order, View
from workbench.primitives.tensor import Tensor
from workbench.primitives.windows import Window


def channels_last(ndim: int) -> Order:
    return 0, *range(2, ndim), 1


def last(view: View) -> View:
    """(batch, channels, ...) seen as (batch, ..., channels)."""
    return view.transposed(channels_last(view.ndim))


def allocate_image(plan: Plan, tensor: Tensor) -> View:
    return last(plan.allocate(tensor, channels_last(tensor.ndim)))


@dataclass(frozen=True)
class Padded:
    """An image (batch, ..., channels) that holds a range of positions along each spatial axis."""

    view: View
    extents: tuple[range, ...]

    @classmethod
    def blank(cls, like: View, windows: Sequence[Window]) -> "Padded":
        """Dense memory for the image and for all that these windows read around it."""
        extents = tuple(
            range(
                min(0, *(s.reach.start for s in slides)), max(size, *(s.reach.stop for s in slides))
            )
            for size, slides in zip(like.shape[1:-1], zip(*windows, strict=True), strict=True)
        )
        shape = like.shape[0], *map(len, extents), like.shape[-1]
        return cls(View.fresh(shape, like.dtype), extents)

    @classmethod
    def of(cls, plan: Plan, image: View, windows: Sequence[Window], fill: float = 0) -> "Padded":
        padded = cls.blank(image, windows)
        if padded.view.shape == image.shape and image.is_dense():
            return replace(padded, view=image)
        filler, inner = View.of(np.array(fill, image.dtype)), list(padded.extents)
        for axis, (extent, size) in enumerate(zip(padded.extents, image.shape[1:-1], strict=True)):
            for border in (range(extent.start, 0), range(size, extent.stop)):
                plan.copy(filler, padded.at([*inner[:axis], border, *inner[axis + 1 :]]))
            inner[axis] = range(size)
        plan.copy(image, padded.at(inner))
        return padded

    def at(self, positions: Sequence[range]) -> View:
        shifted = (
            range(part.start - extent.start, part.stop - extent.start)
            for part, extent in zip(positions, self.extents, strict=True)
        )
        return self.view.sliced([range(self.view.shape[0]), *shifted, range(self.view.shape[-1])])

    def windows(self, window: Window) -> View:
        """(batch, outputs..., taps..., channels)."""
        corner = self.at([slide.reach for slide in window])
        (batch, *_, channels), (per_image, *steps, _) = self.view.shape, self.view.strides
        outputs = [(s.outputs, s.stride * step) for s, step in zip(window, steps, strict=True)]
        taps = [(s.taps, s.dilation * step) for s, step in zip(window, steps, strict=True)]
        shape, strides = zip((batch, per_image), *outputs, *taps, (channels, 1), strict=True)
        return replace(corner, shape=shape, strides=strides)
