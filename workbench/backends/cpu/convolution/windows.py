"""Images as convolution and pooling kernels read them: channels last, padded, and as windows.

Later steps follow the layout that they find, so a network is rearranged only where it begins.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from workbench.arrays import FLOAT32, Shape
from workbench.compiler.plan import Plan
from workbench.compiler.views import Order, View, channels_last
from workbench.primitives.tensor import Tensor
from workbench.primitives.windows import Slide, Window
from workbench.sizes.arithmetic import alike, is_symbolic, largest, lengths, smallest, span

# Rearranging so few channels would cost more than it saves a convolution.
_FEW_CHANNELS = 8


def last(view: View) -> View:
    """(batch, channels, ...) seen as (batch, ..., channels)."""
    return view.transposed(channels_last(view.ndim))


def first(view: View) -> View:
    """The reverse of `last`."""
    return view.transposed([0, view.ndim - 1, *range(1, view.ndim - 1)])


def _extents(shape: Shape, windows: Sequence[Window]) -> tuple[range, ...]:
    return tuple(
        span(smallest(0, *(s.reach.start for s in slides)), _furthest(size, slides))
        for size, slides in zip(shape[1:-1], zip(*windows, strict=True), strict=True)
    )


def _furthest(size: int, slides: Sequence[Slide]) -> int:
    border = largest(0, *(slide.reach.stop - size for slide in slides))
    # Under a stride it may be 0 or 1 as the size goes, and each of those would need its own plan.
    return size + border + 2 * is_symbolic(border)


def allocate_image(plan: Plan, tensor: Tensor) -> View:
    return last(plan.allocate(tensor, channels_last(tensor.ndim)))


@dataclass(frozen=True)
class Padded:
    """An image (batch, ..., channels) that holds a range of positions along each spatial axis."""

    view: View
    extents: tuple[range, ...]
    shape: Shape
    """Of the image alone."""

    @classmethod
    def blank(cls, shape: Shape, windows: Sequence[Window], order: Order | None = None) -> "Padded":
        """Memory for an image of this shape, and for all that these windows read around it."""
        extents = _extents(shape, windows)
        view = View.fresh((shape[0], *lengths(extents), shape[-1]), FLOAT32, order)
        return cls(view, extents, shape)

    @classmethod
    def reserve(
        cls, plan: Plan, shape: Shape, windows: Sequence[Window], fill: float
    ) -> View | None:
        """Where to compute an image that will need padding, so that it need not be copied."""
        padded = cls.blank(shape, windows)
        if alike(padded.view.shape, shape):
            return None
        plan.made[Padded, padded.view.buffer, repr(fill)] = padded
        return first(padded.inside)

    @classmethod
    def of(
        cls,
        plan: Plan,
        image: View,
        windows: Sequence[Window],
        fill: float = 0,
        *,
        any_layout: bool = False,
        keep_layout: bool = False,
    ) -> "Padded":
        """Channels are last in memory, unless they are few and `any_layout` will do."""
        extents = _extents(image.shape, windows)
        few = any_layout and image.shape[-1] < _FEW_CHANNELS
        as_it_is = image.is_unit(-1) or keep_layout or few
        if as_it_is and alike(lengths(extents), image.shape[1:-1]):
            return cls(image, extents, image.shape)
        reserved: Padded | None = plan.made.get((Padded, image.buffer, repr(fill)))
        if reserved and reserved.holds(image, extents):
            return plan.once(reserved, lambda: reserved.bordered(plan, fill))

        def copy() -> Padded:
            padded = cls.blank(
                image.shape, windows, image.order if as_it_is and not image.is_unit(-1) else None
            )
            plan.copy(image, padded.inside)
            return padded.bordered(plan, fill)

        return plan.once((image, extents, repr(fill), as_it_is), copy)

    def holds(self, image: View, extents: Sequence[range]) -> bool:
        return self.inside.coincides_with(image) and all(
            own.start <= other.start and other.stop <= own.stop
            for own, other in zip(self.extents, extents, strict=True)
        )

    def bordered(self, plan: Plan, fill: float | View) -> "Padded":
        filler = fill if isinstance(fill, View) else View.of(np.array(fill, FLOAT32))
        inner = list(self.extents)
        for axis, (extent, size) in enumerate(zip(self.extents, self.shape[1:-1], strict=True)):
            for border in (span(extent.start, 0), span(size, extent.stop)):
                plan.copy(filler, self.at([*inner[:axis], border, *inner[axis + 1 :]]))
            inner[axis] = span(size)
        return self

    @property
    def inside(self) -> View:
        return self.at([span(size) for size in self.shape[1:-1]])

    def at(self, positions: Sequence[range]) -> View:
        shifted = (
            span(part.start - extent.start, part.stop - extent.start)
            for part, extent in zip(positions, self.extents, strict=True)
        )
        return self.view.sliced([span(self.view.shape[0]), *shifted, span(self.view.shape[-1])])

    def windows(self, window: Window) -> View:
        """(batch, outputs..., taps..., channels)."""
        corner = self.at([slide.reach for slide in window])
        (batch, *_, channels), (per_image, *steps, across) = self.view.shape, self.view.strides
        outputs = [(s.outputs, s.stride * step) for s, step in zip(window, steps, strict=True)]
        taps = [(s.taps, s.dilation * step) for s, step in zip(window, steps, strict=True)]
        shape, strides = zip((batch, per_image), *outputs, *taps, (channels, across), strict=True)
        return replace(corner, shape=shape, strides=strides)
