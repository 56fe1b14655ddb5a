"""Activation functions."""

import math
from collections.abc import Callable
from math import prod

from workbench.operators.registry import operator
from workbench.primitives import elementwise as ew
from workbench.primitives.movement import reshape
from workbench.primitives.softmax import log_softmax, softmax
from workbench.primitives.tensor import Operand, Tensor, normalize_axis

operator("Relu", since=6)(lambda x: ew.relu(x))
operator("Tanh", since=6)(lambda x: ew.tanh(x))
operator("Sigmoid", since=6)(lambda x: ew.sigmoid(x))
operator("Softplus", since=1)(lambda x: ew.softplus(x))
operator("Softsign", since=1)(lambda x: x / (1 + ew.absolute(x)))
operator("Mish", since=18)(lambda x: x * ew.tanh(ew.softplus(x)))
operator("Swish", since=24)(lambda x, *, alpha=1.0: x * ew.sigmoid(alpha * x))


@operator("PRelu", since=7)
def prelu(x: Tensor, slope: Operand) -> Tensor:
    return ew.where(x > 0, x, slope * x)


@operator("LeakyRelu", since=6)
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return prelu(x, alpha)


def _exponential_below_zero(x: Tensor, height: float, width: float = 1.0) -> Tensor:
    # Clipped, or the unused branch overflows at large x and its gradient becomes 0 * inf.
    return ew.where(x > 0, x, height * ew.expm1(ew.clip(x, None, 0) / width))


@operator("Elu", since=6)
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _exponential_below_zero(x, alpha)


@operator("Celu", since=12)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _exponential_below_zero(x, alpha, alpha)


@operator("Selu", since=6)
def selu(
    x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return gamma * _exponential_below_zero(x, alpha)


@operator("HardSigmoid", since=6)
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return ew.clip(alpha * x + beta, 0, 1)


@operator("HardSwish", since=14)
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


@operator("Gelu", since=20)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return 0.5 * x * (1 + ew.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + ew.erf(math.sqrt(0.5) * x))


def _on_rows(function: Callable[[Tensor, int], Tensor], x: Tensor, axis: int) -> Tensor:
    """Before opset 13, all axes from `axis` on count as one."""
    axis = normalize_axis(axis, x.ndim)
    return reshape(function(reshape(x, (*x.shape[:axis], prod(x.shape[axis:]))), axis), x.shape)


operator("Softmax", since=1)(lambda x, *, axis=1: _on_rows(softmax, x, axis))
operator("Softmax", since=13)(lambda x, *, axis=-1: softmax(x, axis))
operator("LogSoftmax", since=1)(lambda x, *, axis=1: _on_rows(log_softmax, x, axis))
operator("LogSoftmax", since=13)(lambda x, *, axis=-1: log_softmax(x, axis))
