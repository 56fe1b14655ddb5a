"""A graph as a tree of parts that fold: scopes, subgraphs and the bodies of functions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import onnx_ir as ir

from workbench.engine.support import Culprits, unsupported_nodes
from workbench.graph.graph import Graph
from workbench.graph.parameters.quantized import QuantizedWeight

_MOST_INNER_NODES = 20_000  # calls multiply them; beyond this, bodies stay closed


class Producer(NamedTuple):
    part: Part
    value: ir.Value


@dataclass(eq=False, repr=False)
class Part:
    """A leaf, or a group of parts in the order in which they run.

    A "body" holds what a node runs, and last that node itself.
    """

    kind: Literal["input", "output", "node", "scope", "body"]
    name: str
    node: ir.Node | None = None
    owner: str | None = None
    """The node of the main graph that this is, or lies in."""
    inner: bool = False
    """Whether it lies in a subgraph or a function."""
    parameters: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The shapes of those that a leaf reads, quantised weights included."""
    unsupported: Culprits = field(default_factory=dict)
    """The nodes without an implementation that a leaf is, or runs."""
    aliases: dict[str, str] = field(default_factory=dict)
    """Of those of its parameters that have one."""
    quantized: dict[str, QuantizedWeight] = field(default_factory=dict)
    """Those of its parameters that are."""
    value: ir.Value | None = None
    """That of an input or an output."""
    sources: list[Producer] = field(default_factory=list)
    children: list[Part] = field(default_factory=list)
    parent: Part | None = None
    key: int = -1
    """Its place in the tree's list of parts."""

    def walk(self) -> Iterator[Part]:
        yield self
        for child in self.children:
            yield from child.walk()

    def nodes(self) -> list[Part]:
        return [part for part in self.walk() if part.kind == "node"]

    def ancestors(self) -> Iterator[Part]:
        """From the nearest outward."""
        part = self
        while part.parent:
            yield (part := part.parent)

    def all_parameters(self) -> dict[str, tuple[int, ...]]:
        return {name: shape for part in self.walk() for name, shape in part.parameters.items()}

    def all_unsupported(self) -> Culprits:
        return {node: name for part in self.walk() for node, name in part.unsupported.items()}


def parts_of(graph: Graph) -> list[Part]:
    """The inputs, the nodes and the outputs. Constant nodes would only be clutter."""
    typed = graph.typed
    parameters = {
        typed.graph.initializers[name]: (name, shape) for name, shape in graph.weight_shapes.items()
    }
    reader = _Reader(typed.functions, parameters, graph, unsupported_nodes(typed))
    inputs = [reader.input(value) for value in typed.graph.inputs if value.name in graph.inputs]
    nodes = [
        reader.node(node, name, name, inner=False)
        for node, name in zip(typed.graph, graph.node_ids.values(), strict=True)
        if not _is_constant(node)
    ]
    outputs = [
        Part("output", y.name or "", value=y, sources=reader.find([y])) for y in typed.graph.outputs
    ]
    return [*inputs, *_just_in_time(nodes), *outputs]


def _just_in_time(nodes: list[Part]) -> list[Part]:
    """Work on constants, such as dequantising weights, moves down to where it is first read."""
    homes = {leaf: part for part in nodes for leaf in part.walk()}
    reads = {
        part: {homes.get(source.part) for leaf in part.walk() for source in leaf.sources} - {part}
        for part in nodes
    }
    constant: set[Part | None] = set()
    for part in nodes:
        if reads[part] <= constant:
            constant.add(part)
    places: dict[Part | None, int] = {}
    for index, part in reversed(list(enumerate(nodes))):
        place = places.setdefault(part, index)
        for source in reads[part] & constant:
            places[source] = min(places.get(source, place), place)
    return sorted(nodes, key=places.__getitem__)


def _is_constant(node: ir.Node) -> bool:
    return node.op_type == "Constant" and not node.domain


class _Reader:
    def __init__(
        self,
        functions: Mapping[ir.OperatorIdentifier, ir.Function],
        parameters: Mapping[ir.Value, tuple[str, tuple[int, ...]]],
        graph: Graph,
        unsupported: Mapping[ir.Node, Culprits],
    ) -> None:
        self._functions, self._parameters, self._unsupported = functions, parameters, unsupported
        self._aliases, self._quantized = graph.alias_of, graph.quantized_weights
        self._makers: dict[ir.Value, Part] = {}  # for a function's values, of the latest call
        self._room = _MOST_INNER_NODES

    def find(self, values: Sequence[ir.Value | None]) -> list[Producer]:
        known = (value for value in dict.fromkeys(values) if value and value in self._makers)
        return [Producer(self._makers[value], value) for value in known]

    def input(
        self, value: ir.Value, given: ir.Value | None = None, owner: str | None = None
    ) -> Part:
        inner = owner is not None
        part = Part(
            "input", value.name or "", None, owner, inner, value=value, sources=self.find([given])
        )
        self._makers[value] = part
        return part

    def node(self, node: ir.Node, name: str, owner: str, *, inner: bool) -> Part:
        own = dict(self._parameters[x] for x in node.inputs if x and x in self._parameters)
        leaf = Part("node", name, node, owner, inner, own, self._unsupported.get(node, {}))
        leaf.aliases = {name: self._aliases[name] for name in own if name in self._aliases}
        leaf.quantized = {name: self._quantized[name] for name in own if name in self._quantized}
        unread, bodies = list(node.inputs), []
        for title, body in self._bodies(node):
            # A function's arguments are its first inputs, and a loop's its last.
            count = min(len(body.inputs), len(node.inputs))
            start = 0 if isinstance(body, ir.Function) else len(node.inputs) - count
            given = node.inputs[start : start + count]
            unread[start : start + count] = [None] * count
            bodies.append(self._body(title, body, given, owner))
            leaf.sources += self.find(body.outputs)
        leaf.sources += self.find(unread)
        self._makers.update(dict.fromkeys(node.outputs, leaf))
        bodies = [body for body in bodies if body.children]
        if not bodies:
            return leaf
        content = bodies[0].children if len(bodies) == 1 else bodies
        return Part("body", name, node, owner, inner, children=[*content, leaf])

    def _bodies(self, node: ir.Node) -> list[tuple[str, ir.Graph | ir.Function]]:
        bodies: list[tuple[str, ir.Graph | ir.Function]]
        if (function := self._functions.get(node.op_identifier())) is not None:
            bodies = [(function.name, function)]
        else:
            graphs = (a for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH)
            bodies = [(a.name, a.value) for a in graphs if not a.is_ref()]
        self._room -= sum(len(body) for _, body in bodies)
        return bodies if self._room >= 0 else []

    def _body(
        self, title: str, body: ir.Graph | ir.Function, given: Sequence[ir.Value | None], owner: str
    ) -> Part:
        inputs = [
            self.input(value, given[index] if index < len(given) else None, owner)
            for index, value in enumerate(body.inputs)
        ]
        nodes = [
            self.node(node, node.name or f"{node.op_type}_{index}", owner, inner=True)
            for index, node in enumerate(body)
            if not _is_constant(node)
        ]
        return Part("scope", title, None, owner, True, children=[*inputs, *nodes])
