"""Reductions, taken in the layout that the operand has."""

from itertools import groupby
from math import prod

from workbench.engine.lowering.rules import lowers
from workbench.engine.plan import Plan
from workbench.kernels import reductions as kernels
from workbench.kernels.views import View
from workbench.primitives.reductions import Max, Min, Reduction, Sum, SumSquares
from workbench.primitives.tensor import Tensor

# The kernel for the elements, and the one for partial results.
_KERNELS = {
    Sum: (kernels.SUM, kernels.SUM),
    SumSquares: (kernels.SUM_SQUARES, kernels.SUM),
    Max: (kernels.MAX, kernels.MAX),
    Min: (kernels.MIN, kernels.MIN),
}


@lowers(*_KERNELS)
def reduce(plan: Plan, primitive: Reduction, result: Tensor, x: View) -> None:
    order = x.order
    kernel, merge = _KERNELS[type(primitive)]
    source = plan.dense(x.transposed(order))
    output = plan.allocate(result, order)

    # Axes that are neighbours in memory fold together, the fastest first.
    long_axes = (axis for axis in order if x.shape[axis] > 1)
    runs = [
        (folds, prod(x.shape[axis] for axis in axes))
        for folds, axes in groupby(long_axes, key=primitive.axes.__contains__)
    ]
    passes, inner = [], 1
    for folds, size in reversed(runs):
        if folds:
            passes.append((size, inner))
        else:
            inner *= size

    for length, inner in passes or [(1, x.size)]:
        outer = source.size // (length * inner)
        while True:
            source = plan.reshaped(source, (outer, length, inner))
            length = kernels.count_segments(source)
            last = outer * length * inner == output.size
            partial = output if last else View.fresh((outer, length, inner), x.dtype)
            plan.emit(kernels.reduce_segments(kernel, source, partial))
            source, kernel = partial, merge
            if length == 1:
                break
