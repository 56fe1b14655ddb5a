"""A loaded model's structure, as the layers above ask about it."""

from collections.abc import Container, Iterable

import onnx_ir as ir

from workbench.arrays import Array
from workbench.errors import ArgumentError, unknown_name
from workbench.graph.mapped import MAPPED_FILES, MappedFile
from workbench.graph.nodes import values_read
from workbench.graph.parameters import Role, role_of
from workbench.graph.types import type_of


class Graph:
    """Wraps a sorted `onnx_ir` model, which nobody changes from then on."""

    def __init__(self, model: ir.Model) -> None:
        self.ir = model
        graph = model.graph
        self._mapped_files: list[MappedFile] = graph.meta.get(MAPPED_FILES, [])
        self.nodes = list(graph)
        self.node_ids = _unique_ids(self.nodes)
        self.values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
        declared = {value.name or "": type_of(value) for value in graph.inputs}
        self.inputs = {name: t for name, t in declared.items() if name not in graph.initializers}
        self.overridable = {name: t for name, t in declared.items() if name in graph.initializers}
        self.outputs = {v.name or "": type_of(v) for v in graph.outputs}

        self.parameters: dict[str, Array] = {}
        self.running_statistics: set[str] = set()
        for name, value in graph.initializers.items():
            if value.const_value is not None and (role := role_of(value, value.const_value)):
                self.parameters[name] = value.const_value.numpy()
                if role is Role.RUNNING_STATISTIC:
                    self.running_statistics.add(name)

    def check_files(self) -> None:
        """To be called before the weights are read."""
        for file in self._mapped_files:
            file.check()

    def value_names(self, names: str | Iterable[str] | None) -> tuple[str, ...]:
        """A user's choice of values, checked. None means the outputs."""
        if names is None:
            return tuple(self.outputs)
        chosen = (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))
        if not chosen:
            raise ArgumentError("The list of outputs is empty. Name one, or pass None for all.")
        for name in chosen:
            if name not in self.values:
                raise unknown_name("value in the graph", name, [*self.outputs, *self.values])
        return chosen

    def needed_for(
        self, names: Iterable[str], known: Container[str] = ()
    ) -> tuple[list[ir.Node], set[str]]:
        """The nodes that compute these values, in order, and the inputs that they read."""
        wanted = {self.values[name] for name in names}
        nodes = []
        for node in reversed(self.nodes):
            if any(value in wanted and value.name not in known for value in node.outputs):
                nodes.append(node)
                wanted.update(values_read(node))
        return nodes[::-1], {value.name or "" for value in wanted if value.is_graph_input()}


def _unique_ids(nodes: list[ir.Node]) -> dict[ir.Node, str]:
    """A node's name if it is the first to have it; otherwise its position is added."""
    ids: dict[str, ir.Node] = {}
    for index, node in enumerate(nodes):
        name = node.name or f"{node.op_type}_{index}"
        while name in ids:
            name = f"{name}_{index}"
        ids[name] = node
    return {node: name for name, node in ids.items()}
