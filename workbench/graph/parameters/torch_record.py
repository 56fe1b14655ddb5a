"""Reads what PyTorch's default exporter records of the source's parameters and buffers.

The graph lists them, a value says which it is or was folded from, and a node has the call that it
came from. Only the call tells apart tensors that the exporter merged for being equal.
"""

import ast
import re
from collections import Counter
from functools import lru_cache
from typing import Any, NamedTuple

import onnx_ir as ir

from workbench.graph.flows import RECURRENT, is_rearrangement

SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
PLACEHOLDER = "pkg.torch.onnx.original_node_name"
FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
CALL = "pkg.torch.onnx.fx_node"

_INPUT = re.compile(r"^(\w+): (PARAMETER|BUFFER|CONSTANT_TENSOR) target='([^']*)'", re.MULTILINE)
_PARTS = ("weight", "bias", "running_mean", "running_var")
# Where a layer's call has its weight. The other parts follow it.
_WEIGHT_AT = {
    **dict.fromkeys(("group_norm", "layer_norm", "rms_norm"), 2),
    **dict.fromkeys(("batch_norm", "conv", "instance_norm", "linear", "prelu"), 1),
    "embedding": 0,
}
_IN_ORDER = {"add", "bmm", "div", "matmul", "mm", "mul", "sub"}


class Call(NamedTuple):
    function: str
    arguments: list[Any]
    """Other values as their names, literals as they are, and lists of both."""

    def argument_for(self, part: str | None) -> Any:
        """Of a layer's call. Ellipsis if it has no place for such a part."""
        if self.function == "addmm":
            position = {"bias": 0, "weight": 2}.get(part or "")
        else:
            first = next((at for kind, at in _WEIGHT_AT.items() if kind in self.function), None)
            position = None if first is None or part not in _PARTS else first + _PARTS.index(part)
        if position is None:
            return ...
        return self.arguments[position] if position < len(self.arguments) else None


def call_of(node: ir.Node) -> Call | None:
    return _parsed(node.metadata_props[CALL]) if CALL in node.metadata_props else None


@lru_cache(256)
def _parsed(text: str) -> Call | None:
    found = re.search(r"target=(?:torch\.ops\.\w+\.)?(\w+)[\w.]*\]\(args = (\(.*\)), kwargs", text)
    if found is None:
        return None

    def plain(term: ast.expr) -> Any:
        if isinstance(term, ast.List | ast.Tuple):
            return list(map(plain, term.elts))
        return term.id if isinstance(term, ast.Name) else getattr(term, "value", None)

    try:
        return Call(found[1], plain(ast.parse(found[2].replace("%", ""), mode="eval").body))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


class TorchRecord:
    """False for a file of another exporter."""

    def __init__(self, graph: ir.Graph) -> None:
        entries = _INPUT.findall(graph.metadata_props.get(SIGNATURE, ""))
        self.names = {placeholder: name for placeholder, _, name in entries}
        """The source's name for each of the calls' placeholders."""
        self.kinds = {name: kind for _, kind, name in entries}
        for name, value in graph.initializers.items():
            if KIND in value.metadata_props and not self.recorded(value):
                self.kinds[name] = value.metadata_props[KIND]
        self._layer_numbers: dict[ir.Node, int] = {}
        layers = Counter[str | None]()
        for node in graph.all_nodes():
            if node.op_type in RECURRENT:
                self._layer_numbers[node] = layers[call := node.metadata_props.get(CALL)]
                layers[call] += 1

    def __bool__(self) -> bool:
        return bool(self.kinds)

    def recorded(self, value: ir.Value) -> tuple[str, ...] | None:
        """The source's tensors that the value itself names. None if it has no such record."""
        notes = value.metadata_props
        if KIND in notes:
            name = self.names.get(notes.get(PLACEHOLDER, ""), value.name or "")
            return (name,) if name in self.kinds else None
        if FOLDED_FROM in notes:
            return tuple(x for x in re.findall(r"'([^']*)'", notes[FOLDED_FROM]) if x in self.kinds)
        return None

    def argument_behind(self, node: ir.Node, index: int, part: str | None) -> Any:
        """The argument of the node's call that this input stands for, or else Ellipsis.

        `part` is what the input is to the layer that it ends up in.
        """
        if (call := call_of(node)) is None or not call.arguments:
            return ...
        if node in self._layer_numbers and part:
            return self._recurrent_arguments(call, self._layer_numbers[node], part)
        if (argument := call.argument_for(part)) is not ...:
            return argument
        arguments = call.arguments
        if call.function == "cat" and node.op_type == "Concat" and isinstance(arguments[0], list):
            arguments = arguments[0]
        elif not is_rearrangement(node, index) and (
            call.function not in _IN_ORDER or len(node.inputs) != 2
        ):
            return ...
        return arguments[index] if len(node.inputs) >= len(arguments) > index or not index else ...

    def _recurrent_arguments(self, call: Call, layer: int, part: str) -> Any:
        """One call makes a node for each layer, and lists the weights of all."""
        listed = (x for y in call.arguments for x in (y if isinstance(y, list) else [y]))
        own = re.compile(rf"{part}(_[ih]h)?(_l{layer}(_reverse)?)?$")
        return [
            x for x in listed if isinstance(x, str) and own.search(self.names.get(x, ""))
        ] or ...
