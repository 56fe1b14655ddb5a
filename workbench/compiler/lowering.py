"""Turns one primitive into steps. A rearrangement mostly changes a view, and needs none."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from workbench.compiler.plan import NumpyCall, Plan
from workbench.compiler.views import PackedWeights, View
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
from workbench.primitives.tensor import Primitive, Tensor, evaluate_in_numpy
from workbench.sizes.arithmetic import is_large, is_symbolic, span


def lower(plan: Plan, tensor: Tensor) -> None:
    """The target never sees an empty result, nor inputs that are all empty."""
    assert tensor.origin
    primitive, inputs = tensor.origin
    views = tuple(map(plan.view, inputs))
    if not tensor.size:
        plan.allocate(tensor)
    elif not any(view.size for view in views):  # a sum of nothing, say: known already
        if is_symbolic(tensor.size):
            plan.emit_numpy(NumpyCall(primitive, views, plan.allocate(tensor)))
            return
        nothing = [np.zeros(view.shape, view.dtype) for view in views]
        plan.views[tensor] = View.of(evaluate_in_numpy(primitive, nothing).astype(tensor.dtype))
    elif primitive.unpacks:
        plan.views[tensor] = PackedWeights(
            primitive, [x.numpy() for x in inputs], tensor.shape
        ).view
    elif rearrange := _REARRANGEMENTS.get(type(primitive)):
        rearrange(plan, primitive, tensor, *views)
    elif plan.target.runs(tensor):
        plan.target.lower(plan, tensor)
    else:
        plan.emit_numpy(NumpyCall(primitive, views, plan.allocate(tensor)))


def _reshape(plan: Plan, primitive: Reshape | Watch, result: Tensor, x: View) -> None:
    plan.views[result] = plan.reshaped(x, result.shape)


def _transpose(plan: Plan, primitive: Transpose, result: Tensor, x: View) -> None:
    plan.views[result] = x.transposed(primitive.order)


def _broadcast(plan: Plan, primitive: Broadcast, result: Tensor, x: View) -> None:
    plan.views[result] = x.broadcast(result.shape)


def _slice(plan: Plan, primitive: Slice, result: Tensor, x: View) -> None:
    plan.views[result] = x.sliced(primitive.ranges)


def _embed(plan: Plan, primitive: Embed, result: Tensor, x: View) -> None:
    whole = plan.allocate(result, x.order)
    plan.zero(whole)
    plan.copy(x, whole.sliced(primitive.ranges))


def _concatenate(plan: Plan, primitive: Concatenate, result: Tensor, *parts: View) -> None:
    runs = _joined(parts, primitive.axis)
    if len(runs) == 1:
        plan.views[result] = runs[0]
        return
    model = plan.destinations.get(result) or reduce(_larger, parts)
    whole = plan.allocate(result, model.order, dense=False)
    for run, indices in zip(runs, spans_of(run.shape[primitive.axis] for run in runs), strict=True):
        plan.copy(run, whole.sliced(ranges_along(result.shape, primitive.axis, indices)))


def _larger(a: View, b: View) -> View:
    return a if is_large(a.size - b.size, 0) else b


def _joined(parts: Sequence[View], axis: int) -> list[View]:
    """The parts, with those that lie side by side already as one view.

    An unrolled loop's states and gradients are joined once for the next layer, and once more for
    the weights.
    """
    runs = [parts[0]]
    for part in parts[1:]:
        run, length = runs[-1], runs[-1].shape[axis]
        indices = span(length, length + part.shape[axis])
        both = replace(run, shape=(*run.shape[:axis], indices.stop, *run.shape[axis + 1 :]))
        if run.buffer is part.buffer and both.sliced(
            ranges_along(both.shape, axis, indices)
        ).coincides_with(part):
            runs[-1] = both
        else:
            runs.append(part)
    return runs


_REARRANGEMENTS: dict[type[Primitive], Callable[..., None]] = {
    Broadcast: _broadcast,
    Concatenate: _concatenate,
    Embed: _embed,
    Reshape: _reshape,
    Slice: _slice,
    Transpose: _transpose,
    Watch: _reshape,
}
