"""Which of a call's sizes become symbols."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from workbench.arrays import Shape
from workbench.engine.pytree import KnownIntegers
from workbench.graph.graph import Graph

TYPICAL_SIZE = 61
"""A prime, so that it is no layer's width."""

FreeAxes = Mapping[str, tuple[bool, ...]]
"""By feed, which of its axes may have any size."""


@dataclass(frozen=True)
class DeclaredAxes:
    """A feed that says which axes of the others are free, in place of the function's own."""

    axes: tuple[tuple[str, tuple[bool, ...]], ...] = ()


class CallShape(NamedTuple):
    """All about the feeds that a trace may depend on."""

    kind: Hashable
    """Names, ranks and types, and each size below 2, since those change what operators mean."""
    sizes: tuple[int, ...]
    """The others."""
    free: tuple[bool, ...]
    """For each of those, whether it is free or undeclared."""

    @classmethod
    def of(cls, feeds: Mapping[str, Any], free_axes: FreeAxes) -> "CallShape":
        kind: list[Hashable] = []
        sizes: list[int] = []
        free: list[bool] = []
        for name, feed in feeds.items():
            declared = free_axes.get(name, ())
            for label, numbers in _parts(feed):
                pattern, large, are_free = _axes(numbers, declared)
                kind += name, label, pattern
                sizes += large
                free += are_free
        return cls(tuple(kind), tuple(sizes), tuple(free))


@lru_cache(256)  # a decoder has dozens of feeds of one shape
def _axes(numbers: Shape, declared: tuple[bool, ...]) -> tuple[Hashable, Shape, tuple[bool, ...]]:
    large = [axis for axis, number in enumerate(numbers) if number >= 2]
    free = tuple(len(declared) != len(numbers) or declared[axis] for axis in large)
    return (
        tuple(n if n < 2 else None for n in numbers),
        tuple(numbers[axis] for axis in large),
        free,
    )


def _parts(feed: Any) -> Iterator[tuple[Hashable, Shape]]:
    if isinstance(feed, np.ndarray):
        yield feed.dtype, feed.shape
    elif isinstance(feed, KnownIntegers):
        yield (feed.shape, feed.dtype), feed.values
    elif isinstance(feed, list):
        yield len(feed), ()
        for item in feed:
            yield from _parts(item)
    else:
        yield feed, ()


def has_free_length(free_axes: FreeAxes) -> bool:
    """Whether more than the batch is free. Hardly two calls will then be alike."""
    return any(any(axes[1:]) for axes in free_axes.values())


def free_axes_of(graph: Graph) -> FreeAxes:
    shapes = {name: getattr(declared, "shape", None) for name, declared in graph.inputs.items()}
    return {
        name: tuple(not isinstance(n, int) for n in shape)
        for name, shape in shapes.items()
        if shape
    }
