"""Checks of a layer's settings and inputs. Each refusal names the layer."""

from collections.abc import Collection, Sequence
from math import inf
from numbers import Integral, Real
from typing import TypeAlias

from workbench.arrays import Shape
from workbench.errors import quoted, whole_number
from workbench.nn.layer import Network, Signal

Sizes: TypeAlias = int | Sequence[int]

SEQUENCE = ("steps", "features")
MAPS = {1: ("channels", "length"), 2: ("channels", "height", "width")}


def count(net: Network, name: str, value: object, *, minimum: int = 1) -> int:
    return whole_number(f"{net.label}: {name}", value, minimum=minimum)


def per_axis(net: Network, name: str, value: Sizes, rank: int) -> Shape:
    """One number for all axes, or one for each."""
    values = value if isinstance(value, tuple | list) else [value] * rank
    if len(values) != rank:
        raise net.refusal(
            f"has {name}={value!r}, but works along {rank} of the axes. Give one number, or one "
            "for each of them."
        )
    return tuple(count(net, name, item) for item in values)


def number(net: Network, name: str, value: object, low: float = 0, high: float = inf) -> float:
    if not isinstance(value, Real) or not low <= float(value) <= high or abs(float(value)) == inf:
        raise net.refusal(f"has {name}={value!r}. Give a finite number from {low} to {high}.")
    return float(value)


def choice(net: Network, name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise net.refusal(f"has {name}={value!r}. Choose from: {quoted(choices)}.")
    return value


def axis(net: Network, dim: object, x: Signal) -> int:
    """`dim` counts the batch as 0, or from the end if it is negative."""
    rank = len(x.shape)
    if not isinstance(dim, Integral) or not 1 <= abs(int(dim)) <= rank:
        raise net.refusal(
            f"has the dim {dim!r}, but samples of shape {x.shape} have {rank} axes. Count them "
            "from 1, as 0 is the batch, or back from -1."
        )
    return int(dim) % (rank + 1)


def sample_shape(net: Network, x: Signal, axes: Sequence[str]) -> Shape:
    """The shape of a sample, which must have these axes."""
    if len(x.shape) != len(axes):
        raise net.refusal(
            f"takes samples of shape ({', '.join(axes)}), but they have shape {x.shape}. Change "
            "input_shape, which leaves out the batch, or put a Reshape before it."
        )
    return x.shape
