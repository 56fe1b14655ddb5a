"""The table of lowering rules, and the NumPy step for a primitive that has none."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple, TypeVar

import numpy as np

from workbench.arrays import FLOAT32, DType
from workbench.compiler.plan import NumpyCall, Plan
from workbench.compiler.views import View
from workbench.primitives.tensor import Primitive, Tensor, evaluate_in_numpy
from workbench.primitives.windows import is_mostly_unread_padding

Lower = TypeVar("Lower", bound=Callable[..., None])


class _Rule(NamedTuple):
    lower: Callable[..., None]
    dtype: DType | None


_RULES: dict[type[Primitive], _Rule] = {}


def lowers(*kinds: type[Primitive], dtype: DType | None = FLOAT32) -> Callable[[Lower], Lower]:
    """Registers `rule(plan, primitive, result, *input_views)`, for results of `dtype` or of any.

    A rule never sees an empty result, nor inputs that are all empty.
    """

    def register(rule: Lower) -> Lower:
        _RULES.update(dict.fromkeys(kinds, _Rule(rule, dtype)))
        return rule

    return register


def wastes_memory(primitive: Primitive) -> bool:
    """Kernels read a padded copy of an image, whereas NumPy passes over the padding."""
    return is_mostly_unread_padding(getattr(primitive, "window", ()))


def lower(plan: Plan, tensor: Tensor) -> None:
    assert tensor.origin
    primitive, inputs = tensor.origin
    views = tuple(map(plan.view, inputs))
    rule = _RULES.get(type(primitive))
    if not tensor.size:
        plan.allocate(tensor)
    elif not any(view.size for view in views):  # a sum of nothing, say: known already
        nothing = [np.zeros(view.shape, view.dtype) for view in views]
        plan.views[tensor] = View.of(evaluate_in_numpy(primitive, nothing).astype(tensor.dtype))
    elif (
        rule and (rule.dtype is None or rule.dtype == tensor.dtype) and not wastes_memory(primitive)
    ):
        rule.lower(plan, primitive, tensor, *views)
    else:
        plan.emit_numpy(NumpyCall(primitive, views, plan.allocate(tensor)))


def around(plan: Plan, view: View, start: int, stop: int) -> View:
    """`view`, dense, as (axes before `start`, axes from there to `stop`, the other axes)."""
    parts = (view.shape[:start], view.shape[start:stop], view.shape[stop:])
    return plan.reshaped(plan.dense(view), tuple(map(prod, parts)))
