"""Normalisation layers that hand their statistics on, and the gradients that take them."""

from collections.abc import Sequence
from math import prod
from typing import Any

from workbench.operators.normalization import per_channel
from workbench.operators.operands import require_choice, require_shape
from workbench.operators.ort.backward import sum_per_channel, sum_to
from workbench.operators.ort.in_place import latest, overwrite
from workbench.operators.ort.registration import ort_operator
from workbench.primitives.elementwise import cast, sqrt, widen
from workbench.primitives.movement import reshape
from workbench.primitives.normalization import moments
from workbench.primitives.reductions import mean
from workbench.primitives.tensor import Tensor, normalize_axis


@ort_operator("BatchNormInternal")
def batch_norm_internal(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 1,
    **_: Any,
) -> tuple[Tensor, ...]:
    """Uses the batch's statistics in every mode, because the graph's gradient assumes them."""
    require_choice("training_mode", training_mode, [1])
    wide = widen(x)
    average, variance = moments(wide, [axis for axis in range(x.ndim) if axis != 1])
    inverse_deviation = 1 / sqrt(variance + epsilon)
    y = (wide - average) * (inverse_deviation * per_channel(scale, wide)) + per_channel(bias, wide)

    def moved(old: Tensor, new: Tensor) -> Tensor:
        new = cast(reshape(new, old.shape), old.dtype)
        return overwrite(old, momentum * latest(old) + (1 - momentum) * new)

    running = latest(running_mean), latest(running_variance)
    if x.size > scale.size:  # one number for each channel has no spread to learn from
        running = moved(running_mean, average), moved(running_variance, variance)
    saved = (reshape(statistic, scale.shape) for statistic in (average, inverse_deviation))
    return cast(y, x.dtype), *running, *saved


@ort_operator("BatchNormalizationGrad")
def batch_normalization_grad(
    dy: Tensor, x: Tensor, scale: Tensor, average: Tensor, inverse_deviation: Tensor, **_: Any
) -> tuple[Tensor, Tensor, Tensor]:
    require_shape("dY", dy, x.shape)
    dy, count = widen(dy), prod(x.shape[:1] + x.shape[2:])
    inverse_deviation = per_channel(inverse_deviation, dy)
    standardized = (widen(x) - per_channel(average, dy)) * inverse_deviation
    d_scale, d_bias = sum_per_channel(dy * standardized), sum_per_channel(dy)
    centred = dy - per_channel(d_bias / count, dy) - standardized * per_channel(d_scale / count, dy)
    dx = centred * (per_channel(scale, dy) * inverse_deviation)
    return cast(dx, x.dtype), cast(d_scale, scale.dtype), cast(d_bias, scale.dtype)


def _axes_from(axis: int, x: Tensor) -> range:
    return range(normalize_axis(axis, x.ndim), x.ndim)


def _per_row(statistic: Tensor, x: Tensor, axes: Sequence[int]) -> Tensor:
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return reshape(cast(statistic, x.dtype), shape)


@ort_operator("LayerNormalizationGrad")
def layer_normalization_grad(
    dy: Tensor,
    x: Tensor,
    scale: Tensor,
    average: Tensor,
    inverse_deviation: Tensor,
    *,
    axis: int = -1,
    **_: Any,
) -> tuple[Tensor, ...]:
    require_shape("dY", dy, x.shape)
    dy, axes = widen(dy), _axes_from(axis, x)
    inverse_deviation = _per_row(inverse_deviation, dy, axes)
    standardized = (widen(x) - _per_row(average, dy, axes)) * inverse_deviation
    grad = dy * widen(scale)
    along = standardized * mean(grad * standardized, axes, keepdims=True)
    dx = inverse_deviation * (grad - mean(grad, axes, keepdims=True) - along)
    shares = (cast(sum_to(share, scale.shape), scale.dtype) for share in (dy * standardized, dy))
    return cast(dx, x.dtype), *shares


@ort_operator("SimplifiedLayerNormalizationGrad")
def simplified_layer_normalization_grad(
    dy: Tensor, x: Tensor, scale: Tensor, inverse_root: Tensor, *, axis: int = -1, **_: Any
) -> tuple[Tensor, Tensor]:
    require_shape("dY", dy, x.shape)
    dy, axes = widen(dy), _axes_from(axis, x)
    inverse_root = _per_row(inverse_root, dy, axes)
    normalized, grad = widen(x) * inverse_root, dy * widen(scale)
    dx = inverse_root * (grad - normalized * mean(grad * normalized, axes, keepdims=True))
    return cast(dx, x.dtype), cast(sum_to(dy * normalized, scale.shape), scale.dtype)
