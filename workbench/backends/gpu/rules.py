"""The table of lowering rules: which primitives have shaders."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from workbench.backends.gpu.codegen.elements import kind_of
from workbench.backends.gpu.codegen.operations import template_of
from workbench.compiler.plan import Plan
from workbench.primitives.elementwise import Elementwise
from workbench.primitives.tensor import Primitive, Tensor
from workbench.primitives.windows import Window, is_mostly_unread_padding
from workbench.sizes.arithmetic import guarded

Lower = TypeVar("Lower", bound=Callable[..., None])


class _Rule(NamedTuple):
    lower: Callable[..., None]
    kinds: str | None


_RULES: dict[type[Primitive], _Rule] = {}


def lowers(*primitives: type[Primitive], kinds: str | None = "f") -> Callable[[Lower], Lower]:
    """Registers `rule(plan, primitive, result, *input_views)`. It never sees an empty tensor.

    `kinds` are those that the first operand may have, as `kind_of` spells them. None allows all.
    """

    def register(rule: Lower) -> Lower:
        _RULES.update(dict.fromkeys(primitives, _Rule(rule, kinds)))
        return rule

    return register


def has_shader(tensor: Tensor) -> bool:
    assert tensor.origin
    primitive, inputs = tensor.origin
    if isinstance(primitive, Elementwise):
        return bool(template_of(primitive.name, [x.dtype for x in inputs], tensor.dtype))
    rule = _RULES.get(type(primitive))
    if rule is None or not all(x.size for x in inputs):
        return False
    fits = rule.kinds is None or kind_of(inputs[0].dtype) in rule.kinds
    return fits and not guarded(_is_wasteful, getattr(primitive, "window", ()))


def _is_wasteful(window: Window) -> bool:
    """Shaders visit the padding, and every phase of a stride, whereas NumPy passes over them."""
    leaps = any(max(x.stride, x.dilation * (x.stride > 1)) > 4 * x.size + 16 for x in window)
    return leaps or is_mostly_unread_padding(window)


def apply_rule(plan: Plan, tensor: Tensor) -> None:
    assert tensor.origin
    primitive, inputs = tensor.origin
    _RULES[type(primitive)].lower(plan, primitive, tensor, *map(plan.view, inputs))
