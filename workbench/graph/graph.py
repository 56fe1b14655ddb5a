"""A loaded model's structure, as the layers above ask about it."""

from collections.abc import Container, Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cached_property
from math import prod

import onnx_ir as ir

from workbench.arrays import Array, Shape
from workbench.errors import ArgumentError, UnknownNameError, quoted, unknown_name
from workbench.graph import metadata
from workbench.graph.batching import BatchAxes, batch_axes
from workbench.graph.classifiers import Classifier, find_classifier
from workbench.graph.contents import all_graphs, values_by_name
from workbench.graph.edits import with_inferred_types
from workbench.graph.flows import RANDOM
from workbench.graph.io.mapped import MAPPED_FILES, MappedFile
from workbench.graph.io.pickling import Packed, packed, unpacked
from workbench.graph.nodes import values_read
from workbench.graph.parameters.aliases import find_aliases
from workbench.graph.parameters.quantized import QuantizedWeight, float_name, quantized_weights
from workbench.graph.parameters.roles import Role, Roles
from workbench.graph.parameters.sharing import Sharing
from workbench.graph.types import type_of


class Graph:
    """Wraps a sorted `onnx_ir` model, which nobody changes from then on."""

    def __init__(
        self,
        model: ir.Model,
        only_parameters: list[str] | None = None,
        *,
        judge: Roles | None = None,
    ) -> None:
        """`only_parameters` is for a graph whose parameters a checkpoint has named already.
        `judge` saves following the values again, if there is one of the model as it is.
        """
        self.ir = model
        graph = model.graph
        self._mapped_files: list[MappedFile] = graph.meta.get(MAPPED_FILES, [])
        self.nodes = list(graph)
        self.node_ids = _unique_ids(self.nodes)
        self.values = values_by_name(graph)
        declared = {value.name or "": type_of(value) for value in graph.inputs}
        self.inputs = {name: t for name, t in declared.items() if name not in graph.initializers}
        self.overridable = {name: t for name, t in declared.items() if name in graph.initializers}
        self.outputs = {v.name or "": type_of(v) for v in graph.outputs}

        self.flows = (judge := judge or Roles(model)).flows
        self.roles = _roles_in(graph, judge)
        """Of each float initializer."""
        self.parameters: dict[str, Array] = {
            name: tensor.numpy()
            for name, role in self.roles.items()
            if role.is_parameter and (tensor := graph.initializers[name].const_value) is not None
        }
        self.running_statistics = self._with_role("statistic")
        self.trained_by_default = self._with_role("weight")
        adapters = graph.meta.get(metadata.ADAPTERS, {}).values()
        if factors := {x for a in adapters for x in (a.a, a.b) if x in self.parameters}:
            self.trained_by_default &= factors | set(graph.meta.get(metadata.NEW_HEAD, ()))
        if only_parameters is not None:
            tensors = {name: graph.initializers[name].const_value for name in only_parameters}
            self.parameters = {name: x.numpy() for name, x in tensors.items() if x is not None}

    def __getstate__(self) -> tuple[Packed, list[str]]:
        self.check_files()
        return packed(self.ir), list(self.parameters)

    def __setstate__(self, state: tuple[Packed, list[str]]) -> None:
        Graph.__init__(self, unpacked(state[0]), only_parameters=state[1])

    def __deepcopy__(self, memo: object) -> "Graph":
        return self

    def _with_role(self, kind: str) -> set[str]:
        return {name for name, role in self.roles.items() if role.kind == kind}

    @property
    def sharing(self) -> Sharing:
        sharing: Sharing = self.ir.graph.meta.get(metadata.SHARING, Sharing())
        return sharing

    @cached_property
    def batch_axes(self) -> BatchAxes:
        return next(batch_axes(self.ir.graph, self.flows))

    @cached_property
    def classifier(self) -> Classifier:
        return find_classifier(self.ir.graph)

    @cached_property
    def quantized_weights(self) -> dict[str, QuantizedWeight]:
        """Those whose codes are 8-bit floats may be parameters as well."""
        return quantized_weights(self.ir.graph, self.flows)

    @cached_property
    def weight_shapes(self) -> dict[str, Shape]:
        """Of the parameters, and then of the quantised weights."""
        quantized = {name: weight.shape for name, weight in self.quantized_weights.items()}
        return {name: x.shape for name, x in self.parameters.items()} | quantized

    @property
    def parameter_count(self) -> int:
        """Of single numbers, with those of the quantised weights."""
        return sum(map(prod, self.weight_shapes.values()))

    @cached_property
    def _aliases(self) -> dict[str, str]:
        known = self.ir.graph.meta.get(metadata.ALIASES)
        if known is None:
            known = find_aliases(self.flows, self.parameters, self.values, {})
        return {alias: name for alias, name in known.items() if alias not in self.values}

    @cached_property
    def aliases(self) -> dict[str, str]:
        """The name of a parameter, by the name that it had before the export."""
        tied = {name: link.parameter for name, link in self.sharing.ties.items()}
        names = ((alias, tied.get(name, name)) for alias, name in self._aliases.items())
        return {alias: name for alias, name in names if name in self.parameters}

    @cached_property
    def alias_of(self) -> dict[str, str]:
        """By parameter or quantised weight, for those that have one."""
        aliases = reversed(self._aliases.items())
        quantized = {name: x.alias for name, x in self.quantized_weights.items() if x.alias}
        return {name: alias for alias, name in aliases if name in self.parameters} | quantized

    @cached_property
    def random_nodes(self) -> list[ir.Node]:
        nodes = (node for graph in all_graphs(self.ir) for node in graph)
        return [node for node in nodes if node.op_type in RANDOM]

    @cached_property
    def typed(self) -> ir.Model:
        """A copy with the shapes of inner values, as far as they can be inferred."""
        return with_inferred_types(self.ir)

    def match_parameters(
        self, patterns: str | Iterable[str], *, fixed: bool = True, quantized: bool = False
    ) -> list[str]:
        """The parameters that names, aliases or globs select, in their own order.

        Without `fixed`, a glob passes over the tensors that did not train at the source.
        With `quantized`, those weights count too, also by their name from before.
        """
        spared = set() if fixed else self._with_role("fixed")
        coded = self.quantized_weights if quantized else {}
        weights = list({**self.parameters, **coded})
        known = {x: n for n, weight in coded.items() for x in (float_name(n), weight.alias) if x}
        known |= {**self.aliases, **{name: name for name in weights}}
        selected: set[str] = set()
        for pattern in pattern_list(patterns):
            matches = (
                [pattern] if pattern in known else [x for x in known if fnmatchcase(x, pattern)]
            )
            if not matches:
                raise _no_match(pattern, list(known))
            names = {known[match] for match in matches}
            selected |= names if pattern in known else names - spared
        return [name for name in weights if name in selected]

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

    @cached_property
    def _reads(self) -> dict[ir.Node, tuple[ir.Value, ...]]:
        return {node: tuple(values_read(node)) for node in self.nodes}

    def needed_for(
        self, names: Iterable[str], known: Container[str] = ()
    ) -> tuple[list[ir.Node], set[str]]:
        """The nodes that compute these values, in order, and the inputs that they read."""
        wanted = {self.values[name] for name in names}
        nodes = []
        for node in reversed(self.nodes):
            if any(value.name not in known for value in wanted.intersection(node.outputs)):
                nodes.append(node)
                wanted.update(self._reads[node])
        return nodes[::-1], {value.name or "" for value in wanted if value.is_graph_input()}


def _roles_in(graph: ir.Graph, judge: Roles) -> dict[str, Role]:
    """In the order of the parameters. Only tensors that an edit added are judged anew."""
    known, initializers = graph.meta.get(metadata.ROLES, {}), graph.initializers
    chosen = [name for name in graph.meta.get(metadata.CHOSEN, ()) if name in initializers]
    roles = known | judge.of_all(name for name in initializers if name not in known)
    ordered = {name: roles[name] for name in initializers if name in roles and name not in chosen}
    return ordered | dict.fromkeys(chosen, Role("fixed", "chosen by name"))


def pattern_list(patterns: str | Iterable[str]) -> list[str]:
    many = isinstance(patterns, Iterable) and not isinstance(patterns, str)
    listed = list(patterns) if many else [patterns]
    for pattern in listed:
        if not isinstance(pattern, str):
            raise ArgumentError(f"Expected a parameter's name or a glob pattern, not {pattern!r}.")
    return [str(pattern) for pattern in listed]


def _no_match(pattern: str, known: list[str]) -> UnknownNameError:
    if any(fnmatchcase(name, f"*{pattern}*") for name in known):
        advice = f"A pattern must match the whole name: try '*{pattern.strip('*')}*'."
    elif nearest := get_close_matches(pattern, known, n=1):
        advice = f"Did you mean {nearest[0]!r}?"
    else:
        advice = ""
    message = f"{pattern!r} matches no weight. The model has {quoted(known)}. {advice}"
    return UnknownNameError(message.rstrip())


def _unique_ids(nodes: list[ir.Node]) -> dict[ir.Node, str]:
    """A node's name if it is the first to have it; otherwise its position is added."""
    ids: dict[str, ir.Node] = {}
    for index, node in enumerate(nodes):
        name = node.meta.get(metadata.NODE_ID) or node.name or f"{node.op_type}_{index}"
        while name in ids:
            name = f"{name}_{index}"
        ids[name] = node
    return {node: name for name, node in ids.items()}
