"""Applies a graph's operators to tensors, node by node."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from traceback import clear_frames
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.arrays import FLOAT32, DType, is_half
from workbench.engine.dispatch import resolve, specified_body
from workbench.engine.pytree import leaves, map_leaves
from workbench.engine.support import nodes_to_run
from workbench.errors import ModelError, WorkbenchError
from workbench.graph.contents import Opsets, opset_of
from workbench.graph.graph import Graph
from workbench.graph.io.schemas import input_fault
from workbench.graph.nodes import array_of, plain_value
from workbench.graph.types import shape_of
from workbench.limits import MAX_NESTING, MemoryLimitError
from workbench.operators.lazy_sequences import Growing, RowsOf
from workbench.operators.mode import current_mode
from workbench.operators.registry import Operator
from workbench.primitives.differentiation import watch
from workbench.primitives.elementwise import cast
from workbench.primitives.loops.rolled import rolling
from workbench.primitives.quantization.packed import widen_halves
from workbench.primitives.tensor import (
    ShapeError,
    Tensor,
    ValueNeeded,
    constant,
    current_node,
    setting,
    tracing,
)

_HALVES = {int(kind): kind.numpy() for kind in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)}


def walk(
    graph: Graph,
    given: Mapping[str, Any],
    outputs: Sequence[str],
    watched: Collection[str] = (),
) -> dict[str, Any]:
    """The named values, given the inputs and any initializers that are to be replaced.

    Gradients can be taken with respect to the `watched` values, which are returned too. What the
    graph has in 16-bit floats is computed and returned in float32; see `Scope.stored`.
    """
    return Scope.of(graph, given, watched).walk(graph, [*outputs, *watched], known=given)


@dataclass
class Scope:
    """The values of one graph, subgraph or function call."""

    model: ir.Model
    opsets: Opsets
    watched: Collection[ir.Value] = ()
    arguments: Mapping[str, ir.Attr] = field(default_factory=dict)
    """The attributes of the function call that this scope lies in."""
    parent: Scope | None = None
    values: dict[ir.Value, Any] = field(default_factory=dict)
    halves: dict[ir.Value, DType] = field(default_factory=dict)
    """The values that the graph has in 16-bit floats. They are computed in float32."""

    @classmethod
    def of(
        cls,
        graph: Graph,
        given: Mapping[str, Any],
        watched: Collection[str] = (),
    ) -> Scope:
        marked = {graph.values[name] for name in watched}
        scope = cls(graph.ir, graph.ir.opset_imports, marked)
        for name, value in given.items():
            scope.define(graph.values[name], value)
        return scope

    def walk(self, graph: Graph, names: Sequence[str], known: Collection[str]) -> dict[str, Any]:
        for node in nodes_to_run(graph, names, known=known):
            self.run(node, graph.node_ids[node])
        return {name: self.read(graph.values[name]) for name in names}

    def define(self, name: ir.Value, value: Any) -> None:
        if halves := [dtype for dtype in _dtypes(value) if is_half(dtype)]:
            self.halves[name], value = halves[0], map_leaves(widen_halves, value, Tensor)
        is_watched = name in self.watched and isinstance(value, Tensor)
        self.values[name] = watch(value) if is_watched else value

    def read(self, name: ir.Value) -> Any:
        if name in self.values:
            return self.values[name]
        if self.parent:
            return self.parent.read(name)
        if name.const_value is None:
            raise ModelError(f"The model uses {name.name!r}, which nothing in it produces.")
        self.define(name, constant(array_of(name.const_value)))
        return self.values[name]

    def stored(self, name: ir.Value, value: Any = None) -> Any:
        """It, or a `value` like it, in 16-bit floats again if the graph has it in those."""
        value = self.read(name) if value is None else value
        dtype = self.halves.get(name, _HALVES.get(name.dtype or 0))
        if name.dtype == ir.DataType.FLOAT or dtype is None:
            return value
        return map_leaves(lambda x: cast(x, dtype) if x.dtype == FLOAT32 else x, value, Tensor)

    def _half_made_by(self, node: ir.Node) -> DType | None:
        """Files need not declare types, so they follow from an attribute or from the inputs."""
        for attribute in map(node.attributes.data.get, ("to", "dtype", "output_dtype")):
            if attribute and attribute.type == ir.AttributeType.INT and attribute.value:
                return _HALVES.get(attribute.value)
        sources = node.inputs[1:] if node.op_type == "CastLike" else node.inputs
        return next((self.halves[x] for x in sources if x in self.halves), None)

    def run(self, node: ir.Node, node_id: str) -> None:
        inputs = [self.read(value) if value else None for value in node.inputs]
        del inputs[_count_present(node.inputs) :]
        count, half = _count_present(node.outputs), self._half_made_by(node)
        with setting(current_node, node_id), _blaming(node, node_id, self.values):
            result = self._apply(node, inputs, count)
            results = result if isinstance(result, tuple) else (result,)
            if len(results) < count:
                raise ValueError(f"it has {count} outputs, but its operator gives {len(results)}")
            for name, value in zip(node.outputs, results, strict=False):
                if not isinstance(value, Tensor | list | dict | None):
                    raise TypeError(f"it must give Tensors, not a {type(value).__name__}")
                if half is not None and FLOAT32 in _dtypes(value):
                    self.halves[name] = half
                self.define(name, value)

    def call(self, body: ir.Graph | ir.Function, inputs: Sequence[Any]) -> tuple[Any, ...]:
        """Runs a subgraph or function in this scope, which is a fresh one."""
        for index, name in enumerate(body.inputs):
            if index < len(inputs) or name.const_value is None:
                self.values[name] = inputs[index] if index < len(inputs) else None
        for node in body:
            self.run(node, current_node.get())
        return tuple(self.read(name) for name in body.outputs)

    def _apply(self, node: ir.Node, inputs: list[Any], output_count: int) -> Any:
        attributes = {
            name: self.arguments[a.ref_attr_name] if a.ref_attr_name else a
            for name, a in node.attributes.items()
            if not a.ref_attr_name or a.ref_attr_name in self.arguments
        }
        found = resolve(self.model, node, self.opsets)
        if found is None:
            raise NotImplementedError(f"the operator {node.op_type}")
        if not isinstance(found, ir.Function):
            kinds: Any = tuple([x.dtype if isinstance(x, Tensor) else type(x) for x in inputs])
            if fault := input_fault(
                node.domain, node.op_type, opset_of(self.opsets, node.domain), kinds
            ):
                raise TypeError(fault)
        if isinstance(found, Operator):
            keywords = {
                name: _Subgraph(self, a.value)
                if a.type == ir.AttributeType.GRAPH
                else plain_value(a)
                for name, a in attributes.items()
            }
            if found.extras:
                extras = {
                    "output_count": output_count,
                    "declared_shape": shape_of(node.outputs[0]),
                    "doc_string": node.doc_string,
                    "node": node,
                    "halves": [self.halves.get(x) for x in node.inputs if x],
                    "own_graph": lambda given, y: walk(Graph(self.model), given, [y])[y],
                }
                keywords.update((name, extras[name]) for name in found.extras)
            return found.function(*inputs, **keywords)

        if not isinstance(found, ir.Function):
            found = specified_body(found, node, attributes, inputs)
        defaults = {name: a for name, a in found.attributes.items() if a.value is not None}
        opsets = {**self.opsets, **found.opset_imports}
        inner = Scope(self.model, opsets, arguments={**defaults, **attributes}, parent=self)
        return inner.call(found, inputs)


@dataclass
class _Subgraph:
    scope: Scope
    graph: ir.Graph

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        return replace(self.scope, parent=self.scope, values={}).call(self.graph, inputs)

    def empty_outputs(self, *examples: Any) -> list[Any]:
        def empty(value: ir.Value, traced: Any) -> Tensor:
            if isinstance(traced, Tensor):
                return constant(np.zeros([0, *traced.shape], traced.dtype))
            sizes = [size if isinstance(size, int) else 0 for size in shape_of(value) or ()]
            return constant(np.zeros([0, *sizes], (value.dtype or ir.DataType.FLOAT).numpy()))

        results: Sequence[Any] = [None] * len(self.graph.outputs)
        if examples:
            blanks = map_leaves(lambda x: Tensor(x.shape, x.dtype), list(examples), Tensor)
            with (
                suppress(ValueNeeded, WorkbenchError),
                setting(current_mode, None),
                setting(tracing, True),
                setting(rolling, True),
            ):
                results = self(*blanks)
        return list(map(empty, self.graph.outputs, results))


def _count_present(values: Sequence[ir.Value | None]) -> int:
    """Up to the last one that has a name."""
    return max((index + 1 for index, value in enumerate(values) if value and value.name), default=0)


class _OutOfMemoryError(ModelError):
    """A node's values do not fit."""


@contextmanager
def _blaming(node: ir.Node, node_id: str, values: dict[ir.Value, Any]) -> Iterator[None]:
    """Names the node in whatever its operator raises."""
    where = f"Node {node_id!r} ({node.op_type})"
    try:
        yield
    except NotImplementedError as error:
        raise ModelError(f"{where} needs what is not supported: {error}.") from None
    except ShapeError as error:
        raise ModelError(
            f"{where} cannot run: {error}. Check that the inputs have the sizes for which the "
            "model was exported."
        ) from None
    except (MemoryError, _OutOfMemoryError, KeyboardInterrupt) as error:
        # A notebook keeps its last traceback, which would keep all that filled the memory.
        values.clear()
        clear_frames(error.__traceback__)
        if isinstance(error, MemoryLimitError):
            raise _OutOfMemoryError(f"{where} cannot run. {error}") from None
        if isinstance(error, MemoryError):
            raise _OutOfMemoryError(f"{where} needs more memory than there is: {error}") from None
        raise
    except WorkbenchError:
        raise
    except RecursionError:  # a subgraph that a function takes as an attribute can hold itself
        raise ModelError(
            f"{where} nests calls and subgraphs deeper than the limit of {MAX_NESTING}."
        ) from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise ModelError(
            f"{where} has inputs or attributes that its operator does not allow: {error}"
        ) from error


def _dtypes(value: Any) -> list[DType]:
    """Without reading a lazy sequence's items, which would unroll the loop that fills it."""
    if isinstance(value, RowsOf | Growing):
        value = value.stack if isinstance(value, RowsOf) else value.last
    return [x.dtype for x in leaves(value, Tensor)]
