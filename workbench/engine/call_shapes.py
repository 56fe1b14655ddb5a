"""Which of a call's sizes become symbols."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench.engine.pytree import KnownIntegers
from workbench.graph.graph import Graph

TYPICAL_SIZE = 61
"""A prime, so that it is no layer's width."""

FreeAxes = Mapping[str, Sequence[bool]]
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
            for label, numbers in _parts(feed):
                declared = free_axes.get(name, ())
                kind.append((name, label, *(n if n < 2 else None for n in numbers)))
                for axis, number in enumerate(numbers):
                    if number >= 2:
                        sizes.append(number)
                        free.append(len(declared) != len(numbers) or declared[axis])
        return cls(tuple(kind), tuple(sizes), tuple(free))


def _parts(feed: Any) -> Iterator[tuple[Hashable, Sequence[int]]]:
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
        name: [not isinstance(n, int) for n in shape] for name, shape in shapes.items() if shape
    }
