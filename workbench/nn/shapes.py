"""Layers that only rearrange a sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from workbench.arrays import Shape
from workbench.nn.arguments import count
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
        known = [count(net, "a size", size) for size in self.shape if size != -1]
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
        order = [count(net, "a dim", dim, minimum=0) for dim in given]
        rank = len(x.shape)
        if sorted(order) != list(range(rank + 1)) or order[0] != 0:
            raise net.refusal(
                f"has dims={self.dims!r} for samples of shape {x.shape}. Name the batch, 0, and "
                f"then each other axis once, as in {(0, *range(rank, 0, -1))}."
            )
        return permuted(net, x, order)
