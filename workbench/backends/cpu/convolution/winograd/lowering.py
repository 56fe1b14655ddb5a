"""When a convolution goes Winograd's way, and the steps of that way."""

from math import prod

from workbench.arrays import FLOAT32, Shape
from workbench.backends.cpu.convolution.windows import Padded
from workbench.backends.cpu.convolution.winograd import convolving, correlating
from workbench.backends.cpu.convolution.winograd.weights import (
    transform_changing,
    transform_constant,
)
from workbench.backends.cpu.grids import Grid
from workbench.backends.cpu.kernel import ceil_div
from workbench.backends.cpu.products.emitting import packs_once
from workbench.backends.cpu.products.epilogues import Epilogue
from workbench.backends.cpu.products.panels import packed_shape, packing_copies
from workbench.backends.cpu.reductions.kernels import SUM
from workbench.backends.cpu.reductions.lowering import fold
from workbench.compiler.plan import Plan
from workbench.compiler.views import View
from workbench.primitives.windows import Slide, Window
from workbench.sizes.arithmetic import span

# With fewer channels the transforms cost what they save. With fewer patches, so does reading the
# weights' terms, which are larger than the weights, or making them anew for each run.
_MIN_CHANNELS = 16
_MIN_PATCHES, _MIN_PATCHES_IF_CHANGING = 16, 64


def patches_of(window: Window) -> Window:
    """Each covers the pixels for 2×2 outputs."""
    return tuple(s._replace(outputs=ceil_div(s.outputs, 2), taps=4, stride=2) for s in window)


def is_cheaper(window: Window, batch: int, channels: Shape, fixed: bool) -> bool:
    """For an ungrouped convolution between these `channels`, whose weights may be `fixed`."""
    if [(s.taps, s.stride, s.dilation) for s in window] != [(3, 1, 1)] * 2:
        return False
    outputs, patches = (prod(s.outputs for s in slides) for slides in (window, patches_of(window)))
    mostly_used = outputs > 2 / 3 * (2 * 2 * patches)  # at an odd size, the last patches hang over
    enough = batch * patches >= (_MIN_PATCHES if fixed else _MIN_PATCHES_IF_CHANGING)
    return mostly_used and enough and min(channels) >= _MIN_CHANNELS


def convolve(plan: Plan, window: Window, image: View, w: View, epilogue: Epilogue) -> None:
    """The image and the epilogue have their channels last."""
    pixels = _squares(plan, image, patches_of(window))
    plan.emit(convolving.convolve(pixels, _terms(plan, w.transposed([2, 3, 1, 0])), epilogue))


def correlate(plan: Plan, window: Window, image: View, outputs: View) -> View:
    """The weights' gradient, as (filters, channels, 3, 3). The images have their channels last."""
    pairs = tuple(Slide(s.outputs, ceil_div(s.outputs, 2), 2, 2, 1, 0) for s in window)
    instruction, partial = correlating.correlate(
        _squares(plan, image, patches_of(window)), _squares(plan, outputs, pairs)
    )
    plan.emit(instruction)
    parts, shape = partial.shape[0], partial.shape[1:]
    total = partial.split(shape) if parts == 1 else View.fresh(shape, FLOAT32)
    if parts > 1:
        fold(plan, SUM, SUM, partial.split((1, parts, total.size)), total)
    used = total.sliced([*map(span, shape[:-1]), range(outputs.shape[-1])])
    return used.transposed([3, 2, 0, 1])


def _squares(plan: Plan, image: View, window: Window) -> View:
    return Padded.of(plan, image, [window]).windows(window)


def _terms(plan: Plan, w: View) -> View:
    """Of (3, 3, channels, filters)."""
    if packs_once(w):
        return plan.derive(w, transform_constant)

    def transform() -> View:
        taps = View.fresh(packed_shape(Grid(w)), FLOAT32)
        for source, destination in packing_copies(w, taps):
            plan.copy(source, destination)
        instruction, terms = transform_changing(taps, w.shape[-1])
        plan.emit(instruction)
        return terms

    return plan.once((transform_changing, w), transform)
