"""Reductions, taken in the layout that the operand has."""

from itertools import groupby
from math import prod

from workbench.arrays import FLOAT32, INT64
from workbench.backends.cpu.kernel import NativeFunction
from workbench.backends.cpu.reductions import kernels
from workbench.backends.cpu.rules import lowers
from workbench.compiler.plan import Plan
from workbench.compiler.views import View
from workbench.primitives.normalization import SumDeviations
from workbench.primitives.reductions import Max, Min, Reduction, Sum, SumSquares
from workbench.primitives.tensor import Tensor
from workbench.sizes.arithmetic import is_large, span

# The kernel for the elements, and the one for partial results.
_KERNELS = {
    Sum: (kernels.SUM, kernels.SUM),
    SumSquares: (kernels.SUM_SQUARES, kernels.SUM),
    SumDeviations: (kernels.SUM_SQUARES, kernels.SUM),
    Max: (kernels.MAX, kernels.MAX),
    Min: (kernels.MIN, kernels.MIN),
}


@lowers(Sum, dtypes=[FLOAT32, INT64])
@lowers(*_KERNELS)
def reduce(
    plan: Plan, primitive: Reduction, result: Tensor, x: View, centre: View | None = None
) -> None:
    if not x.size:  # but the centre is not empty, or this would be known already
        plan.zero(plan.allocate(result))
        return
    order = x.order
    kernel, merge = [kernels.integer_sum] * 2 if x.dtype == INT64 else _KERNELS[type(primitive)]
    source = plan.dense(x.transposed(order))
    output = plan.allocate(result, order)

    # Axes that are neighbours in memory fold together, the fastest first.
    long_axes = (axis for axis in order if x.shape[axis] > 1)
    runs = [
        (folds, list(axes)) for folds, axes in groupby(long_axes, key=primitive.axes.__contains__)
    ]
    passes, inner = [], 1
    for folds, axes in reversed(runs):
        size = prod(x.shape[axis] for axis in axes)
        if folds:
            passes.append((size, inner))
        else:
            inner *= size

    for length, inner in passes or [(1, x.size)]:
        source = plan.reshaped(source, (source.size // (length * inner), length, inner))
        folded = source.size // length
        partial = output if folded == output.size else View.fresh((folded,), x.dtype)
        if centre:  # one for each result of this first pass
            whole = centre.broadcast(x.shape).transposed(order)
            first_run = next(axes for folds, axes in reversed(runs) if folds) if passes else []
            ranges = [span(1 if axis in first_run else x.shape[axis]) for axis in order]
            centre = plan.dense(whole.sliced(ranges))
        fold(plan, kernel, merge, source, partial, centre)
        source, kernel, centre = partial, merge, None


def fold(
    plan: Plan,
    kernel: NativeFunction,
    merge: NativeFunction,
    source: View,
    result: View,
    centre: View | None = None,
) -> None:
    """Folds the middle axis of a dense (outer, length, inner) view."""
    outer, _, inner = source.shape
    # To merge a single segment changes nothing, so short lengths share the plan of typical ones.
    while is_large(segments := kernels.count_segments(source), 2) or segments > 1:
        partial = View.fresh((outer, segments, inner), source.dtype)
        plan.emit(kernels.reduce_segments(kernel, source, partial, centre))
        source, kernel, centre = partial, merge, None
    plan.emit(kernels.reduce_segments(kernel, source, result, centre))
