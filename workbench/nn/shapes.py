"""Layers that rearrange a sample, or split the path and join it again."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from math import inf, prod

from workbench.arrays import Shape
from workbench.nn.layer import Layer, Network, Signal


def reshaped(net: Network, x: Signal, shape: Shape) -> Signal:
    return net.signal(shape, "Reshape", x, net.integers("shape", [0, *shape]))


def permuted(net: Network, x: Signal, order: Sequence[int]) -> Signal:
    """`order` begins with the batch, 0."""
    shape = (x.shape[axis - 1] for axis in order[1:])
    return net.signal(shape, "Transpose", x, perm=list(order))


@dataclass(frozen=True)
class Flatten(Layer):
    """Makes each sample one row."""

    def build(self, net: Network, x: Signal) -> Signal:
        return net.signal([prod(x.shape)], "Flatten", x)


@dataclass(frozen=True)
class Reshape(Layer):
    """Gives each sample a new shape. One size may be -1, for whatever is left."""

    shape: Sequence[int]

    def build(self, net: Network, x: Signal) -> Signal:
        if not isinstance(self.shape, tuple | list):
            raise net.refusal(f"takes a tuple, such as ({self.shape},).")
        known = [net.count("a size", size) for size in self.shape if size != -1]
        rest = prod(x.shape) // prod(known)
        shape = tuple(rest if size == -1 else int(size) for size in self.shape)
        if len(shape) > len(known) + 1 or prod(shape) != prod(x.shape):
            raise net.refusal(
                f"cannot turn samples of shape {x.shape} into {tuple(self.shape)}. Leave out the "
                f"batch, keep {prod(x.shape)} elements, and use -1 at most once."
            )
        return reshaped(net, x, shape)


@dataclass(frozen=True)
class Permute(Layer):
    """Reorders the axes as `torch.permute` does. The batch, 0, stays first."""

    dims: Sequence[int]

    def build(self, net: Network, x: Signal) -> Signal:
        given = self.dims if isinstance(self.dims, tuple | list) else []
        order = [net.count("a dim", dim, minimum=0) for dim in given]
        rank = len(x.shape)
        if sorted(order) != list(range(rank + 1)) or order[0] != 0:
            raise net.refusal(
                f"has dims={self.dims!r} for samples of shape {x.shape}. Name the batch, 0, and "
                f"then each other axis once, as in {(0, *range(rank, 0, -1))}."
            )
        return permuted(net, x, order)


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
    along = net.axis(dim, parts[0]) - 1
    if len({(len(shape), shape[:along], shape[along + 1 :]) for shape in shapes}) > 1:
        raise net.refusal(
            f"cannot join samples of shapes {shapes} along dim {dim}, where the batch is 0. Make "
            "their other sizes equal, or choose another dim."
        )
    shape = list(shapes[0])
    shape[along] = sum(sizes[along] for sizes in shapes)
    return net.signal(shape, "Concat", *parts, axis=along + 1)
