"""Pooling and upsampling. Samples have their channels first."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np

from workbench.arrays import FLOAT32, Shape
from workbench.nn.convolution import Padding, slide
from workbench.nn.layer import MAPS, Layer, Network, Signal, Sizes


@dataclass(frozen=True)
class _Pool(Layer):
    _operator: ClassVar[str]
    _rank: ClassVar[int]

    kernel_size: Sizes
    _: KW_ONLY
    stride: Sizes | None = None
    padding: Padding = 0

    def build(self, net: Network, x: Signal) -> Signal:
        channels = net.sample_shape(x, MAPS[self._rank])[0]
        stride = self.kernel_size if self.stride is None else self.stride
        window = slide(net, x.shape[1:], self.kernel_size, stride, self.padding)
        if any(pad >= taps for pad, taps in zip(window.pads, window.kernel * 2, strict=True)):
            raise net.refusal(
                "would have windows that hold only padding. Make padding less than kernel_size."
            )
        return net.signal(
            [channels, *window.output],
            self._operator,
            x,
            kernel_shape=window.kernel,
            strides=window.strides,
            pads=window.pads,
            count_include_pad=1 if self._operator == "AveragePool" else None,
        )


class MaxPool1d(_Pool):
    """The maximum of each window along (channels, length). `stride` defaults to its size."""

    kind, _operator, _rank = "maxpool", "MaxPool", 1


class MaxPool2d(_Pool):
    """The maximum of each window of (channels, height, width). `stride` defaults to its size."""

    kind, _operator, _rank = "maxpool", "MaxPool", 2


class AvgPool1d(_Pool):
    """As `MaxPool1d`, but the mean. Padding counts as zeros, as in PyTorch."""

    kind, _operator, _rank = "avgpool", "AveragePool", 1


class AvgPool2d(_Pool):
    """As `MaxPool2d`, but the mean. Padding counts as zeros, as in PyTorch."""

    kind, _operator, _rank = "avgpool", "AveragePool", 2


def _map_sizes(net: Network, x: Signal) -> Shape:
    if len(x.shape) - 1 not in MAPS:
        raise net.refusal(
            "takes samples of shape (channels, length) or (channels, height, width), but they "
            f"have shape {x.shape}. Put a Reshape before it."
        )
    return x.shape[1:]


@dataclass(frozen=True)
class _GlobalPool(Layer):
    _operator: ClassVar[str]

    def build(self, net: Network, x: Signal) -> Signal:
        _map_sizes(net, x)
        return net.signal(x.shape[:1], "Flatten", net.node(self._operator, x))


class GlobalAvgPool(_GlobalPool):
    """The mean of each channel. (channels, ...) becomes (channels,)."""

    _operator = "GlobalAveragePool"


class GlobalMaxPool(_GlobalPool):
    """The maximum of each channel. (channels, ...) becomes (channels,)."""

    _operator = "GlobalMaxPool"


@dataclass(frozen=True)
class Upsample(Layer):
    """Enlarges by whole factors. `mode` is "nearest", or else "linear" in one dimension and
    "bilinear" in two, as with PyTorch's align_corners=False.
    """

    scale_factor: Sizes
    _: KW_ONLY
    mode: str = "nearest"

    def build(self, net: Network, x: Signal) -> Signal:
        rank = len(_map_sizes(net, x))
        factors = (1, *net.per_axis("scale_factor", self.scale_factor, rank))
        modes = ("nearest", "linear" if rank == 1 else "bilinear")
        nearest = net.choice("mode", self.mode, modes) == "nearest"
        return net.signal(
            (size * factor for size, factor in zip(x.shape, factors, strict=True)),
            "Resize",
            x,
            None,
            net.constant("scales", np.array([1, *factors], FLOAT32)),
            mode="nearest" if nearest else "linear",
            coordinate_transformation_mode="asymmetric" if nearest else "half_pixel",
            nearest_mode="floor" if nearest else None,
        )
