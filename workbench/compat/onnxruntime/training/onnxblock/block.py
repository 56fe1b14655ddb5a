"""A `Block` adds nodes to the model that is being built, and knows values by their names."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any

import onnx
import onnx_ir as ir
from onnx import helper

from workbench.errors import ArgumentError
from workbench.graph.contents import values_by_name
from workbench.graph.edits import with_inferred_types
from workbench.primitives.tensor import setting

_building: ContextVar[onnx.ModelProto | None] = ContextVar("building", default=None)
_EMPTY_OPSET, _EMPTY_IR = 17, 8


class Block(ABC):
    """`build` takes names of values, calls blocks or adds nodes to `self.base`, and returns names.

    A subclass need not call `__init__`.
    """

    def __init__(self, temp_file_name: str = "") -> None:  # noqa: B027
        """No temporary file is needed here."""

    @abstractmethod
    def build(self, *args: Any, **kwargs: Any) -> Any:
        """Adds the block's nodes, and returns the names of its results."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (model := _building.get()) is None:
            raise ArgumentError(
                "A block has no model to add to here. Call it in the build method of the loss for "
                "generate_artifacts, or inside `with onnxblock.base(model):`."
            )
        self.base = model
        return self.build(*args, **kwargs)

    def infer_shapes_on_base(self) -> onnx.ModelProto:
        """The model being built, with its shapes inferred."""
        return onnx.shape_inference.infer_shapes(self.base)


@contextmanager
def base(model: onnx.ModelProto, model_path: object = None) -> Iterator[onnx.ModelProto]:
    """Blocks that are called inside add to a copy of `model`, which this gives."""
    if not isinstance(model, onnx.ModelProto):
        raise ArgumentError(f"model must be an onnx.ModelProto, not a {type(model).__name__}.")
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    with setting(_building, copy):
        yield copy


@contextmanager
def empty_base(opset_version: int | None = None) -> Iterator[onnx.ModelProto]:
    """Like `base`, with a new, empty model."""
    opsets = [helper.make_opsetid("", opset_version or _EMPTY_OPSET)]
    graph = helper.make_graph([], "graph", [], [])
    with base(helper.make_model(graph, opset_imports=opsets, ir_version=_EMPTY_IR)) as model:
        yield model


def value_names(graph: onnx.GraphProto) -> list[str]:
    given = [value.name for values in (graph.input, graph.initializer) for value in values]
    return given + [name for node in graph.node for name in node.output if name]


def fresh_name(graph: onnx.GraphProto, kind: str) -> str:
    taken = {*value_names(graph), *(node.name for node in graph.node)}
    return next(name for number in count(1) if (name := f"onnx::{kind}::{number}") not in taken)


def typed_values(model: onnx.ModelProto) -> tuple[ir.Model, dict[str, ir.Value]]:
    """A copy with inferred types, and its values by name. It shares the weights."""
    typed = with_inferred_types(ir.serde.deserialize_model(model))
    return typed, values_by_name(typed.graph)
