"""Finds the nodes that nothing here can run, and what they stand in the way of.

Nothing is cached, since an operator may be registered at any time.
"""

from collections import Counter
from collections.abc import Container, Iterable

import onnx_ir as ir

from workbench.engine.dispatch import resolve
from workbench.errors import ModelError
from workbench.graph.contents import Opsets, opset_of
from workbench.graph.graph import Graph
from workbench.graph.nodes import subgraphs_of, values_read

Culprits = dict[ir.Node, str]
"""Nodes without an implementation, each with its operator, as in "vendor.Finish (opset 1)"."""


def unsupported_nodes(
    model: ir.Model, nodes: Iterable[ir.Node] | None = None
) -> dict[ir.Node, Culprits]:
    """Each node that has no implementation, or holds such a node in a subgraph or a function.

    It looks at these nodes of the main graph, or at all, and at the nodes inside them.
    """
    found: dict[ir.Node, Culprits] = {}
    functions: dict[ir.Function, Culprits] = {}

    def search(body: Iterable[ir.Node], opsets: Opsets) -> Culprits:
        together: Culprits = {}
        for node in body:
            culprits: Culprits = {}
            if (runs := resolve(model, node, opsets)) is None:
                opset = opset_of(opsets, node.domain)
                culprits[node] = f"{node.domain}.{node.op_type} (opset {opset})".lstrip(".")
            elif isinstance(runs, ir.Function):
                if runs not in functions:
                    functions[runs] = search(runs, {**model.opset_imports, **runs.opset_imports})
                culprits |= functions[runs]
            for subgraph in subgraphs_of(node):
                culprits |= search(subgraph, opsets)
            if culprits:
                found[node] = culprits
                together |= culprits
        return together

    search(model.graph if nodes is None else nodes, model.opset_imports)
    return found


def unsupported_operators(model: ir.Model, nodes: Iterable[ir.Node] | None = None) -> Counter[str]:
    """How many nodes each has, in alphabetical order."""
    found = unsupported_nodes(model, nodes)
    return Counter(sorted(culprits[node] for node, culprits in found.items() if node in culprits))


def listed(operators: Counter[str]) -> str:
    return ", ".join(f"{name} ×{count}" for name, count in operators.items())


def check_support(model: ir.Model, nodes: Iterable[ir.Node] | None = None) -> None:
    """Refuses operators without an implementation, naming them all."""
    if operators := unsupported_operators(model, nodes):
        raise ModelError(
            f"The model uses operators that are not supported: {listed(operators)}. Export it with "
            "standard operators only, or supply these with workbench.register_operator."
        )


def nodes_to_run(graph: Graph, names: Iterable[str], known: Container[str] = ()) -> list[ir.Node]:
    """The nodes that compute these values, in order. It refuses unless all are supported."""
    nodes = graph.needed_for(names, known)[0]
    check_support(graph.ir, nodes)
    return nodes


def require_support(graph: Graph, outputs: str | Iterable[str] | None = None) -> None:
    """Refuses now what a run to these values would refuse for its operators."""
    nodes_to_run(graph, graph.value_names(outputs))


def blocked_values(graph: Graph) -> set[ir.Value]:
    """Those that an unsupported node makes, and all that is computed from them."""
    unsupported, blocked = unsupported_nodes(graph.ir), set[ir.Value]()
    for node in graph.nodes if unsupported else ():
        if node in unsupported or not blocked.isdisjoint(values_read(node)):
            blocked.update(node.outputs)
    return blocked


def cut_points(graph: Graph, names: Iterable[str]) -> list[str]:
    """The last values that can be computed from the inputs, on the way to blocked ones."""
    nodes = graph.needed_for(names)[0]
    unsupported, blocked = unsupported_nodes(graph.ir, nodes), blocked_values(graph)
    read = dict.fromkeys(x for node in nodes if node in unsupported for x in values_read(node))
    return [
        x.name or ""
        for x in read
        if x.producer() in graph.node_ids and x not in blocked and graph.flows.carries_data(x)
    ]
