"""Follows values through a model: into functions and subgraphs, and out again."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import onnx_ir as ir

from workbench.graph.contents import all_graphs
from workbench.graph.nodes import subgraphs_of, values_read

Use = tuple[ir.Node, int]

# A tensor is still that tensor after these, which take it as their first input.
REARRANGEMENTS = {
    "Cast",
    "CastLike",
    "DequantizeLinear",
    "Expand",
    "Flatten",
    "Identity",
    "QuantizeLinear",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
}
RECURRENT = {"GRU", "LSTM", "RNN"}
NOISE = {"Bernoulli", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
RANDOM = {*NOISE, "Dropout", "Multinomial"}
_READ_ONLY_SHAPES = {"Shape", "Size"}


def is_rearrangement(node: ir.Node, index: int) -> bool:
    return index == 0 and node.op_type in REARRANGEMENTS


class Flows:
    """Of a model as it was when this was made."""

    def __init__(self, model: ir.Model) -> None:
        self._functions = model.functions
        self.calls: dict[ir.Function, list[ir.Node]] = defaultdict(list)
        self._exits: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        for graph in all_graphs(model):
            for node in graph:
                function = self.function_of(node)
                if function is not None:
                    self.calls[function].append(node)
                    self._connect(function.graph, node)
                elif node.op_type == "If":
                    for branch in subgraphs_of(node):
                        self._connect(branch, node)
        self._feeds = {value for value in model.graph.inputs if not value.is_initializer()}
        self._data = set(self._feeds)
        self._entered: set[tuple[ir.Function, tuple[bool, ...]]] = set()
        self._spread(model.graph)

    def function_of(self, node: ir.Node) -> ir.Function | None:
        return self._functions.get(node.op_identifier()) if self._functions else None

    def is_feed(self, value: ir.Value) -> bool:
        return value in self._feeds

    def carries_data(self, value: ir.Value | None) -> bool:
        """Whether it depends on the numbers in the feeds, and not only on their shapes."""
        return value in self._data

    def uses(
        self, value: ir.Value, passes: Callable[[ir.Node, int], bool] = is_rearrangement
    ) -> Iterator[Use]:
        """Where `value` ends up, beyond the nodes that `passes` it on."""
        pending, seen = [value], {value}
        while pending:
            current = pending.pop()
            onward = list(self._exits.get(current, ()))
            for node, index in current.uses():
                if (function := self.function_of(node)) is not None:
                    onward += function.inputs[index : index + 1]
                elif (inner := _unchanged_in_body(node, index)) is not None:
                    onward.append(inner)
                elif passes(node, index):
                    onward += node.outputs
                else:
                    yield node, index
            pending += [value for value in onward if value not in seen]
            seen.update(onward)

    def _connect(self, body: ir.Graph, node: ir.Node) -> None:
        for inner, outer in zip(body.outputs, node.outputs, strict=False):
            self._exits[inner].append(outer)

    def _spread(self, graph: ir.Graph) -> None:
        for node in graph:
            if (function := self.function_of(node)) is not None:
                self._enter(function, node)
                continue
            read: Iterable[ir.Value | None] = node.inputs
            for body in subgraphs_of(node):
                read = values_read(node)
                for index, inner in enumerate(body.inputs):
                    outer = node.inputs[index] if index < len(node.inputs) else None
                    if self.carries_data(outer) or _unchanged_in_body(node, index) is None:
                        self._data.add(inner)
                self._spread(body)
            read = node.inputs[:1] if node.op_type == "CastLike" else read
            if node.op_type not in _READ_ONLY_SHAPES and not self._data.isdisjoint(read):
                self._data.update(node.outputs)

    def _enter(self, function: ir.Function, call: ir.Node) -> None:
        given = tuple(map(self.carries_data, call.inputs))
        if (function, given) not in self._entered:
            self._entered.add((function, given))
            self._data.update(x for x, data in zip(function.inputs, given, strict=False) if data)
            self._spread(function.graph)
        pairs = zip(function.outputs, call.outputs, strict=False)
        self._data.update(outer for inner, outer in pairs if self.carries_data(inner))


def _unchanged_in_body(node: ir.Node, index: int) -> ir.Value | None:
    """The body's name for an input of Loop or Scan, unless it is a state that the body changes."""
    body = next(subgraphs_of(node), None) if node.op_type in ("Loop", "Scan") else None
    if body is None or len(body.inputs) != len(node.inputs):
        return None
    inner = body.inputs[index]
    if node.op_type == "Scan":
        scanned = node.attributes.get("num_scan_inputs")
        if scanned and not scanned.is_ref() and index >= len(node.inputs) - scanned.as_int():
            return inner
    position = index - (node.op_type == "Loop")
    result = body.outputs[position] if 0 <= position < len(body.outputs) else None
    while result and (copy := result.producer()) and copy.op_type == "Identity" and copy.inputs:
        result = copy.inputs[0]
    return inner if result is inner else None
