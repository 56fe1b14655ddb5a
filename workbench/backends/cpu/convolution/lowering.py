"""Convolutions, as products in which one operand is a view of an image's windows."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from math import gcd, inf, prod
from typing import NamedTuple

import numpy as np

from workbench.arrays import FLOAT32, Shape
from workbench.backends.cpu.convolution import planar
from workbench.backends.cpu.convolution.windows import Padded, last
from workbench.backends.cpu.convolution.winograd import lowering as winograd
from workbench.backends.cpu.grids import Grid
from workbench.backends.cpu.products.emitting import emit_product, packs_once
from workbench.backends.cpu.products.epilogues import Epilogue
from workbench.backends.cpu.products.panels import panel_width
from workbench.backends.cpu.rules import lowers
from workbench.compiler.plan import Plan
from workbench.compiler.views import View, channels_last
from workbench.primitives.convolution import Convolution, Convolve, ConvolveBack, Correlate
from workbench.primitives.pooling import MaxPool, Pool
from workbench.primitives.tensor import Primitive, Tensor
from workbench.primitives.windows import Slide, Window
from workbench.sizes.arithmetic import guarded, length, span

ZERO = View.of(np.zeros((), FLOAT32))


def by_group(view: View, groups: int) -> View:
    """(..., channels) as (groups, ..., channels per group)."""
    split = view.split((*view.shape[:-1], groups, view.shape[-1] // groups))
    return split.transposed([view.ndim - 1, *range(view.ndim - 1), view.ndim])


def filters_of(w: View, groups: int) -> View:
    """(groups, filters per group, channels per group, taps...)."""
    return w.split((groups, w.shape[0] // groups, *w.shape[1:]))


def _apply(plan: Plan, windows: View, filters: View, epilogue: Epilogue) -> None:
    groups, _, _, *taps = filters.shape
    rank = len(taps)
    if _is_depthwise(filters):
        a = Grid(windows, 1 + rank, rank + 1).without_last_axis()
        weights = filters.split((groups, *taps)).transposed([*range(1, rank + 1), 0])
        emit_product(plan, a, Grid(weights, rank), epilogue, lanewise=True)
    else:
        # The depth runs through the taps, and within each through the channels, as memory does.
        a = Grid(by_group(windows, groups), 1 + rank, rank + 1)
        weights = filters.transposed([0, *range(3, 3 + rank), 2, 1])
        emit_product(
            plan, a, Grid(weights, rank + 1), epilogue.arranged(partial(by_group, groups=groups))
        )


def _is_depthwise(filters: View) -> bool:
    return filters.shape[1:3] == (1, 1)


def image_epilogue(plan: Plan, result: Tensor) -> Epilogue:
    return Epilogue.of(plan, result, channels_last(result.ndim)).arranged(last)


def _takes_winograd(primitive: Convolution, batch: int, channels: Shape, *, fixed: bool) -> bool:
    plain = primitive.groups == 1 and all(slide.stride == 1 for slide in primitive.window)
    if not plain or primitive.exact:
        return False
    return any(guarded(winograd.is_cheaper, w, batch, channels, fixed) for w in _windows(primitive))


@lowers(Convolve)
def convolve(plan: Plan, primitive: Convolve, result: Tensor, x: View, w: View) -> None:
    window = primitive.window
    if _takes_winograd(primitive, x.shape[0], w.shape[:2], fixed=packs_once(w)):
        winograd.convolve(plan, window, last(x), w, image_epilogue(plan, result))
    elif w.size and primitive.groups == 1 and planar.is_cheaper(plan, window, result, x):
        planar.convolve(plan, window, result, x, w)
    else:
        _convolve_directly(plan, primitive, result, x, w)


def _convolve_directly(plan: Plan, primitive: Convolve, result: Tensor, x: View, w: View) -> None:
    window = primitive.window
    epilogue = image_epilogue(plan, result)
    if not w.size:
        plan.emit(epilogue.fed_from(ZERO))
        return
    filters = filters_of(w, primitive.groups)
    padded = Padded.of(plan, last(x), [window], any_layout=not _is_depthwise(filters))
    _apply(plan, padded.windows(window), filters, epilogue)


@lowers(Correlate)
def correlate(plan: Plan, primitive: Correlate, result: Tensor, x: View, y: View) -> None:
    window, groups, rank = primitive.window, primitive.groups, len(primitive.window)
    if not y.size:
        plan.zero(plan.allocate(result))
        return
    if _takes_winograd(primitive, x.shape[0], result.shape[:2], fixed=False):
        plan.copy(winograd.correlate(plan, window, last(x), last(y)), plan.allocate(result))
        return
    filters, inputs, *taps = result.shape
    depthwise = inputs == 1 and filters == groups
    windows = Padded.of(plan, last(x), [window], any_layout=not depthwise).windows(window)
    if depthwise:
        w = View.fresh((*taps, filters), result.dtype)
        a = Grid(windows, 1 + rank, rank + 1).without_last_axis()
        emit_product(plan, a.T, Grid(last(y), 1 + rank), Epilogue((w,)), lanewise=True)
        as_stored = w.transposed([rank, *range(rank)])
    elif groups == 1 and (lines := _lines(windows, filters)):
        w = View.fresh((*taps[:-1], filters, taps[-1], inputs), result.dtype)
        a = Grid(last(y).broadcast((*taps[:-1], *last(y).shape)), 1 + rank).T
        emit_product(
            plan, a, Grid(lines, 1 + rank), Epilogue((w.split((*w.shape[:-2], lines.shape[-1])),))
        )
        as_stored = w.transposed([rank - 1, rank + 1, *range(rank - 1), rank])
    else:
        w = View.fresh((groups, *taps, inputs, filters // groups), result.dtype)
        a = Grid(by_group(windows, groups), 1 + rank, rank + 1)
        emit_product(plan, a.T, Grid(by_group(last(y), groups), 1 + rank), Epilogue((w,)))
        as_stored = w.transposed([0, rank + 2, rank + 1, *range(1, rank + 1)])
    plan.copy(as_stored, plan.allocate(result).split(as_stored.shape))


def _lines(windows: View, filters: int) -> View | None:
    """(taps but the last..., batch, outputs..., last tap and channels), if that makes wider tiles.

    Along the last axis of a window, all taps and channels lie side by side.
    """
    rank = windows.ndim // 2 - 1
    lines = windows.reshaped((*windows.shape[:-2], prod(windows.shape[-2:])))
    if not lines or not lines.is_unit(-1) or panel_width(lines.shape[-1]) <= panel_width(filters):
        return None
    return lines.transposed([*range(1 + rank, 2 * rank), *range(1 + rank), 2 * rank])


class _Phase(NamedTuple):
    """Inputs that lie a stride apart, and so are reached by the same taps, if by any."""

    inputs: range
    taps: range
    slide: Slide


def _phases(slide: Slide) -> Iterator[_Phase]:
    """A strided convolution runs backward as one unstrided convolution per phase."""
    common = gcd(slide.stride, slide.dilation)
    for phase in range(min(slide.stride, slide.size)):
        inputs = span(phase, slide.size, slide.stride)
        reads = [
            divmod(phase - slide.start - k * slide.dilation, slide.stride)
            for k in range(slide.taps)
        ]
        hits = [k for k, (_, rest) in enumerate(reads) if not rest]
        taps = range(hits[-1], hits[0] - 1, -(slide.stride // common)) if hits else range(0)
        start = reads[taps[0]][0] if hits else 0
        back = Slide(slide.outputs, length(inputs), len(taps), 1, slide.dilation // common, start)
        yield _Phase(inputs, taps, back)


def _window_of(phase: Sequence[_Phase]) -> Window | None:
    return tuple(axis.slide for axis in phase) if all(axis.taps for axis in phase) else None


def _windows(primitive: Convolution) -> list[Window]:
    """Those that slide over the first operand."""
    if not isinstance(primitive, ConvolveBack):
        return [primitive.window]
    return list(filter(None, map(_window_of, product(*map(_phases, primitive.window)))))


def reserve_image(plan: Plan, reader: Primitive, x: Tensor) -> View | None:
    """Inside the padding that a convolution or a pooling will read."""
    assert isinstance(reader, Convolution | Pool)
    windows = _windows_read(reader, x.shape) if isinstance(reader, Convolution) else [reader.window]
    fill = -inf if isinstance(reader, MaxPool) else 0
    shape = x.shape[0], *x.shape[2:], x.shape[1]
    return Padded.reserve(plan, shape, windows, fill) if windows else None


def _windows_read(primitive: Convolution, x: Shape) -> list[Window]:
    """All that may come to slide over a first operand of this shape."""
    windows = _windows(primitive)
    # The weights are not known yet. A guess too generous costs one line of padding.
    if _takes_winograd(primitive, batch=x[0], channels=(x[1],), fixed=True):
        windows += [winograd.patches_of(windows[0])]
    return windows


@lowers(ConvolveBack)
def convolve_back(plan: Plan, primitive: ConvolveBack, result: Tensor, y: View, w: View) -> None:
    epilogue, windows = image_epilogue(plan, result), _windows(primitive)
    if not y.size or not windows:
        plan.emit(epilogue.fed_from(ZERO))
        return
    if _takes_winograd(primitive, y.shape[0], w.shape[:2], fixed=packs_once(w)):
        turned = w.sliced([*map(range, w.shape[:2]), range(2, -1, -1), range(2, -1, -1)])
        winograd.convolve(plan, windows[0], last(y), turned.transposed([1, 0, 2, 3]), epilogue)
        return
    filters = filters_of(w, primitive.groups)
    filters = filters.transposed([0, 2, 1, *range(3, filters.ndim)])
    padded = Padded.of(plan, last(y), windows, any_layout=not _is_depthwise(filters))
    for phase in product(*map(_phases, primitive.window)):
        inputs = [span(result.shape[0]), *(axis.inputs for axis in phase), range(result.shape[1])]
        part = epilogue.arranged(partial(View.sliced, ranges=inputs))
        if window := _window_of(phase):
            taps = filters.sliced([*map(range, filters.shape[:3]), *(axis.taps for axis in phase)])
            _apply(plan, padded.windows(window), taps, part)
        else:
            plan.emit(part.fed_from(ZERO))
