"""What several gradient operators do alike."""

from collections.abc import Callable, Iterable

from workbench.arrays import Shape
from workbench.operators.operands import require_shape
from workbench.primitives.differentiation import gradients
from workbench.primitives.movement import reshape
from workbench.primitives.reductions import Sum
from workbench.primitives.tensor import Tensor


def through_linear(forward: Callable[[Tensor], Tensor], shape: Iterable[int], dy: Tensor) -> Tensor:
    """The gradient of a linear function, which needs only the shape of its operand."""
    x = Tensor(tuple(shape), dy.dtype)
    y = forward(x)
    require_shape("dY", dy, y.shape)
    return gradients({y: dy}, [x])[0]


def sum_to(grad: Tensor, shape: Shape) -> Tensor:
    """Sums over the axes along which an operand of `shape` was broadcast."""
    padded = (1,) * (grad.ndim - len(shape)) + shape
    axes = [axis for axis, size in enumerate(padded) if size == 1 and grad.shape[axis] != 1]
    return reshape(Sum.of(grad, axes, keepdims=True) if axes else grad, shape)


def sum_per_channel(x: Tensor) -> Tensor:
    return Sum.of(x, [axis for axis in range(x.ndim) if axis != 1])
