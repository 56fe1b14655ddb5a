"""Fused activations, and the gradients of activations and of dropout."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from workbench.operators.activations import gelu, swish
from workbench.operators.mode import mode
from workbench.operators.operands import require_shape
from workbench.operators.ort.registration import ort_operator
from workbench.primitives import elementwise as ew
from workbench.primitives.movement import reshape
from workbench.primitives.reductions import Sum
from workbench.primitives.tensor import Tensor, normalize_axis

ort_operator("Gelu")(lambda x, *, approximate="none": gelu(x, approximate=approximate))
ort_operator("BiasGelu")(lambda x, bias: gelu(x + bias))
ort_operator("QuickGelu")(lambda x, *, alpha=1.702: swish(x, alpha=alpha))


@ort_operator("FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(x if bias is None else x + bias, approximate="tanh")


Rule = Callable[..., Tensor]


def _gradient(name: str) -> Callable[[Rule], Rule]:
    """Registers a rule whose first two inputs, dY and X or Y, have one shape."""

    def register(rule: Rule) -> Rule:
        @ort_operator(name)
        def compute(dy: Tensor, *inputs: Tensor, **attributes: Any) -> Tensor:
            require_shape("dY", dy, inputs[0].shape)
            return ew.cast(rule(*map(ew.widen, (dy, *inputs)), **attributes), dy.dtype)

        return rule

    return register


_gradient("ReluGrad")(lambda dy, x, **_: ew.where(x > 0, dy, 0))
_gradient("LeakyReluGrad")(lambda dy, y, *, alpha=0.01, **_: ew.where(y > 0, dy, alpha * dy))
_gradient("SigmoidGrad")(lambda dy, y, **_: dy * y * (1 - y))
_gradient("TanhGrad")(lambda dy, y, **_: dy * (1 - y * y))


@_gradient("QuickGeluGrad")
def quick_gelu_grad(dy: Tensor, x: Tensor, *, alpha: float = 1.702, **_: Any) -> Tensor:
    gate = ew.sigmoid(alpha * x)
    return dy * gate * (1 + alpha * x * (1 - gate))


@_gradient("FastGeluGrad")
def fast_gelu_grad(dy: Tensor, x: Tensor, **_: Any) -> Tensor:
    linear, cubic = math.sqrt(8 / math.pi), 0.044715 * x * x
    gate = ew.sigmoid(linear * x * (1 + cubic))
    return dy * gate * (1 + (1 - gate) * x * linear * (1 + 3 * cubic))


@_gradient("GeluGrad")
def gelu_grad(dy: Tensor, x: Tensor, *, approximate: str = "none", **_: Any) -> Tensor:
    if approximate == "tanh":
        return fast_gelu_grad(dy, x)
    density = ew.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
    return dy * (0.5 * (1 + ew.erf(math.sqrt(0.5) * x)) + x * density)


_gradient("BiasGeluGrad_dX")(lambda dy, x, bias, **_: gelu_grad(dy, x + bias))
_gradient("BiasFastGeluGrad_dX")(lambda dy, x, bias, **_: fast_gelu_grad(dy, x + bias))


def _softmax_grad(dy: Tensor, y: Tensor, total: Callable[[Tensor], Tensor]) -> Tensor:
    return y * (dy - total(dy * y))


def _log_softmax_grad(dy: Tensor, y: Tensor, total: Callable[[Tensor], Tensor]) -> Tensor:
    return dy - ew.exp(y) * total(dy)


def _along_axis(rule: Rule, dy: Tensor, y: Tensor, *, axis: int = -1, **_: Any) -> Tensor:
    return rule(dy, y, partial(Sum.of, axes=[axis], keepdims=True))


def _from_axis_on(rule: Rule, dy: Tensor, y: Tensor, *, axis: int = 1, **_: Any) -> Tensor:
    axes = range(normalize_axis(axis, y.ndim), y.ndim)
    return rule(dy, y, partial(Sum.of, axes=axes, keepdims=True))


_gradient("SoftmaxGrad")(partial(_from_axis_on, _softmax_grad))
_gradient("SoftmaxGrad_13")(partial(_along_axis, _softmax_grad))
_gradient("LogSoftmaxGrad")(partial(_from_axis_on, _log_softmax_grad))
_gradient("LogSoftmaxGrad_13")(partial(_along_axis, _log_softmax_grad))


@ort_operator("DropoutGrad")
def dropout_grad(
    dy: Tensor,
    mask: Tensor,
    ratio: Tensor | None = None,
    training_mode: Tensor | None = None,
    **_: Any,
) -> Tensor:
    require_shape("the mask", mask, dy.shape)
    # Without a random key, Dropout kept everything and did not rescale.
    was_off = not mode().drops and mask.is_constant and mask.numpy().all()
    if was_off or training_mode is None or not training_mode:
        return dy
    scale = 2 if ratio is None else ew.cast(1 / (1 - reshape(ratio, ())), dy.dtype)
    return ew.where(mask, dy * scale, 0)
