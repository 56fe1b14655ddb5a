"""Pooling and its gradients, channels last."""

import math

from workbench.engine.lowering.rules import lowers
from workbench.engine.lowering.windows import Padded, allocate_image, last
from workbench.engine.plan import Plan
from workbench.kernels import pooling as kernels
from workbench.kernels.grids import Grid
from workbench.kernels.views import View
from workbench.primitives.pooling import MaxPool, MaxUnpool, SumPool, SumUnpool
from workbench.primitives.tensor import Tensor
from workbench.primitives.windows import Window, input_sizes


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
    spread = Padded.blank(last(View.fresh(result.shape, result.dtype)), [window])
    plan.zero(spread.view)
    into = _cells(spread, window)
    if x and maxima:
        # NaN equals no maximum, so the padding never takes a gradient.
        cells = _cells(Padded.of(plan, last(x), [window], math.nan), window)
        pooled = plan.dense(last(maxima))
        plan.emit(kernels.over_windows(kernels.MAX_UNPOOL, cells, pooled, values, into.view))
    else:
        plan.emit(kernels.over_windows(kernels.SUM_UNPOOL, into, values, values, into.view))
    inside = spread.at([range(size) for size in input_sizes(window)])
    plan.views[result] = inside.transposed([0, result.ndim - 1, *range(1, result.ndim - 1)])
