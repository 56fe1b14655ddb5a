"""The table of lowering rules: which primitives have kernels, and how they come to call them."""

from collections.abc import Callable, Container
from math import prod
from typing import NamedTuple, TypeVar

from workbench.arrays import FLOAT32, DType
from workbench.backends.cpu.elementwise.operations import supports
from workbench.compiler.plan import Plan
from workbench.compiler.views import View
from workbench.primitives.elementwise import Elementwise
from workbench.primitives.tensor import Primitive, Tensor
from workbench.primitives.windows import is_mostly_unread_padding
from workbench.sizes.arithmetic import guarded

Lower = TypeVar("Lower", bound=Callable[..., None])


class _Rule(NamedTuple):
    lower: Callable[..., None]
    dtypes: Container[DType] | None


_RULES: dict[type[Primitive], _Rule] = {}


def lowers(
    *kinds: type[Primitive], dtypes: Container[DType] | None = (FLOAT32,)
) -> Callable[[Lower], Lower]:
    """Registers `rule(plan, primitive, result, *input_views)`, for results of `dtypes` or of any.

    A rule never sees an empty result, nor inputs that are all empty.
    """

    def register(rule: Lower) -> Lower:
        _RULES.update(dict.fromkeys(kinds, _Rule(rule, dtypes)))
        return rule

    return register


def has_kernel(tensor: Tensor) -> bool:
    assert tensor.origin
    primitive, inputs = tensor.origin
    if isinstance(primitive, Elementwise):
        return supports(primitive.name, [x.dtype for x in inputs], tensor.dtype)
    rule = _RULES.get(type(primitive))
    if rule is None or not (rule.dtypes is None or tensor.dtype in rule.dtypes):
        return False
    # Kernels read a padded copy of an image, whereas NumPy passes over the padding.
    return not guarded(is_mostly_unread_padding, getattr(primitive, "window", ()))


def apply_rule(plan: Plan, tensor: Tensor) -> None:
    assert tensor.origin
    primitive, inputs = tensor.origin
    _RULES[type(primitive)].lower(plan, primitive, tensor, *map(plan.view, inputs))


def around(plan: Plan, view: View, start: int, stop: int) -> View:
    """`view`, dense, as (axes before `start`, axes from there to `stop`, the other axes)."""
    parts = (view.shape[:start], view.shape[start:stop], view.shape[stop:])
    return plan.reshaped(plan.dense(view), tuple(map(prod, parts)))
