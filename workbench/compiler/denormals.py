"""Tells whether a trace relies on a denormal number, as `log(x + 1e-40)` does.

Other executables treat denormals as zero, since they can be a hundred times slower. Weights and
variances that have decayed to denormals lose nothing by that, so holding some is not enough.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from workbench.arrays import FLOAT32, Array
from workbench.primitives import elementwise as ew
from workbench.primitives.differentiation import Watch
from workbench.primitives.loops.rolled import with_bodies
from workbench.primitives.movement import Broadcast
from workbench.primitives.tensor import Primitive, Tensor, operands_of

_SMALLEST_NORMAL = float(np.finfo(np.float32).smallest_normal)
# The operand in which each of these tells a denormal from zero.
_SENSITIVE: dict[Primitive, int] = {ew.log: 0, ew.sqrt: 0, ew.divide: 1, ew.general_power: 0}


def relies_on_denormals(
    trace: Sequence[Tensor], stored: Callable[[Tensor], Array | None] = lambda _: None
) -> bool:
    """`stored` gives the present value of a tensor that lies in a flat buffer."""
    for tensor in with_bodies(trace):
        if tensor.value is not None and _is_one_denormal(tensor.value):
            return True
        for guard in _guards(tensor):
            values = stored(guard) if guard.value is None else guard.value
            if values is not None and _has_denormals(values):
                return True
    return False


def _is_one_denormal(values: Array) -> bool:
    """The same number throughout, which somebody chose and no training left behind."""
    if values.dtype != FLOAT32 or not values.size:
        return False
    first = values.item(0)
    return 0 < abs(first) < _SMALLEST_NORMAL and bool((values == first).all())


def _has_denormals(values: Array) -> bool:
    return values.dtype == FLOAT32 and bool(values[abs(values) < _SMALLEST_NORMAL].any())


def _guards(tensor: Tensor) -> Iterator[Tensor]:
    """What may keep the operand of a logarithm, a root or a quotient away from zero."""
    if tensor.origin is None or not isinstance(primitive := tensor.origin.primitive, ew.Ufunc):
        return
    if primitive not in _SENSITIVE:
        return
    yield (operand := _source(tensor.origin.inputs[_SENSITIVE[primitive]]))
    if operand.origin and isinstance(operand.origin.primitive, ew.Where):
        yield from map(_source, operand.origin.inputs[1:])
    elif operand.origin and operand.origin.primitive in (ew.add, ew.maximum):
        a, b = map(_source, operand.origin.inputs)
        # In `variance + epsilon`, the constant is the guard and the variance is not.
        yield from (x for x, other in [(a, b), (b, a)] if not other.is_constant)


def _source(tensor: Tensor) -> Tensor:
    """The tensor whose numbers this one only passes on."""
    while tensor.origin and (
        tensor.origin.primitive.selects or isinstance(tensor.origin.primitive, Broadcast | Watch)
    ):
        tensor = operands_of(tensor)[0]
    return tensor
