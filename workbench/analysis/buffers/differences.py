"""How two buffers differ, layer by layer."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from workbench.analysis.buffers.mixing import pieces
from workbench.analysis.buffers.named import BufferStore, title
from workbench.analysis.parameters.uses import layers_of
from workbench.arrays import Array
from workbench.display.tables import Table
from workbench.graph.graph import Graph
from workbench.training.session import TrainingSession
from workbench.training.step.trainer import trainer_of


class LayerDifference(NamedTuple):
    layer: str
    distance: float
    """The Euclidean norm of the difference."""
    relative: float
    """`distance` over the norm in the first buffer."""
    largest: float
    """The largest change of one value."""
    cosine: float


class BufferDifference(Table[LayerDifference]):
    headings = "Layer", "Distance", "Relative", "Largest", "Cosine"
    numeric_columns = 4
    names = "", ""

    def _cells(self, row: LayerDifference) -> tuple[str, ...]:
        return row.layer, *(f"{value:.4g}" for value in row[1:])

    def footer(self) -> str:
        distance = math.hypot(*(row.distance for row in self))
        return f"From {self.names[0]} to {self.names[1]}, the distance is {distance:.4g}."


def buffer_difference(
    session: TrainingSession, first: str | None, second: str | None
) -> BufferDifference:
    """How far two buffers lie apart, by layer. None is the current parameters.

    A layer's running statistics have a row of their own, since their scale is another.
    """
    store = BufferStore(trainer := trainer_of(session))
    pair = (store.find(name).parameters for name in (first, second))
    difference = BufferDifference(list(layer_differences(trainer.graph, *pair)))
    difference.names = title(first), title(second)
    return difference


def layer_differences(
    graph: Graph, first: Mapping[str, Array], second: Mapping[str, Array]
) -> Iterator[LayerDifference]:
    for layer, names in layers_of(graph).items():
        weights = [name for name in names if name not in graph.running_statistics]
        statistics = [name for name in names if name in graph.running_statistics]
        for label, group in ((layer, weights), (f"{layer} (statistics)", statistics)):
            if group:
                yield _difference(label, [(first[name], second[name]) for name in group])


def _difference(layer: str, pairs: list[tuple[Array, Array]]) -> LayerDifference:
    sums, largest = np.zeros(4), np.float64(0)
    with np.errstate(all="ignore"):
        for a, b in (piece for pair in pairs for piece in pieces(*pair)):
            change = b - a
            sums += [(x * y).sum() for x, y in ((change, change), (a, a), (b, b), (a, b))]
            largest = np.maximum(largest, np.abs(change).max())
        distance, first, second = np.sqrt(sums[:3])
        relative, cosine = (distance / first, sums[3] / (first * second)) if distance else (0, 1)
    return LayerDifference(layer, *map(float, (distance, relative, largest, cosine)))
