"""Which layers a quantisation harms most."""

from collections import defaultdict
from math import sqrt
from typing import NamedTuple

import onnx_ir as ir

from workbench.analysis.diagnosis.comparison import Comparison
from workbench.graph.graph import Graph
from workbench.graph.nodes import values_read


class LayerError(NamedTuple):
    node: str
    added: float
    """The relative error of its result, beyond what came in with its input."""


def layer_errors(graph: Graph, comparison: Comparison) -> list[LayerError]:
    """Of the nodes that have a matrix or a kernel, each with what follows it. The worst first.

    Errors of rounding are independent of each other, so it is their squares that add up.
    """
    measured = {row.node: row.relative**2 for row in comparison.activations}
    known: dict[ir.Value, tuple[float, str]] = {}  # a value's squared error, and its layer
    added = defaultdict[str, float](float)
    for node, name in graph.node_ids.items():
        read = list(values_read(node))
        arriving = (known[x] for x in read if x in known and graph.flows.carries_data(x))
        before, layer = max(arriving, default=(0.0, ""))
        if any(len(graph.weight_shapes.get(x.name or "", ())) > 1 for x in read):
            layer = name
        after = measured.get(name, before)
        known.update(dict.fromkeys(node.outputs, (after, layer)))
        added[layer] += max(after - before, 0.0)
    found = (LayerError(layer, sqrt(square)) for layer, square in added.items() if layer and square)
    return sorted(found, key=lambda layer: -layer.added)
