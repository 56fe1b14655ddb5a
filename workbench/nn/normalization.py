"""Batch, layer and root-mean-square normalisation."""

from dataclasses import dataclass

import numpy as np

from workbench.nn.layer import Layer, Network, Signal, Sizes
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

    def build(self, net: Network, x: Signal) -> Signal:
        if not x.shape:
            raise net.refusal("takes samples that have channels. Put Flatten() before it.")
        starts = {
            "weight": np.ones,
            "bias": np.zeros,
            "running_mean": np.zeros,
            "running_var": np.ones,
        }
        return net.signal(
            x.shape,
            "BatchNormalization",
            x,
            *(net.weight(name, x.shape[:1], start) for name, start in starts.items()),
            epsilon=net.number("eps", self.eps),
            momentum=1 - net.number("momentum", self.momentum, 0, 1),
            doc_string=TRAINS_IN_TRAINING_MODE,
        )


@dataclass(frozen=True, kw_only=True)
class LayerNorm(Layer):
    """Normalises each sample over `dim`. That is an axis or axes, whose sizes the weights have."""

    dim: Sizes = -1
    eps: float = 1e-5
    bias: bool = True

    def build(self, net: Network, x: Signal) -> Signal:
        return _normalized(net, x, "LayerNormalization", self.dim, self.eps, self.bias)


@dataclass(frozen=True, kw_only=True)
class RMSNorm(Layer):
    """Normalises by the root mean square over `dim`.

    That is x / sqrt(mean(x²) + eps) * weight. It raises the model's opset to 23.
    """

    dim: Sizes = -1
    eps: float = 2**-23  # float32's own epsilon, as in PyTorch

    def build(self, net: Network, x: Signal) -> Signal:
        net.graph.opset_imports[""] = _OPSET_WITH_RMS_NORM
        return _normalized(net, x, "RMSNormalization", self.dim, self.eps, bias=False)


def _normalized(
    net: Network, x: Signal, operator: str, dim: Sizes, eps: float, bias: bool
) -> Signal:
    dims = dim if isinstance(dim, tuple | list) else [dim]
    axes = sorted({net.axis(item, x) for item in dims})
    if not axes or len(axes) != len(dims):
        raise net.refusal(f"has dim={dim!r}. Name at least one axis, and none twice.")
    # ONNX normalises only over the last axes.
    order = [*(other for other in range(len(x.shape) + 1) if other not in axes), *axes]
    moved = order != sorted(order)
    if moved:
        x = permuted(net, x, order)
    sizes = x.shape[-len(axes) :]
    weights = [net.weight("weight", sizes, np.ones)]
    if bias:
        weights.append(net.weight("bias", sizes, np.zeros))
    epsilon = net.number("eps", eps)
    y = net.signal(x.shape, operator, x, *weights, axis=-len(axes), epsilon=epsilon)
    return permuted(net, y, np.argsort(order).tolist()) if moved else y
