"""Rearrangements. Most only change a view, and cost nothing when the tape runs."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.backends.cpu.rules import lowers
from workbench.compiler.plan import Plan
from workbench.compiler.views import View
from workbench.primitives.differentiation import Watch
from workbench.primitives.movement import (
    Broadcast,
    Concatenate,
    Embed,
    Reshape,
    Slice,
    Transpose,
    ranges_along,
    spans_of,
)
from workbench.primitives.tensor import Tensor


@lowers(Reshape, Watch, dtype=None)
def reshape(plan: Plan, primitive: Reshape | Watch, result: Tensor, x: View) -> None:
    plan.views[result] = plan.reshaped(x, result.shape)


@lowers(Transpose, dtype=None)
def transpose(plan: Plan, primitive: Transpose, result: Tensor, x: View) -> None:
    plan.views[result] = x.transposed(primitive.order)


@lowers(Broadcast, dtype=None)
def broadcast(plan: Plan, primitive: Broadcast, result: Tensor, x: View) -> None:
    plan.views[result] = x.broadcast(result.shape)


@lowers(Slice, dtype=None)
def slice_(plan: Plan, primitive: Slice, result: Tensor, x: View) -> None:
    plan.views[result] = x.sliced(primitive.ranges)


@lowers(Embed, dtype=None)
def embed(plan: Plan, primitive: Embed, result: Tensor, x: View) -> None:
    whole = plan.allocate(result, x.order)
    plan.zero(whole)
    plan.copy(x, whole.sliced(primitive.ranges))


@lowers(Concatenate, dtype=None)
def concatenate(plan: Plan, primitive: Concatenate, result: Tensor, *parts: View) -> None:
    runs = _joined(parts, primitive.axis)
    if len(runs) == 1:
        plan.views[result] = runs[0]
        return
    model = plan.destinations.get(result) or max(parts, key=lambda part: part.size)
    whole = plan.allocate(result, model.order, dense=False)
    for run, span in zip(runs, spans_of(run.shape[primitive.axis] for run in runs), strict=True):
        plan.copy(run, whole.sliced(ranges_along(result.shape, primitive.axis, span)))


def _joined(parts: Sequence[View], axis: int) -> list[View]:
    """The parts, with those that lie side by side already as one view.

    An unrolled loop's states and gradients are joined once for the next layer, and once more for
    the weights.
    """
    runs = [parts[0]]
    for part in parts[1:]:
        run, length = runs[-1], runs[-1].shape[axis]
        span = range(length, length + part.shape[axis])
        both = replace(run, shape=(*run.shape[:axis], span.stop, *run.shape[axis + 1 :]))
        if both.sliced(ranges_along(both.shape, axis, span)).coincides_with(part):
            runs[-1] = both
        else:
            runs.append(part)
    return runs
