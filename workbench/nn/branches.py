"""Layers that split the path and join it again."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from math import inf

from workbench.nn.arguments import axis
from workbench.nn.layer import Layer, Network, Signal


@dataclass(frozen=True)
class Residual(Layer):
    """layers(x) + shortcut(x). Both are lists of layers; an empty one passes x on."""

    layers: Sequence[Layer]
    _: KW_ONLY
    shortcut: Sequence[Layer] = ()

    def build(self, net: Network, x: Signal) -> Signal:
        main, shortcut = net.chain(self.layers, x), net.chain(self.shortcut, x)
        if main.shape != shortcut.shape:
            raise net.refusal(
                f"cannot add samples of shape {main.shape} to those of its shortcut, "
                f"{shortcut.shape}. Keep the shape, or give a shortcut that changes it too."
            )
        return net.signal(main.shape, "Add", main, shortcut)


@dataclass(frozen=True)
class Branches(Layer):
    """Applies each list of layers to x, and concatenates the results along `dim`."""

    branches: Sequence[Sequence[Layer]]
    _: KW_ONLY
    dim: int = 1

    def build(self, net: Network, x: Signal) -> Signal:
        if not isinstance(self.branches, tuple | list) or not self.branches:
            raise net.refusal("takes a list of lists of layers, such as [[Dense(4)], []].")
        return _joined(net, [net.chain(layers, x) for layers in self.branches], self.dim)


@dataclass(frozen=True, kw_only=True)
class Concat(Layer):
    """Concatenates its inputs along `dim`, inside `network`."""

    arity = (2, inf)

    dim: int = 1

    def build(self, net: Network, *parts: Signal) -> Signal:
        return _joined(net, parts, self.dim)


def _joined(net: Network, parts: Sequence[Signal], dim: int) -> Signal:
    shapes = [part.shape for part in parts]
    along = axis(net, dim, parts[0]) - 1
    if len({(len(shape), shape[:along], shape[along + 1 :]) for shape in shapes}) > 1:
        raise net.refusal(
            f"cannot join samples of shapes {shapes} along dim {dim}, where the batch is 0. Make "
            "their other sizes equal, or choose another dim."
        )
    shape = list(shapes[0])
    shape[along] = sum(sizes[along] for sizes in shapes)
    return net.signal(shape, "Concat", *parts, axis=along + 1)
