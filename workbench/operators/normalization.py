"""Normalisation layers. Statistics of 16-bit floats are taken in float32."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod

from workbench.operators.mode import mode
from workbench.operators.operands import present
from workbench.operators.registry import operator
from workbench.primitives import elementwise as ew
from workbench.primitives.movement import Embed, Slice, ranges_along, reshape
from workbench.primitives.normalization import moments
from workbench.primitives.reductions import Sum, SumSquares
from workbench.primitives.tensor import Tensor, constant, normalize_axis


def per_channel(values: Tensor, x: Tensor) -> Tensor:
    """One value per channel, shaped and typed to combine with x (batch, channels, ...)."""
    channels = x.shape[1] if x.ndim > 1 else 1
    return reshape(ew.cast(values, x.dtype), (channels, *[1] * (x.ndim - 2)))


@operator("LayerNormalization", since=1)  # ONNX Runtime wrote it before opset 17, too
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    wide = ew.widen(x)
    average, variance = moments(wide, range(normalize_axis(axis, x.ndim), x.ndim))
    inverse_deviation = 1 / ew.sqrt(variance + epsilon)
    scaled = ew.cast((wide - average) * inverse_deviation, x.dtype) * scale
    bias = present(bias)
    return scaled if bias is None else scaled + bias, average, inverse_deviation


@operator("RMSNormalization", since=23)
@operator("SimplifiedLayerNormalization", since=1)  # ONNX Runtime's, which has the second output
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    axis, wide = normalize_axis(axis, x.ndim), ew.widen(x)
    squares = SumSquares.of(wide, range(axis, x.ndim), keepdims=True)
    inverse_root = 1 / ew.sqrt(squares / prod(x.shape[axis:]) + epsilon)
    return ew.cast(wide * inverse_root, scale.dtype) * scale, inverse_root


def _standardized(
    x: Tensor, average: Tensor, variance: Tensor, scale: Tensor, bias: Tensor, epsilon: float
) -> Tensor:
    return (x - average) * (scale / ew.sqrt(variance + epsilon)) + bias


def _batch_normalization(
    x: Tensor, tensors: Sequence[Tensor], training: bool, epsilon: float, momentum: float
) -> tuple[Tensor, ...]:
    """The result, the running mean and variance, and the mean and variance that were used."""
    wide, walk = ew.widen(x), mode()
    running = [walk.statistics.get(tensor, tensor) for tensor in tensors[2:]]
    scale, bias, *used = (per_channel(values, wide) for values in (*tensors[:2], *running))
    training = walk.batch_norm == "batch" or (training and walk.batch_norm == "as_exported")
    # One number for each channel has no spread to learn from, nor to divide by.
    if training and not (walk.trains and x.size == scale.size):
        used = list(moments(wide, [axis for axis in range(x.ndim) if axis != 1]))
        running = [
            momentum * old + (1 - momentum) * ew.cast(reshape(new, old.shape), old.dtype)
            for old, new in zip(running, used, strict=True)
        ]
        walk.statistics.update(zip(tensors[2:], running, strict=True))
    y = ew.cast(_standardized(wide, used[0], used[1], scale, bias, epsilon), x.dtype)
    return y, *running, *(reshape(statistic, running[0].shape) for statistic in used)


@operator("BatchNormalization", since=1)
def batch_normalization_1(
    x: Tensor,
    *tensors: Tensor,
    output_count: int,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    is_test: int = 0,
    consumed_inputs: object = None,
) -> tuple[Tensor, ...]:
    """Before opset 14, having more outputs than one is what asks for training mode."""
    # Without `spatial`, every position is a channel of its own.
    by_channel = x if spatial else reshape(x, (x.shape[0], prod(x.shape[1:])))
    training = output_count > 1 and not is_test
    y, *statistics = _batch_normalization(by_channel, tensors, training, epsilon, momentum)
    return reshape(y, x.shape), *statistics


@operator("BatchNormalization", since=14)
def batch_normalization(
    x: Tensor,
    *tensors: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    doc_string: str | None = None,
) -> tuple[Tensor, ...]:
    training = bool(training_mode) or mode().wakes(doc_string)
    return _batch_normalization(x, tensors, training, epsilon, momentum)[:3]


@operator("GroupNormalization", since=18)
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    """Scale and bias are per group in opset 18, and per channel from opset 21."""
    spatial = x.shape[2:]
    groups = reshape(ew.widen(x), (x.shape[0], num_groups, x.shape[1] // num_groups, *spatial))
    scale, bias = (
        reshape(ew.cast(values, groups.dtype), (num_groups, -1, *[1] * len(spatial)))
        for values in (scale, bias)
    )
    y = _standardized(groups, *moments(groups, range(2, groups.ndim)), scale, bias, epsilon)
    return ew.cast(reshape(y, x.shape), x.dtype)


@operator("InstanceNormalization", since=1)
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5, consumed_inputs: object = None
) -> Tensor:
    return group_normalization(x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)


@operator("MeanVarianceNormalization", since=9)
def mean_variance_normalization(
    x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    average, variance = moments(ew.widen(x), axes or range(x.ndim))
    return ew.cast((ew.widen(x) - average) / (ew.sqrt(variance) + epsilon), x.dtype)


def p_norm(add_up: Callable[[Tensor], Tensor], x: Tensor, p: float) -> Tensor:
    wide = ew.widen(x)
    total = add_up(ew.power(ew.absolute(wide), constant(p, wide.dtype)))
    is_zero = ew.equal(total, 0)  # where the root's slope is infinite
    root = ew.power(ew.where(is_zero, 1, total), constant(1 / p, wide.dtype))
    return ew.cast(ew.where(is_zero, 0, root), x.dtype)


@operator("LpNormalization", since=1)
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    wide = ew.widen(x)
    norm = p_norm(partial(Sum.of, axes=[axis], keepdims=True), wide, p)
    return ew.cast(wide / ew.where(ew.equal(norm, 0), 1, norm), x.dtype)


@operator("LRN", since=1)
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    wide, channels = ew.widen(x), x.shape[1]
    span = min(size, 2 * channels + 1)  # a wider window only takes in more zeros
    shape = (x.shape[0], channels + span - 1, *x.shape[2:])

    def from_channel(first: int) -> tuple[range, ...]:
        return ranges_along(shape, 1, range(first, first + channels))

    squares = Embed(from_channel((span - 1) // 2), shape)(wide * wide)
    total = reduce(ew.add, (Slice(from_channel(first))(squares) for first in range(span)))
    return ew.cast(wide * ew.exp(-beta * ew.log(bias + alpha / size * total)), x.dtype)
