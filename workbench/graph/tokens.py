"""What each input of a model that takes tokens is for, and how many tokens it takes."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.arrays import Array, is_float, is_integer
from workbench.errors import ModelError, quoted
from workbench.graph.graph import Graph
from workbench.graph.nodes import constant_of
from workbench.graph.types import TensorType

_ROLES = {
    **dict.fromkeys(["input_ids", "input_word_ids"], "ids"),
    **dict.fromkeys(["attention_mask", "input_mask", "mask"], "mask"),
    **dict.fromkeys(["token_type_ids", "segment_ids", "input_type_ids"], "types"),
    "position_ids": "positions",
    "use_cache_branch": "has_cache",
}
_CACHE_AXES = 4
# RoBERTa and its relatives count positions from after the padding token's number.
_UNUSED_POSITIONS = 2


def _role(name: str, declared: object) -> str | None:
    if not isinstance(declared, TensorType):
        return None
    is_cache = is_float(declared.dtype) and len(declared.shape or ()) >= _CACHE_AXES
    if is_cache and re.match("past|key_cache|value_cache", name):
        return "cache"
    return _ROLES.get(name.partition(":")[0])  # TensorFlow numbers its names


def token_input(inputs: Mapping[str, object]) -> str | None:
    """The input that takes the token ids, if its name or its type tells."""
    roles = {name: _role(name, declared) for name, declared in inputs.items()}
    candidates = [name for name, role in roles.items() if role == "ids"] or [
        name
        for name, kind in inputs.items()
        if roles[name] is None and isinstance(kind, TensorType) and is_integer(kind.dtype)
        if kind.shape is None or len(kind.shape) == 2
    ]
    return candidates[0] if len(candidates) == 1 else None


def logits_of(graph: Graph) -> str:
    """A decoder's other outputs are its cache, which has four axes or more."""
    if "logits" in graph.outputs:
        return "logits"
    shapes = {name: getattr(kind, "shape", None) for name, kind in graph.outputs.items()}
    fitting = (name for name, shape in shapes.items() if shape is None or len(shape) == 3)
    return next(fitting, graph.classifier.scores)


class TokenInputs(NamedTuple):
    roles: Mapping[str, str]
    """By input: "ids", "mask", "types", "positions", "cache" or "has_cache"."""
    declared: Mapping[str, TensorType]
    longest: int | None
    """The most tokens, if the graph tells."""
    length: int | None
    """If it takes exactly so many."""

    @classmethod
    def of(cls, graph: Graph, outputs: Iterable[str]) -> "TokenInputs":
        """Those that `outputs` need."""
        needed = graph.needed_for(outputs)[1]
        inputs = {name: kind for name, kind in graph.inputs.items() if name in needed}
        if (ids := token_input(inputs)) is None:
            raise ModelError(
                f"Texts need a model that takes token ids, but its inputs are {quoted(inputs)}."
            )
        roles = {name: _role(name, kind) or "" for name, kind in inputs.items()} | {ids: "ids"}
        if unknown := [name for name, role in roles.items() if not role]:
            raise ModelError(
                f"A tokenizer cannot say what to feed as {quoted(unknown)}. Pass a dict of arrays "
                "with all the inputs."
            )
        declared = {name: kind for name, kind in inputs.items() if isinstance(kind, TensorType)}
        length = size if isinstance(size := (declared[ids].shape or [None])[-1], int) else None
        looked_up = [name for name, role in roles.items() if role in ("ids", "types")]
        return cls(roles, declared, length or _positions(graph, ids, looked_up), length)

    def named(self, role: str) -> list[str]:
        return [name for name, own in self.roles.items() if own == role]

    def empty_cache(self, graph: Graph, name: str, samples: int) -> Array:
        declared, batch = self.declared[name], graph.batch_axes.by_input.get(name, 0)
        shape = [size if isinstance(size, int) else 0 for size in declared.shape or ()]
        if batch is None or [*shape[:batch], *shape[batch + 1 :]].count(0) != 1:
            raise ModelError(
                f"The cache {name!r} is declared as {declared}, so it has no one axis that can be "
                "empty. Export the model with a cache that grows, or with none."
            )
        shape[batch] = samples
        return np.zeros(shape, declared.dtype)


def _positions(graph: Graph, ids: str, looked_up: Iterable[str]) -> int | None:
    """The rows of a table that is as wide as that of the tokens, and is indexed by no input."""

    def table(node: ir.Node, index: int = 0) -> tuple[int, ...]:
        tensor = constant_of(value) if (value := node.inputs[index]) else None
        return tuple(tensor.shape.numpy()) if tensor is not None else ()

    def lookups(name: str) -> list[ir.Node]:
        return [
            node for node, _ in graph.flows.uses(graph.values[name]) if node.op_type == "Gather"
        ]

    widths = {table(node)[1:] for node in lookups(ids)} - {()}
    direct = {node for name in looked_up for node in lookups(name)}
    others = [
        table(node) for node in graph.nodes if node.op_type == "Gather" and node not in direct
    ]
    rows = [shape[0] for shape in others if shape[1:] in widths]
    rows += [
        table(x, 3)[0]
        for x in graph.nodes
        if x.op_type == "EmbedLayerNormalization" and table(x, 3)
    ]
    counts_from_padding = any(node.op_type == "CumSum" for node in graph.nodes)
    # A table of token types has few rows, and may be indexed by constants.
    return (
        max(rows) - _UNUSED_POSITIONS * counts_from_padding if max(rows, default=0) > 16 else None
    )
