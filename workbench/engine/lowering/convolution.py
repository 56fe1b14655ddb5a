"""Convolutions, as products in which one operand is a view of an image's windows."""

from collections.abc import Iterator
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from workbench.engine.lowering.products import emit_product
from workbench.engine.lowering.rules import lowers
from workbench.engine.lowering.windows import Padded, allocate_image, last
from workbench.engine.plan import Plan
from workbench.kernels.grids import Grid
from workbench.kernels.matmul import LANEWISE
from workbench.kernels.views import View
from workbench.primitives.convolution import Convolve, ConvolveBack, Correlate
from workbench.primitives.tensor import Tensor
from workbench.primitives.windows import Slide


def _by_group(plan: Plan, view: View, groups: int) -> View:
    """(..., channels) as (groups, ..., channels per group)."""
    split = plan.reshaped(view, (*view.shape[:-1], groups, view.shape[-1] // groups))
    return split.transposed([view.ndim - 1, *range(view.ndim - 1), view.ndim])


def _filters(plan: Plan, w: View, groups: int) -> View:
    """(groups, filters per group, channels per group, taps...)."""
    return plan.reshaped(w, (groups, w.shape[0] // groups, *w.shape[1:]))


def _apply(plan: Plan, windows: View, filters: View, result: View) -> None:
    groups, outputs, inputs, *taps = filters.shape
    rank = len(taps)
    # The depth runs through the taps, and within each through the channels, as memory does.
    filters = filters.transposed([0, 1, *range(3, 3 + rank), 2])
    if inputs == outputs == 1:
        weights = plan.reshaped(filters, (groups, prod(taps))).T
        emit_product(
            plan,
            Grid(windows, 1 + rank, rank + 1).without_last_axis(),
            weights,
            Grid(result, 1 + rank),
            LANEWISE,
        )
    else:
        a = Grid(_by_group(plan, windows, groups), 1 + rank, rank + 1)
        weights = plan.reshaped(filters, (groups, outputs, prod(taps) * inputs)).T
        emit_product(plan, a, weights, Grid(_by_group(plan, result, groups), 1 + rank))


@lowers(Convolve)
def convolve(plan: Plan, primitive: Convolve, result: Tensor, x: View, w: View) -> None:
    window, y = primitive.window, allocate_image(plan, result)
    if not w.size:
        plan.zero(y)
        return
    windows = Padded.of(plan, last(x), [window]).windows(window)
    _apply(plan, windows, _filters(plan, w, primitive.groups), y)


@lowers(Correlate)
def correlate(plan: Plan, primitive: Correlate, result: Tensor, x: View, y: View) -> None:
    window, groups, rank = primitive.window, primitive.groups, len(primitive.window)
    if not y.size:
        plan.zero(plan.allocate(result))
        return
    windows = Padded.of(plan, last(x), [window]).windows(window)
    maps = plan.reshaped(last(y), (y.size // y.shape[1], y.shape[1]))
    filters, inputs, *taps = result.shape
    if inputs == 1 and filters == groups:
        w = View.fresh((*taps, filters), result.dtype)
        a = Grid(windows, 1 + rank, rank + 1).without_last_axis()
        emit_product(plan, a.T, maps, Grid(w, rank), LANEWISE)
        plan.views[result] = plan.reshaped(w.transposed([rank, *range(rank)]), result.shape)
    else:
        w = View.fresh((groups, *taps, inputs, filters // groups), result.dtype)
        a = Grid(_by_group(plan, windows, groups), 1 + rank, rank + 1)
        emit_product(plan, a.T, _by_group(plan, maps, groups), Grid(w, rank + 1))
        as_stored = w.transposed([0, rank + 2, rank + 1, *range(1, rank + 1)])
        plan.views[result] = plan.reshaped(as_stored, result.shape)


class _Phase(NamedTuple):
    """Inputs that lie a stride apart, and so are reached by the same taps."""

    inputs: range
    taps: range
    slide: Slide


def _phases(slide: Slide) -> Iterator[_Phase]:
    """A strided convolution runs backward as one unstrided convolution per phase."""
    common = gcd(slide.stride, slide.dilation)
    for phase in range(min(slide.stride, slide.size)):
        inputs = range(phase, slide.size, slide.stride)
        reads = [
            divmod(phase - slide.start - k * slide.dilation, slide.stride)
            for k in range(slide.taps)
        ]
        hits = [k for k, (_, rest) in enumerate(reads) if not rest]
        if hits:
            taps = range(hits[-1], hits[0] - 1, -(slide.stride // common))
            start = reads[taps[0]][0]
            back = Slide(slide.outputs, len(inputs), len(taps), 1, slide.dilation // common, start)
            yield _Phase(inputs, taps, back)


@lowers(ConvolveBack)
def convolve_back(plan: Plan, primitive: ConvolveBack, result: Tensor, y: View, w: View) -> None:
    x = allocate_image(plan, result)
    phases = list(product(*map(_phases, primitive.window))) if y.size else []
    if len(phases) < prod(min(slide.stride, slide.size) for slide in primitive.window):
        plan.zero(x)  # no tap reaches some inputs
    if not phases:
        return
    windows = [tuple(axis.slide for axis in phase) for phase in phases]
    padded = Padded.of(plan, last(y), windows)
    filters = _filters(plan, w, primitive.groups)
    filters = filters.transposed([0, 2, 1, *range(3, filters.ndim)])
    for phase, window in zip(phases, windows, strict=True):
        taps = filters.sliced([*map(range, filters.shape[:3]), *(axis.taps for axis in phase)])
        inputs = x.sliced([range(x.shape[0]), *(axis.inputs for axis in phase), range(x.shape[-1])])
        _apply(plan, padded.windows(window), taps, inputs)
