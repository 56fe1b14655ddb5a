"""Convolutions. Samples have their channels first."""

from dataclasses import KW_ONLY, dataclass
from math import prod
from typing import ClassVar

from workbench.nn.arguments import MAPS, Sizes, count, sample_shape
from workbench.nn.layer import Layer, Network, Signal
from workbench.nn.windows import Padding, slide


@dataclass(frozen=True)
class _Conv(Layer):
    kind = "conv"
    _rank: ClassVar[int]

    out_channels: int
    kernel_size: Sizes
    _: KW_ONLY
    stride: Sizes = 1
    padding: Padding = 0
    dilation: Sizes = 1
    groups: int = 1
    bias: bool = True

    def build(self, net: Network, x: Signal) -> Signal:
        channels = sample_shape(net, x, MAPS[self._rank])[0]
        filters = count(net, "out_channels", self.out_channels)
        groups = count(net, "groups", self.groups)
        if channels % groups or filters % groups:
            raise net.refusal(
                f"has {groups} groups. Choose a number that divides both its {channels} input "
                f"channels and its {filters} output channels."
            )
        window = slide(net, x.shape[1:], self.kernel_size, self.stride, self.padding, self.dilation)
        taps = (channels // groups, *window.kernel)
        weights = [net.uniform("weight", (filters, *taps), prod(taps))]
        if self.bias:
            weights.append(net.uniform("bias", (filters,), prod(taps)))
        return net.signal(
            [filters, *window.output],
            "Conv",
            x,
            *weights,
            kernel_shape=window.kernel,
            strides=window.strides,
            pads=window.pads,
            dilations=window.dilations,
            group=groups,
        )


class Conv1d(_Conv):
    """Convolves samples of shape (channels, length). `padding` is as in `Conv2d`."""

    _rank = 1


class Conv2d(_Conv):
    """Convolves samples of shape (channels, height, width).

    `padding` is a number, a number or a pair (before, after) for each axis, "valid", "same"
    (at any stride, with the odd zero after) or "causal" (the window's length less 1, before).
    """

    _rank = 2
