"""Activation functions."""

import math
from collections.abc import Callable
from functools import wraps
from math import prod
from typing import Any

import numpy as np

from workbench.arrays import INT64
from workbench.operators.registry import operator
from workbench.primitives import elementwise as ew
from workbench.primitives.movement import reshape
from workbench.primitives.reductions import ArgMax
from workbench.primitives.softmax import log_softmax, softmax
from workbench.primitives.tensor import Operand, ShapeError, Tensor, constant, normalize_axis


def _rounded_once(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Computes in float32 or better: in 16 bits, a formula's terms would cancel or overflow."""

    @wraps(formula)
    def compute(*inputs: Tensor, **attributes: Any) -> Tensor:
        return ew.cast(formula(*map(ew.widen_to_float, inputs), **attributes), inputs[0].dtype)

    return compute


operator("Relu", since=6)(lambda x: ew.relu(x))
operator("Tanh", since=6)(lambda x: ew.tanh(x))
operator("Sigmoid", since=6)(lambda x: ew.sigmoid(x))
operator("Softplus", since=1)(lambda x: ew.softplus(x))
operator("Softsign", since=1)(_rounded_once(lambda x: x / (1 + ew.absolute(x))))
operator("Mish", since=18)(_rounded_once(lambda x: x * ew.tanh(ew.softplus(x))))
operator("ThresholdedRelu", since=10)(lambda x, *, alpha=1.0: ew.where(x > alpha, x, 0))


@operator("Swish", since=24)
@_rounded_once
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * ew.sigmoid(alpha * x)


@operator("Shrink", since=9)
@_rounded_once
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return ew.where(x < -lambd, x + bias, ew.where(x > lambd, x - bias, 0))


@operator("PRelu", since=7)
def prelu(x: Tensor, slope: Operand) -> Tensor:
    return ew.where(x > 0, x, slope * x)


@operator("LeakyRelu", since=6)
@_rounded_once
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return prelu(x, alpha)


def _exponential_below_zero(x: Tensor, height: float, width: float = 1.0) -> Tensor:
    # Clipped, or the unused branch overflows at large x and its gradient becomes 0 * inf.
    return ew.where(x > 0, x, height * ew.expm1(ew.clip(x, None, 0) / width))


@operator("Elu", since=6)
@_rounded_once
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _exponential_below_zero(x, alpha)


@operator("Celu", since=12)
@_rounded_once
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _exponential_below_zero(x, alpha, alpha)


@operator("Selu", since=6)
@_rounded_once
def selu(
    x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return gamma * _exponential_below_zero(x, alpha)


@operator("HardSigmoid", since=6)
@_rounded_once
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return ew.clip(alpha * x + beta, 0, 1)


@operator("HardSwish", since=14)
@_rounded_once
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


@operator("Gelu", since=20)
@_rounded_once
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        # (1 + tanh u) / 2 is sigmoid 2u, which does not cancel for negative u.
        return x * ew.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    if approximate != "none":
        raise NotImplementedError(f"the approximation {approximate!r}")
    return 0.5 * x * (1 + ew.erf(math.sqrt(0.5) * x))


def _gated(gate: Tensor, x: Tensor) -> Tensor:
    if gate.shape != x.shape:
        raise ShapeError(f"the gate has shape {gate.shape}, but the values have {x.shape}")
    return gate * x


@operator("GeGLU", since=29)
@_rounded_once
def geglu(gate: Tensor, x: Tensor, *, approximate: str = "none") -> Tensor:
    return _gated(gelu(gate, approximate=approximate), x)


@operator("SwiGLU", since=28)
@_rounded_once
def swiglu(gate: Tensor, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _gated(swish(gate, alpha=alpha), x)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    axis = normalize_axis(axis, x.ndim)
    if not x.size:
        return x
    positions = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
    return ew.cast(ew.equal(constant(positions, INT64), ArgMax((axis,))(x)), x.dtype)


def on_rows(function: Callable[[Tensor, int], Tensor], x: Tensor, axis: int) -> Tensor:
    """Before opset 13, all axes from `axis` on count as one."""
    axis = normalize_axis(axis, x.ndim)
    return reshape(function(reshape(x, (*x.shape[:axis], prod(x.shape[axis:]))), axis), x.shape)


operator("Softmax", since=1)(lambda x, *, axis=1: on_rows(softmax, x, axis))
operator("Softmax", since=13)(lambda x, *, axis=-1: softmax(x, axis))
operator("LogSoftmax", since=1)(lambda x, *, axis=1: on_rows(log_softmax, x, axis))
operator("LogSoftmax", since=13)(lambda x, *, axis=-1: log_softmax(x, axis))
operator("Hardmax", since=1)(lambda x, *, axis=1: on_rows(_hardmax, x, axis))
operator("Hardmax", since=13)(lambda x, *, axis=-1: _hardmax(x, axis))
