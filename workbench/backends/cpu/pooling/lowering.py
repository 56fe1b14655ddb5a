"""Pooling and its gradients, channels last."""

import math
from dataclasses import replace

from workbench.backends.cpu.convolution.windows import Padded, allocate_image, first, last
from workbench.backends.cpu.grids import Grid
from workbench.backends.cpu.pooling import kernels
from workbench.backends.cpu.rules import lowers
from workbench.compiler.plan import Plan
from workbench.compiler.views import View
from workbench.primitives.pooling import MaxPool, MaxUnpool, SumPool, SumUnpool
from workbench.primitives.tensor import Tensor
from workbench.primitives.windows import Window


def _cells(image: Padded, window: Window) -> Grid:
    return Grid(image.windows(window), len(window), len(window) + 1).without_last_axis()


@lowers(MaxPool, SumPool)
def pool(plan: Plan, primitive: MaxPool | SumPool, result: Tensor, x: View) -> None:
    is_max, window = isinstance(primitive, MaxPool), primitive.window
    padded = Padded.of(plan, last(x), [window], -math.inf if is_max else 0)
    function = kernels.MAX_POOL if is_max else kernels.SUM_POOL
    plan.emit(kernels.over_windows(function, _cells(padded, window), allocate_image(plan, result)))


@lowers(MaxUnpool, SumUnpool)
def unpool(
    plan: Plan,
    primitive: MaxUnpool | SumUnpool,
    result: Tensor,
    values: View,
    x: View | None = None,
    maxima: View | None = None,
) -> None:
    window, values = primitive.window, plan.dense(last(values))
    spread = Padded.blank((result.shape[0], *result.shape[2:], result.shape[1]), [window])
    if adding := not all(slide.covers_once for slide in window):
        plan.zero(spread.view)
    into = _cells(spread, window)
    if x and maxima:
        # NaN equals no maximum, so the padding never takes a gradient.
        image = Padded.of(plan, last(x), [window], math.nan)
        cells = _cells(replace(image, view=plan.dense(image.view)), window)  # laid out like `into`
        pooled = plan.dense(last(maxima))
        plan.emit(
            kernels.over_windows(kernels.MAX_UNPOOL, cells, pooled, values, into.view, adding)
        )
    else:
        plan.emit(kernels.over_windows(kernels.SUM_UNPOOL, into, values, values, into.view, adding))
    plan.views[result] = first(spread.inside)
