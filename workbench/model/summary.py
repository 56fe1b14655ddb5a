"""A model, node by node and tensor by tensor."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from workbench.arrays import Shape
from workbench.display.tables import Table
from workbench.engine.support import unsupported_nodes
from workbench.errors import quoted
from workbench.graph import metadata
from workbench.graph.graph import Graph
from workbench.graph.nodes import values_read
from workbench.graph.parameters.torch_sources import TorchSource
from workbench.graph.types import Dimension, format_shape, shape_of


class NodeSummary(NamedTuple):
    node: str
    operator: str
    output_shape: tuple[Dimension, ...] | None
    parameters: int
    is_supported: bool = True


class TensorSummary(NamedTuple):
    name: str
    alias: str | None
    shape: Shape
    trains: bool
    """By default."""
    reason: str


class Tensors(Table[TensorSummary]):
    headings = ("Tensor", "Shape", "Trains", "Because")
    numeric_columns = 0

    def __init__(self, rows: Sequence[TensorSummary], notes: Sequence[str]) -> None:
        super().__init__(rows)
        self._notes = notes

    def _cells(self, row: TensorSummary) -> tuple[str, ...]:
        name = f"{row.alias} ({row.name})" if row.alias else row.name
        return name, format_shape(row.shape), "yes" if row.trains else "no", row.reason

    def footer(self) -> str:
        trained = sum(row.trains for row in self.rows)
        return " ".join(
            [f"{trained:,} of {len(self.rows):,} tensors train by default.", *self._notes]
        )


class Summary(Table[NodeSummary]):
    headings = ("Node", "Operator", "Output", "Parameters")
    numeric_columns = 1

    def __init__(
        self, rows: Sequence[NodeSummary], total_parameters: int, tensors: Tensors
    ) -> None:
        super().__init__(rows)
        self.total_parameters = total_parameters
        self.tensors = tensors
        """Each float tensor and quantised weight, with the reason why it trains or does not."""

    def _cells(self, row: NodeSummary) -> tuple[str, ...]:
        count = f"{row.parameters:,}" if row.parameters else ""
        operator = row.operator + " (unsupported)" * (not row.is_supported)
        return row.node, operator, format_shape(row.output_shape), count

    def footer(self) -> str:
        return f"{len(self.rows):,} nodes, {self.total_parameters:,} parameters."

    def __repr__(self) -> str:
        tensors = repr(self.tensors) if self._page else str(self.tensors)
        return super().__repr__() + f"\n\n{tensors}" * bool(self.tensors.rows)

    def _repr_html_(self) -> str:
        return super()._repr_html_() + self.tensors._repr_html_() * bool(self.tensors.rows)


def summarize(graph: Graph) -> Summary:
    sizes = {name: prod(shape) for name, shape in graph.weight_shapes.items()}
    unsupported = unsupported_nodes(graph.ir)
    rows = [
        NodeSummary(
            graph.node_ids[node],
            node.op_type,
            shape_of(typed.outputs[0]) if typed.outputs else None,
            sum(sizes.get(value.name or "", 0) for value in set(values_read(node))),
            node not in unsupported,
        )
        for node, typed in zip(graph.nodes, graph.typed.graph, strict=True)
    ]
    return Summary(rows, sum(sizes.values()), _tensors(graph))


def _tensors(graph: Graph) -> Tensors:
    """Those that are no parameters come last."""
    rows, sharing = [], graph.sharing
    for name, role in sorted(graph.roles.items(), key=lambda item: not item[1].is_parameter):
        tensor, trains = graph.values[name].const_value, name in graph.trained_by_default
        assert tensor is not None
        reasons = [role.reason]
        reasons += ["frozen beside the adapters"] * (role.kind == "weight" and not trains)
        reasons += [
            f"also read as {x!r}" for x, tie in sharing.ties.items() if tie.parameter == name
        ]
        shape, alias = tuple(tensor.shape.numpy()), graph.alias_of.get(name)
        rows.append(TensorSummary(name, alias, shape, trains, "; ".join(reasons)))
    for name, weight in graph.quantized_weights.items():
        reason = f"a weight stored as {weight.storage}"
        if name not in graph.roles:
            rows.append(TensorSummary(name, weight.alias, weight.shape, False, reason))
    notes = []
    if separated := [name for name in sharing.copies if name in graph.trained_by_default]:
        notes.append(
            "The exporter merged equal tensors; these were separated, to train apart: "
            f"{quoted(separated, limit=4)}."
        )
    if absent := graph.ir.graph.meta.get(metadata.SOURCE, TorchSource()).absent:
        notes.append(f"The exporter left out the source's {quoted(absent, limit=4)}.")
    return Tensors(rows, notes)
