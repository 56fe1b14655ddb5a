"""Rearrangements. Most only change a view, and cost nothing when the tape runs."""

from dataclasses import replace

from workbench.engine.lowering.rules import lowers
from workbench.engine.plan import Plan
from workbench.kernels.views import View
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
    spans = spans_of(part.shape[primitive.axis] for part in parts)
    places = [ranges_along(result.shape, primitive.axis, span) for span in spans]
    # An unrolled loop's gradients are joined once for its input, and once more for its weights.
    whole = replace(parts[0], shape=result.shape)
    if not all(whole.sliced(at).coincides_with(x) for at, x in zip(places, parts, strict=True)):
        model = plan.destinations.get(result) or max(parts, key=lambda part: part.size)
        whole = plan.allocate(result, model.order, dense=False)
    plan.views[result] = whole
    for place, part in zip(places, parts, strict=True):
        plan.copy(part, whole.sliced(place))
