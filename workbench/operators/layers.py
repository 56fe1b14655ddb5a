"""Dense layers, normalisation and dropout."""

from workbench.arrays import BOOL, FLOAT32
from workbench.operators.registry import operator
from workbench.primitives import elementwise as ew
from workbench.primitives.movement import broadcast_to, full, reshape
from workbench.primitives.reductions import mean
from workbench.primitives.tensor import ShapeError, Tensor, normalize_axis

operator("MatMul", since=1)(lambda a, b: a @ b)


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else factor * x


@operator("Gemm", since=7)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if a.ndim != 2 or b.ndim != 2:
        raise ShapeError(f"both operands must be matrices, but have shapes {a.shape} and {b.shape}")
    product = _scaled((a.T if transA else a) @ (b.T if transB else b), alpha)
    if c is None or not beta or not c.size:
        return product
    return product + broadcast_to(_scaled(c, beta), product.shape)


def _at_least_float32(x: Tensor) -> Tensor:
    return ew.cast(x, FLOAT32) if x.dtype.itemsize < 4 else x


@operator("LayerNormalization", since=17)
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    axes = range(normalize_axis(axis, x.ndim), x.ndim)
    wide = _at_least_float32(x)
    average = mean(wide, axes, keepdims=True)
    centred = wide - average
    inverse_deviation = 1 / ew.sqrt(mean(centred * centred, axes, keepdims=True) + epsilon)
    scaled = ew.cast(centred * inverse_deviation, x.dtype) * scale
    return scaled if bias is None else scaled + bias, average, inverse_deviation


@operator("RMSNormalization", since=23)
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    axes = range(normalize_axis(axis, x.ndim), x.ndim)
    wide = _at_least_float32(x)
    normalized = wide / ew.sqrt(mean(wide * wide, axes, keepdims=True) + epsilon)
    return ew.cast(normalized, scale.dtype) * scale


@operator("BatchNormalization", since=9)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_variance: Tensor,
    *,
    output_count: int,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Tensor:
    if training_mode or output_count > 1:
        raise NotImplementedError("training mode; export the model in eval mode")
    scale, bias, average, variance = (
        reshape(ew.cast(channels, x.dtype), (-1,) + (1,) * (x.ndim - 2))
        for channels in (scale, bias, running_mean, running_variance)
    )
    return (x - average) * (scale / ew.sqrt(variance + epsilon)) + bias


@operator("Dropout", since=7)
def dropout_7(x: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    return x, full(x.shape, 1, x.dtype)


@operator("Dropout", since=10)
def dropout_10(x: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    return x, full(x.shape, True, BOOL)


@operator("Dropout", since=12)
def dropout(
    x: Tensor, ratio: Tensor | None = None, training_mode: Tensor | None = None, *, seed: int = 0
) -> tuple[Tensor, Tensor]:
    if training_mode and (ratio is None or ratio):
        raise NotImplementedError("training mode; export the model in eval mode")
    return dropout_10(x)
