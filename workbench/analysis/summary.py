"""A model, node by node."""

from collections.abc import Sequence
from typing import NamedTuple

from workbench.analysis.tables import Table
from workbench.errors import quoted
from workbench.graph.facts import SEPARATED
from workbench.graph.graph import Graph
from workbench.graph.nodes import values_read
from workbench.graph.types import Dimension, format_shape, shape_of


class NodeSummary(NamedTuple):
    node: str
    operator: str
    output_shape: tuple[Dimension, ...] | None
    parameters: int


class Summary(Table[NodeSummary]):
    headings = ("Node", "Operator", "Output", "Parameters")
    numeric_columns = 1

    def __init__(
        self, rows: Sequence[NodeSummary], total_parameters: int, separated: Sequence[str] = ()
    ) -> None:
        super().__init__(rows)
        self.total_parameters = total_parameters
        self.separated = list(separated)
        """The parameters that the file stores as copies of an equal tensor."""

    def _cells(self, row: NodeSummary) -> tuple[str, ...]:
        count = f"{row.parameters:,}" if row.parameters else ""
        return row.node, row.operator, format_shape(row.output_shape), count

    def _footer(self) -> str:
        footer = f"{len(self.rows):,} nodes, {self.total_parameters:,} parameters."
        if self.separated:
            footer += (
                " The exporter merged equal tensors; these were separated, to train apart: "
                f"{quoted(self.separated, limit=4)}."
            )
        return footer


def summarize(graph: Graph) -> Summary:
    sizes = {name: value.size for name, value in graph.parameters.items()}
    rows = [
        NodeSummary(
            graph.node_ids[node],
            node.op_type,
            shape_of(typed.outputs[0]) if typed.outputs else None,
            sum(sizes.get(value.name or "", 0) for value in set(values_read(node))),
        )
        for node, typed in zip(graph.nodes, graph.typed.graph, strict=True)
    ]
    separated = [name for name in graph.ir.graph.meta.get(SEPARATED, ()) if name in sizes]
    return Summary(rows, sum(sizes.values()), separated)
