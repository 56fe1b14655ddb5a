"""Arithmetic on whole sets of parameters: blends of them, and planes through them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from workbench.analysis.parameters.uses import unit_axis
from workbench.arrays import FLOAT32, Array
from workbench.errors import ArgumentError
from workbench.graph.graph import Graph
from workbench.limits import require_memory

_PIECE = 1 << 16
Values: TypeAlias = Mapping[str, Array]

_FLATTEST = 1e-3  # a triangle's height over its base. A blend is off its line by rounding alone
_MARGIN = 0.3


def weighted(parts: Sequence[Array], weights: Sequence[float]) -> Array:
    """A part without weight leaves no trace, not even its NaN. Equal parts give that part."""
    terms = [(part, weight) for part, weight in zip(parts, weights, strict=True) if weight]
    if all(part is terms[0][0] for part, _ in terms):
        return terms[0][0]  # a frozen tensor must not drift by rounding
    with np.errstate(all="ignore"):
        return np.asarray(sum(FLOAT32.type(weight) * part for part, weight in terms))


def pieces(*tensors: Array) -> Iterator[list[Array]]:
    """Matching stretches of tensors of one shape, in double precision and small enough to cache."""
    flat = [tensor.reshape(-1) for tensor in tensors]
    for start in range(0, flat[0].size, _PIECE):
        yield [values[start : start + _PIECE].astype(np.float64) for values in flat]


class ParameterPlane(NamedTuple):
    at: Callable[[float, float, str], Array]
    """One tensor at a place."""
    places: list[tuple[float, float]]
    """Of the buffers that it was laid through."""
    across: tuple[float, float]
    up: tuple[float, float]


def random_plane(graph: Graph, centre: Values, moved: Collection[str], seed: int) -> ParameterPlane:
    """Each filter of a direction is as long as the centre's (Li et al. 2018, arXiv:1712.09913).

    As in that paper, biases and the scales of normalisations stay, unless there is nothing else.
    """
    names = [name for name in centre if name in moved and centre[name].squeeze().ndim > 1]
    names = names or [name for name in centre if name in moved]
    require_memory(2 * sum(centre[name].nbytes for name in names), "A loss landscape")
    random = np.random.default_rng(seed)

    def direction(name: str) -> Array:
        weight, units = centre[name], unit_axis(graph, name)
        noise = np.asarray(random.standard_normal(weight.shape, FLOAT32))
        others = tuple(a for a in range(weight.ndim) if a != units or weight.ndim == 1)
        with np.errstate(all="ignore"):
            wanted, found = (np.square(x).sum(others, keepdims=True) for x in (weight, noise))
            return np.asarray(noise * np.sqrt(wanted / found))

    first, second = ({name: direction(name) for name in names} for _ in range(2))

    def at(x: float, y: float, name: str) -> Array:
        if name not in first:
            return centre[name]
        return weighted([centre[name], first[name], second[name]], [1, x, y])

    return ParameterPlane(at, [(0, 0)], (-1, 1), (-1, 1))


def plane_through(graph: Graph, corners: Sequence[Values]) -> ParameterPlane:
    """The first corner is the origin, and the second lies on the x axis. Distances are true.

    Running statistics follow the corners but never leave their range: a variance stays positive.
    """
    products = np.zeros(3)
    with np.errstate(all="ignore"):
        for name in (name for name in corners[0] if name not in graph.running_statistics):
            for origin, second, third in pieces(*(corner[name] for corner in corners)):
                u, v = second - origin, third - origin
                products += (u * u).sum(), (u * v).sum(), (v * v).sum()
        base = float(np.sqrt(products[0]))
        along = float(products[1] / base)
        height = float(np.sqrt(products[2] - along**2))
    if not np.isfinite(products).all():
        raise ArgumentError("One of the three buffers holds NaN or infinity. Choose another.")
    if not height > _FLATTEST * max(base, abs(along)):
        raise ArgumentError(
            "These three buffers lie on one line, so they span no plane. Choose three that "
            "differ, of which none is a blend of the others."
        )

    def at(x: float, y: float, name: str) -> Array:
        third = y / height
        second = (x - third * along) / base
        weights = [1 - second - third, second, third]
        if name in graph.running_statistics:
            inside = np.maximum(weights, 0)
            weights = list(inside / inside.sum())
        return weighted([corner[name] for corner in corners], weights)

    def padded(low: float, high: float) -> tuple[float, float]:
        return low - _MARGIN * (high - low), high + _MARGIN * (high - low)

    across = padded(min(along, 0), max(along, base))
    return ParameterPlane(at, [(0, 0), (base, 0), (along, height)], across, padded(0, height))
