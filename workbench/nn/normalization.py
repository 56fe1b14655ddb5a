"""Batch, layer and root-mean-square normalisation."""

from dataclasses import dataclass

import numpy as np

from workbench.nn.arguments import Sizes, axis, number
from workbench.nn.builder import Builder, Layer, Signal
from workbench.nn.shapes import permuted
from workbench.operators.mode import TRAINS_IN_TRAINING_MODE

_OPSET_WITH_RMS_NORM = 23


@dataclass(frozen=True, kw_only=True)
class BatchNorm(Layer):
    """Normalises each channel, on the first axis of a sample.

    A train step uses the batch's statistics, and moves the running ones towards them by
    `momentum`. The running variance follows the biased variance, as ONNX defines; PyTorch's
    follows the unbiased one.
    """

    eps: float = 1e-5
    momentum: float = 0.1

    def _build(self, builder: Builder, x: Signal) -> Signal:
        if not x.shape:
            raise builder.refusal("takes samples that have channels. Put Flatten() before it.")
        starts = {
            "weight": np.ones,
            "bias": np.zeros,
            "running_mean": np.zeros,
            "running_var": np.ones,
        }
        return builder.signal(
            x.shape,
            "BatchNormalization",
            x.name,
            *(builder.weight(name, x.shape[:1], start) for name, start in starts.items()),
            epsilon=number(builder, "eps", self.eps),
            momentum=1 - number(builder, "momentum", self.momentum, 0, 1),
            doc_string=TRAINS_IN_TRAINING_MODE,
        )


@dataclass(frozen=True, kw_only=True)
class LayerNorm(Layer):
    """Normalises each sample over the axis or axes `dim`, whose sizes the weights have."""

    dim: Sizes = -1
    eps: float = 1e-5
    bias: bool = True

    def _build(self, builder: Builder, x: Signal) -> Signal:
        return _normalized(builder, x, "LayerNormalization", self.dim, self.eps, self.bias)


@dataclass(frozen=True, kw_only=True)
class RMSNorm(Layer):
    """x / sqrt(mean(x²) + eps) * weight, over `dim`. It raises the model's opset to 23."""

    dim: Sizes = -1
    eps: float = 2**-23  # float32's own epsilon, as in PyTorch

    def _build(self, builder: Builder, x: Signal) -> Signal:
        builder.opset = max(builder.opset, _OPSET_WITH_RMS_NORM)
        return _normalized(builder, x, "RMSNormalization", self.dim, self.eps, bias=False)


def _normalized(
    builder: Builder, x: Signal, operator: str, dim: Sizes, eps: float, bias: bool
) -> Signal:
    dims = dim if isinstance(dim, tuple | list) else [dim]
    axes = sorted({axis(builder, item, x) for item in dims})
    if not axes or len(axes) != len(dims):
        raise builder.refusal(f"has dim={dim!r}. Name at least one axis, and none twice.")
    # ONNX normalises only over the last axes.
    order = [*(other for other in range(len(x.shape) + 1) if other not in axes), *axes]
    moved = order != sorted(order)
    if moved:
        x = permuted(builder, x, order)
    sizes = x.shape[-len(axes) :]
    weights = [builder.weight("weight", sizes, np.ones)]
    if bias:
        weights.append(builder.weight("bias", sizes, np.zeros))
    epsilon = number(builder, "eps", eps)
    y = builder.signal(x.shape, operator, x.name, *weights, axis=-len(axes), epsilon=epsilon)
    return permuted(builder, y, np.argsort(order).tolist()) if moved else y
