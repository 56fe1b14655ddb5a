"""Elementwise operators as they were before opset 7, and still are in model zoos."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from workbench.operators import activations, arithmetic
from workbench.operators.registry import OPERATORS, operator
from workbench.primitives.movement import broadcast_to, reshape
from workbench.primitives.tensor import ShapeError, Tensor, normalize_axis

_WITH_AXIS = ("Add", "Sub", "Mul", "Div", "Pow", "Equal", "Less", "Greater", "And", "Or", "Xor")
_WITH_CONSUMED_INPUTS = (
    *("Abs", "Ceil", "Exp", "Floor", "Log", "Neg", "Reciprocal", "Sqrt"),
    *("Max", "Mean", "Min", "Sum"),
    *("Elu", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Tanh"),
)


def _starting_at(axis: int, b: Tensor, a: Tensor) -> Tensor:
    """`b`, such that its first axis meets this axis of `a` when they broadcast."""
    trailing = a.ndim - normalize_axis(axis, a.ndim) - b.ndim
    if trailing < 0:
        raise ShapeError(f"{b.shape} does not fit into {a.shape} from axis {axis}")
    return reshape(b, b.shape + (1,) * trailing)


def _with_axis(
    function: Callable[..., Tensor],
    a: Tensor,
    b: Tensor,
    *,
    axis: int | None = None,
    broadcast: int = 0,
    consumed_inputs: Sequence[int] = (),
) -> Tensor:
    if broadcast and axis is not None and b.size != 1:
        b = _starting_at(axis, b, a)
    return function(a, b)


def _with_consumed_inputs(
    function: Callable[..., Tensor],
    *inputs: Tensor,
    consumed_inputs: Sequence[int] = (),
    **attributes: Any,
) -> Tensor:
    """That attribute was only a hint for reusing memory."""
    return function(*inputs, **attributes)


for _name in _WITH_AXIS:
    operator(_name, since=1)(partial(_with_axis, OPERATORS["", _name][7].function))
for _name in _WITH_CONSUMED_INPUTS:
    operator(_name, since=1)(partial(_with_consumed_inputs, OPERATORS["", _name][6].function))

operator("Clip", since=1)(partial(_with_consumed_inputs, arithmetic.clip_6, min=None, max=None))
operator("Selu", since=1)(
    partial(_with_consumed_inputs, activations.selu, alpha=1.6732, gamma=1.0507)
)


@operator("PRelu", since=1)
def prelu_1(x: Tensor, slope: Tensor, *, consumed_inputs: Sequence[int] = ()) -> Tensor:
    """A vector of slopes has one for each channel."""
    if slope.ndim == 1 and slope.shape == x.shape[1:2]:
        slope = _starting_at(1, slope, x)
    return activations.prelu(x, broadcast_to(slope, x.shape))
