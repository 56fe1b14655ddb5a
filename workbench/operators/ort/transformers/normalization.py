"""Layer normalisation of a residual connection."""

from workbench.operators.normalization import layer_normalization, rms_normalization
from workbench.operators.operands import present, require_shape
from workbench.operators.ort.registration import ort_operator
from workbench.primitives import elementwise as ew
from workbench.primitives.movement import full
from workbench.primitives.tensor import Tensor

EPSILON = 1e-12


def _residual(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    """The bias comes first, so that it joins the product that gave `x`."""
    require_shape("the bias", bias := present(bias), x.shape[-1:])
    total = (ew.widen(x) if bias is None else ew.widen(x) + ew.widen(bias)) + ew.widen(skip)
    require_shape("the sum of input and skip", total, x.shape)
    return total


def normalized(
    total: Tensor, gamma: Tensor, beta: Tensor | None, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    require_shape("gamma", gamma, total.shape[-1:])
    require_shape("beta", beta := present(beta), gamma.shape)
    beta = None if beta is None else ew.widen(beta)
    return layer_normalization(total, ew.widen(gamma), beta, epsilon=epsilon)


@ort_operator("SkipLayerNormalization")
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = EPSILON,
) -> tuple[Tensor, ...]:
    total = _residual(x, skip, bias)
    y, *statistics = normalized(total, gamma, beta, epsilon)
    return ew.cast(y, x.dtype), *statistics, ew.cast(total, x.dtype)


@ort_operator("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = EPSILON
) -> tuple[Tensor, ...]:
    require_shape("gamma", gamma, x.shape[-1:])
    total = _residual(x, skip, bias)
    y, inverse_root = rms_normalization(total, ew.widen(gamma), epsilon=epsilon)
    no_mean = full(inverse_root.shape, 0, inverse_root.dtype)
    return ew.cast(y, x.dtype), no_mean, inverse_root, ew.cast(total, x.dtype)
