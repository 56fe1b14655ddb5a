"""The range that a traced tensor keeps to, whatever the feeds and parameters are."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from workbench.arrays import BOOL, Array, is_float, is_integer
from workbench.primitives import elementwise as ew
from workbench.primitives import movement
from workbench.primitives.conversion import Convert
from workbench.primitives.differentiation import Watch
from workbench.primitives.indexing import Gather
from workbench.primitives.pooling import MaxPool, SumPool
from workbench.primitives.reductions import Max, Min, Sum
from workbench.primitives.tensor import Primitive, Tensor, ancestry, evaluate_in_numpy, operands_of

_COPIES = (
    *(Watch, ew.Cast, Convert, Gather, Max, Min, MaxPool),
    *(movement.Reshape, movement.Transpose, movement.Broadcast, movement.Slice),
)
"""Each element of their result is one of the first operand's."""
_MIXTURES = (Sum, SumPool, movement.Concatenate, movement.Embed)
_RISING = {"add", "copy", "early", "exp", "maximum", "minimum", "relu", "round", "sqrt", "tanh"}
_ARITHMETIC = {"subtract", "multiply", "divide", "negative"}
_MAX_COMPARED = 64


class Bounds(NamedTuple):
    """Single numbers, or arrays that broadcast to the tensor's shape."""

    low: Array
    high: Array

    @classmethod
    def of(cls, low: float, high: float) -> "Bounds":
        return cls(np.array(low, float), np.array(high, float))


ANY, UNIT = Bounds.of(-np.inf, np.inf), Bounds.of(0, 1)


def bounds_of(result: Tensor, is_unit: Callable[[Tensor], bool]) -> dict[Tensor, Bounds]:
    """Of `result` and what bounds it, oldest first. A tensor that `is_unit` lies in 0 to 1."""
    known: dict[Tensor, Bounds] = {}
    with np.errstate(all="ignore"):
        for x in ancestry([result], stop=lambda x: not _is_followed(x) or is_unit(x)):
            if x.is_constant and not x.dtype.hasobject:
                known[x] = Bounds(x.numpy(), x.numpy())
            elif x.dtype == BOOL or is_unit(x):
                known[x] = UNIT
            else:
                known[x] = (
                    _bounds(x, [known[y] for y in operands_of(x)]) if _is_followed(x) else ANY
                )
    return known


def same(a: Tensor, b: Tensor, depth: int = _MAX_COMPARED) -> bool:
    """Whether both are one computation, though the file may spell it out twice."""
    if a is b or (a.shape, a.dtype) != (b.shape, b.dtype):
        return a is b
    if a.is_constant and b.is_constant:
        return np.array_equal(a.numpy(), b.numpy())
    if not (a.origin and b.origin and depth) or a.origin.primitive != b.origin.primitive:
        return False
    pairs = list(zip(a.origin.inputs, b.origin.inputs, strict=True))
    return not isinstance(a.origin.primitive, Watch) and all(
        same(x, y, depth // len(pairs) - 1 if depth > len(pairs) else 0) for x, y in pairs
    )


def _is_followed(x: Tensor) -> bool:
    if x.origin is None or x.dtype == BOOL or x.dtype.hasobject or not x.size:
        return False
    primitive, inputs = x.origin
    if isinstance(primitive, Watch):  # a feed or a parameter may have any value at the next call
        return not inputs[0].is_constant
    if isinstance(primitive, ew.Ufunc):
        return primitive.name in _RISING | _ARITHMETIC
    return isinstance(primitive, (*_COPIES, *_MIXTURES, ew.Where))


def _bounds(x: Tensor, operands: Sequence[Bounds]) -> Bounds:
    assert x.origin
    primitive, inputs = x.origin
    if isinstance(primitive, ew.Where):
        return _of_choice(inputs, *operands[1:])
    if isinstance(primitive, ew.Ufunc):
        if primitive is ew.multiply:
            operands = [UNIT if _is_mask(y) else b for y, b in zip(inputs, operands, strict=True)]
        return _of_function(primitive, operands)
    first = operands[0]
    if all(b is ANY for b in operands) or isinstance(primitive, ew.Cast | Convert | Watch):
        return first
    if isinstance(primitive, _COPIES) and first.low.size == first.high.size == 1:
        return Bounds.of(first.low.item(), first.high.item())
    if isinstance(primitive, Gather):
        if not inputs[1].is_constant:
            return Bounds.of(first.low.min(), first.high.max())
        operands = [first, Bounds(inputs[1].numpy(), inputs[1].numpy())]
    return Bounds(*(_applied(primitive, inputs, ends) for ends in zip(*operands, strict=True)))


def _applied(primitive: Primitive, inputs: Sequence[Tensor], ends: Sequence[Array]) -> Array:
    if not isinstance(primitive, Gather):
        ends = [end.astype(float) for end in ends]
    whole = [np.broadcast_to(end, x.shape) for end, x in zip(ends, inputs, strict=True)]
    return evaluate_in_numpy(primitive, whole)


def _is_mask(x: Tensor) -> bool:
    """Fed integers that become a factor, as an attention mask does."""
    while x.origin and isinstance(x.origin.primitive, Watch | ew.Cast | movement.Reshape):
        x = x.origin.inputs[0]
        if is_integer(x.dtype):
            return not x.origin or isinstance(x.origin.primitive, Watch | movement.Reshape)
    return False


def _of_function(function: ew.Ufunc, operands: Sequence[Bounds]) -> Bounds:
    if function.name in {"add", *_ARITHMETIC} and any(b is ANY for b in operands):
        return ANY
    floats = [[end.astype(float) for end in b] for b in operands]
    if function is ew.divide and not (np.multiply(*floats[1]) > 0).all():
        return ANY
    # Each is monotonic in each operand, so the extremes lie at the corners.
    corners = np.broadcast_arrays(*(function.function(*ends) for ends in product(*floats)))
    low, high = np.min(corners, 0), np.max(corners, 0)
    return Bounds(np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high))


def _of_choice(inputs: Sequence[Tensor], if_true: Bounds, if_false: Bounds) -> Bounds:
    """A clip is a choice between the two sides of a comparison."""
    condition, a, b = inputs
    if condition.origin and condition.origin.primitive in (ew.less, ew.less_equal):
        smaller, larger = condition.origin.inputs
        for function, sides in [(ew.minimum, (smaller, larger)), (ew.maximum, (larger, smaller))]:
            if is_float(a.dtype) and same(a, sides[0]) and same(b, sides[1]):
                return _of_function(function, [if_true, if_false])
    if if_true is ANY or if_false is ANY:
        return ANY
    return Bounds(np.minimum(if_true.low, if_false.low), np.maximum(if_true.high, if_false.high))
