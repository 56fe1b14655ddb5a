"""The values that flow through a graph, and the loss's gradients for them."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.analysis.probe import Probe, Subject
from workbench.analysis.tensors import heat_maps
from workbench.arrays import Array, is_float
from workbench.engine.support import blocked_values
from workbench.errors import ModelError, unknown_name
from workbench.graph.graph import Graph
from workbench.graph.nodes import values_read
from workbench.model.feeds import Feeds


def node_activations(subject: Subject, node: str, feeds: Feeds) -> dict[str, Any]:
    """A node's outputs for these feeds, by name. A session runs as in evaluation."""
    probe = Probe(subject)
    return probe.values(feeds, _names(find_node(probe.graph, node).outputs))


def node_gradients(subject: Subject, node: str, feeds: Feeds) -> dict[str, Array]:
    """The loss's gradients for a node's outputs and parameters, by name. Only floats have one.

    The feeds include the labels. The session's own gradients stay as they are.
    """
    probe = Probe(subject)
    found = find_node(probe.graph, node)
    weights = [name for name in _names(found.inputs) if name in probe.graph.parameters]
    return probe.gradients(feeds, [*_names(found.outputs), *weights])


def find_node(graph: Graph, name: str) -> ir.Node:
    for node, known in graph.node_ids.items():
        if known == name:
            return node
    raise unknown_name("node", name, graph.node_ids.values())


def activation_map(activation: Array) -> heat_maps.HeatMap:
    """For one sample, without its batch axis. Three axes are taken for a stack of feature maps."""
    if activation.size == max(activation.shape, default=0):
        return heat_maps.as_rows(activation)
    if activation.ndim < 3 or not activation.size:
        return heat_maps.as_matrix(activation)
    first, middle, last = activation.shape[-3:]
    is_attention = activation.ndim == 3 and last > 1 and activation.min() >= 0
    if is_attention and np.allclose(activation.sum(-1), 1, atol=1e-3):
        return heat_maps.as_sheet(activation, what="heads of attention")
    if activation.ndim == 3 and first == middle != last and first > 1:
        return heat_maps.as_sheet(np.moveaxis(activation, -1, 0), what="maps along the last axis")
    return heat_maps.as_sheet(activation.reshape(-1, *activation.shape[-2:]), what="maps")


class Inspector:
    """Computes all activations at once, so that one executable serves whichever is looked at."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._differentiable: list[str] | None = None

    @cached_property
    def names(self) -> list[str]:
        """The inputs, and all that is computed from them on the way to the outputs.

        Without what an unsupported operator stands in the way of.
        """
        graph = self._probe.graph
        used = graph.needed_for(graph.outputs)[1]
        inputs = [name for name in graph.inputs if name in used]
        return [*inputs, *self._following(inputs)]

    def values(self, feeds: Feeds) -> dict[str, Any]:
        return self._probe.values(feeds, self.names) if self.names else {}

    def gradients(self, feeds: Feeds) -> dict[str, Array]:
        """If a node has no gradient, then only for what follows the trainable parameters."""
        probe = self._probe
        if self._differentiable is None:
            floats = _float_names(self.values(feeds))
            try:
                gradients = probe.gradients(feeds, floats)
            except ModelError:
                if probe.trainer is None:
                    raise
                trained = set(self._following(list(probe.trainer.state.gradients)))
                gradients = probe.gradients(feeds, [name for name in floats if name in trained])
            self._differentiable = list(gradients)
            return gradients
        return probe.gradients(feeds, self._differentiable)

    def _following(self, sources: Collection[str]) -> list[str]:
        graph, found = self._probe.graph, []
        reached = {graph.values.get(name) for name in sources}
        blocked = blocked_values(graph)
        for node in graph.needed_for(graph.outputs)[0]:
            if not reached.isdisjoint(values_read(node)) and blocked.isdisjoint(node.outputs):
                reached.update(node.outputs)
                found += _names(node.outputs)
        return found


def _names(values: Collection[ir.Value | None]) -> list[str]:
    return [value.name for value in values if value and value.name]


def _float_names(values: Mapping[str, Any]) -> list[str]:
    return [name for name, x in values.items() if isinstance(x, np.ndarray) and is_float(x.dtype)]
