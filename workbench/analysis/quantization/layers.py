"""Which layers a quantisation harms most."""

from collections.abc import Mapping
from typing import NamedTuple

import onnx_ir as ir

from workbench.analysis.cancellable import Cancellable
from workbench.analysis.diagnosis.differences import distance
from workbench.analysis.diagnosis.matching import paired_inputs, paired_values
from workbench.analysis.probe import Probe
from workbench.analysis.stepping import Stepper
from workbench.arrays import Array, is_float
from workbench.graph.graph import Graph


class LayerError(NamedTuple):
    node: str
    added: float
    """The relative error of its result, if all layers before it are exact."""


def layer_errors(
    original: Probe, quantized: Probe, feeds: Mapping[str, Array]
) -> Cancellable[list[LayerError]]:
    """The worst first. Each layer's result is put right once it is measured, so none inherits."""
    first, second = Stepper(original), Stepper(quantized)
    owners, places = _owners(first.graph), dict[str, tuple[str, str]]()
    for a, b in paired_values(first, second, paired_inputs(first, second)).values():
        if layer := owners.get(first.graph.values[a.source]):
            places.setdefault(layer, (a.source, b.source))
    wanted, exact = {own for own, _ in places.values()}, dict[str, Array]()
    for _, results in first.steps(feeds):
        exact.update((name, x) for name, x in results.items() if name in wanted)
        yield
    twins = {twin: (layer, exact[own]) for layer, (own, twin) in places.items() if own in exact}
    found = []

    def put_right(name: str, x: Array) -> Array:
        layer, expected = twins[name]
        if not is_float(x.dtype) or x.shape != expected.shape:
            return x
        found.append(LayerError(layer, distance(expected, x)[0]))
        return expected.astype(x.dtype)

    for _ in second.steps(feeds, dict.fromkeys(twins, put_right)):
        yield
    return sorted((layer for layer in found if layer.added > 1e-5), key=lambda x: -x.added)


def _owners(graph: Graph) -> dict[ir.Value, str]:
    """For each value that one layer alone has made, such as its activation, that layer's id."""
    owners: dict[ir.Value, str] = {}
    for node, name in graph.node_ids.items():
        data = [x for x in node.inputs if x and graph.flows.carries_data(x)]
        shapes = (graph.weight_shapes.get(x.name or "", ()) for x in _sources(node))
        if data and any(len(shape) > 1 for shape in shapes):
            owners.update(dict.fromkeys(node.outputs, name))
        elif len(data) == 1 and data[0] in owners:
            owners.update(dict.fromkeys(node.outputs, owners[data[0]]))
    return owners


def _sources(node: ir.Node) -> list[ir.Value]:
    """Its inputs, and what any of them was transposed from."""
    turned = (x.inputs[0] for x in node.predecessors() if x.op_type in ("Identity", "Transpose"))
    return [x for x in (*node.inputs, *turned) if x]
