"""What a model holds: its graphs, their values, and the opsets in force."""

from collections.abc import Iterator, Mapping

import onnx_ir as ir

from workbench.graph.nodes import subgraphs_of

Opsets = Mapping[str, int]


def all_graphs(model: ir.Model) -> Iterator[ir.Graph]:
    """The main graph, the functions' bodies, and the subgraphs of both."""
    for graph in [model.graph, *(function.graph for function in model.functions.values())]:
        yield from with_subgraphs(graph)


def with_subgraphs(graph: ir.Graph) -> Iterator[ir.Graph]:
    """The graph, and then all that lie inside it, at any depth."""
    yield graph
    for inner in [body for node in graph for body in subgraphs_of(node)]:
        yield from with_subgraphs(inner)


def values_by_name(graph: ir.Graph) -> dict[str, ir.Value]:
    """Without those of its subgraphs."""
    return ir.convenience.create_value_mapping(graph, include_subgraphs=False)


def opset_of(opsets: Opsets, domain: str = "") -> int:
    """The default domain has two spellings."""
    return opsets.get(domain) or (not domain and opsets.get("ai.onnx")) or 1
