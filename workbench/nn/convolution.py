"""Convolutions, and the geometry that pooling shares. Samples have their channels first."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from math import prod
from typing import ClassVar, NamedTuple, TypeAlias

from workbench.arrays import Shape
from workbench.nn.layer import MAPS, Layer, Network, Signal, Sizes

Padding: TypeAlias = int | str | Sequence[int | Sequence[int]]


class Geometry(NamedTuple):
    kernel: Shape
    strides: Shape
    dilations: Shape
    pads: Shape
    """As ONNX orders them: before each axis, then after each."""
    output: Shape


def same_padding(size: int, span: int, stride: int) -> int:
    """How much it takes, on both sides together, to give ceil(size / stride) outputs."""
    return max(0, (size - 1) // stride * stride + span - size)


def slide(
    net: Network,
    sizes: Shape,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes = 1,
) -> Geometry:
    kernel = net.per_axis("kernel_size", kernel_size, len(sizes))
    strides = net.per_axis("stride", stride, len(sizes))
    dilations = net.per_axis("dilation", dilation, len(sizes))
    spans = tuple((taps - 1) * gap + 1 for taps, gap in zip(kernel, dilations, strict=True))
    axes = list(zip(sizes, spans, strides, strict=True))
    pairs = _pairs(net, padding, axes)
    output = tuple(
        (size + sum(pair) - span) // step + 1
        for (size, span, step), pair in zip(axes, pairs, strict=True)
    )
    if min(output) < 1:
        raise net.refusal(
            f"has a window of {spans}, which does not fit into {sizes}. Use a smaller "
            "kernel_size, or more padding."
        )
    before, after = zip(*pairs, strict=True)
    return Geometry(kernel, strides, dilations, before + after, output)


def _pairs(net: Network, padding: Padding, axes: list[tuple[int, int, int]]) -> list[Shape]:
    """The padding before and after each axis."""
    if isinstance(padding, str):
        if net.choice("padding", padding, ("valid", "same", "causal")) == "same":
            totals = [same_padding(*axis) for axis in axes]
            return [(total // 2, total - total // 2) for total in totals]
        return [(span - 1 if padding == "causal" else 0, 0) for _, span, _ in axes]
    each = padding if isinstance(padding, tuple | list) else [padding] * len(axes)
    pairs = [item if isinstance(item, tuple | list) else (item, item) for item in each]
    if [len(pair) for pair in pairs] != [2] * len(axes):
        raise net.refusal(
            f"has padding={padding!r}. Give one number, or for each axis a number or a pair "
            f"(before, after), as in {((0, 1),) * len(axes)}."
        )
    return [tuple(net.count("padding", side, minimum=0) for side in pair) for pair in pairs]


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
        channels = net.sample_shape(x, MAPS[self._rank])[0]
        filters = net.count("out_channels", self.out_channels)
        groups = net.count("groups", self.groups)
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
