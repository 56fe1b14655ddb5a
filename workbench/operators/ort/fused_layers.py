"""Convolutions and dense layers with their activation."""

from collections.abc import Callable, Sequence
from typing import Any

from workbench.operators import activations
from workbench.operators.convolution import conv
from workbench.operators.layers import gemm
from workbench.operators.operands import require_choice, require_shape
from workbench.operators.ort.activations import fast_gelu
from workbench.operators.ort.registration import ort_operator
from workbench.primitives import elementwise as ew
from workbench.primitives.tensor import Tensor

# Each function, and its parameters in the order of `activation_params`.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Clip": (ew.clip, ("low", "high")),
    "Elu": (activations.elu, ("alpha",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "HardSwish": (activations.hard_swish, ()),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "ParametricSoftplus": (lambda x, alpha, beta: alpha * ew.softplus(beta * x), ("alpha", "beta")),
    "Relu": (ew.relu, ()),
    "ScaledTanh": (lambda x, alpha, beta: alpha * ew.tanh(beta * x), ("alpha", "beta")),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "Sigmoid": (ew.sigmoid, ()),
    "Softplus": (ew.softplus, ()),
    "Softsign": (lambda x: x / (1 + ew.absolute(x)), ()),
    "Tanh": (ew.tanh, ()),
    "ThresholdedRelu": (lambda x, alpha=1.0: ew.where(x > alpha, x, 0), ("alpha",)),
}


@ort_operator("FusedConv")
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Tensor:
    require_choice("activation", activation, _ACTIVATIONS)
    function, names = _ACTIVATIONS[activation]
    if len(activation_params) != len(names):
        raise ValueError(f"{activation} takes {len(names)} activation_params")
    y = conv(x, w, bias, **attributes)
    require_shape("Z", residual, y.shape)
    y = y if residual is None else y + residual
    return function(y, **dict(zip(names, activation_params, strict=True)))


@ort_operator("FusedGemm")
def fused_gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, *, activation: str = "", **attributes: Any
) -> Tensor:
    require_choice("activation", activation, _ACTIVATIONS)
    function, names = _ACTIVATIONS[activation]
    own = {n: attributes.pop(key) for n in names if (key := f"activation_{n}") in attributes}
    return function(gemm(a, b, c, **attributes), **own)


ort_operator("GemmFastGelu")(lambda x, w, bias=None: fast_gelu(x @ w, bias))
