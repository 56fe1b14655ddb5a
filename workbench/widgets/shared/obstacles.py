"""Tells a dashboard's user which operators are not supported, and where to cut."""

from collections import Counter
from collections.abc import Collection

import onnx_ir as ir

from workbench.engine.support import Culprits, cut_points, listed, unsupported_operators
from workbench.errors import quoted
from workbench.graph.graph import Graph


def why_it_cannot_run(graph: Graph, outputs: Collection[str]) -> str:
    operators = listed(unsupported_operators(graph.ir, graph.needed_for(outputs)[0]))
    return (
        f"This model cannot run, since it uses operators that are not supported: "
        f"{operators}. {_way_out(graph, outputs)}"
    )


def why_unsupported(graph: Graph, node: ir.Node, culprits: Culprits, owner: ir.Node) -> str:
    """`owner` is the node of the main graph that `node` is, or lies in."""
    if node in culprits:
        finding = f"The operator {culprits[node]} is not supported."
    else:
        operators = listed(Counter(sorted(culprits.values())))
        finding = f"This node holds operators that are not supported: {operators}."
    return f"{finding} {_way_out(graph, [y.name for y in owner.outputs if y.name])}"


def _way_out(graph: Graph, blocked: Collection[str]) -> str:
    supply = "what is missing with wb.register_operator."
    if not (points := cut_points(graph, blocked)):
        return f"Supply {supply}"
    outputs = quoted(points) if len(points) == 1 else f"[{quoted(points)}]"
    return f"Run the part before with bench.model.cut({outputs}), or supply {supply}"
