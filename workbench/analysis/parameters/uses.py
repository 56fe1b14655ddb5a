"""What a graph does with each of its parameters, and what follows from that."""

from math import prod
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.arrays import FLOAT32, Array
from workbench.graph.building import fresh_weight
from workbench.graph.flows import RECURRENT, is_rearrangement
from workbench.graph.fused import unfused
from workbench.graph.graph import Graph
from workbench.graph.metadata import ADAPTERS

CONVOLUTIONS = {"Conv", "ConvTranspose", "DeformConv"}
_FILTER_PLACES = {**dict.fromkeys(CONVOLUTIONS, 1), "ConvInteger": 1, "QLinearConv": 3}
_PRELU_SLOPE = 0.25


class Use(NamedTuple):
    """The first node that computes with a parameter, and at which of its inputs."""

    node: ir.Node | None = None
    operator: str = ""
    """For a fused node, this and the position are those of the standard one that it replaces."""
    position: int = 0
    transposed: bool = False


def use_of(graph: Graph, name: str) -> Use:
    passed = set()

    def passes(node: ir.Node, position: int) -> bool:
        passed.add(node.op_type)
        return is_rearrangement(node, position)

    value = graph.values.get(name)
    found = next(graph.flows.uses(value, passes), None) if value is not None else None
    return Use(found[0], *unfused(*found), transposed="Transpose" in passed) if found else Use()


def unit_axis(graph: Graph, name: str) -> int:
    """The axis along which a weight has one slice for each filter or unit that it computes."""
    use, rank = use_of(graph, name), graph.parameters[name].ndim
    if use.node and use.operator in ("Gemm", "MatMul") and use.position < 2 and rank > 1:
        flipped = bool(use.node.attributes.get_int(("transA", "transB")[use.position], 0))
        return rank - 1 if (use.position == 1) != (flipped != use.transposed) else rank - 2
    return int(rank > 1 and use.operator in ("ConvTranspose", *RECURRENT))


def has_filters(graph: Graph, name: str) -> bool:
    """Whether it is the weight of a convolution whose kernel is more than a point."""
    use = use_of(graph, name)
    convolves = use.position == _FILTER_PLACES.get(use.operator) and not use.transposed
    return convolves and prod(graph.weight_shapes[name][2:]) > 1


def layers_of(graph: Graph) -> dict[str, list[str]]:
    """Parameters by the module that their names tell, or else by the node that reads them."""
    layers: dict[str, list[str]] = {}
    for name in graph.parameters:
        layer = graph.alias_of.get(name, name).rpartition(".")[0]
        if not layer:
            node = use_of(graph, name).node
            layer = graph.node_ids.get(node, name) if node else name
        layers.setdefault(layer, []).append(name)
    return layers


def fresh_values(graph: Graph, name: str, random: np.random.Generator) -> Array:
    """As a new layer would start. Biases, and the second factor of an adapter, are zero."""
    use, shape = use_of(graph, name), graph.parameters[name].shape
    if any(name == adapter.b for adapter in graph.ir.graph.meta.get(ADAPTERS, {}).values()):
        return np.zeros(shape, FLOAT32)
    if use.operator.endswith("Normalization") and use.position:  # scale, bias, mean, variance
        return np.full(shape, use.position in (1, 4), FLOAT32)
    if use.operator in ("Mul", "Div", "PRelu"):
        return np.full(shape, _PRELU_SLOPE if use.operator == "PRelu" else 1, FLOAT32)
    if use.operator == "Gather":
        return random.standard_normal(shape, FLOAT32)
    if use.node and use.operator in RECURRENT and use.position in (1, 2):
        hidden = use.node.attributes.get_int("hidden_size", shape[-1])
        return fresh_weight(random, shape, hidden, FLOAT32)
    is_factor = use.operator in ("Einsum", "Gemm", "MatMul") and use.position < 2
    if not is_factor and (len(shape) < 2 or use.operator in ("Add", "Gemm", *RECURRENT)):
        return np.zeros(shape, FLOAT32)
    units = shape[unit_axis(graph, name)] if len(shape) > 1 else 1
    return fresh_weight(random, shape, prod(shape) // units, FLOAT32)
