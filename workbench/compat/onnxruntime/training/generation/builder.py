"""Adds nodes to a model, through values that can be used in arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from workbench.arrays import Array
from workbench.graph.io.preparing import graphs_in

MICROSOFT = "com.microsoft"
_AXES_AS_INPUT = 18  # the opset from which every reduction takes them so

Dims: TypeAlias = tuple[int | str | None, ...]
"""Each a size, a name that stands for one size throughout the graph, or unknown."""
Operand: TypeAlias = "Value | float | Sequence[int] | Array | None"
"""A Python float becomes a float32 constant, and ints become int64."""


class NoGradientError(Exception):
    """This use of an operator cannot be differentiated. The message says why."""


@dataclass(frozen=True)
class Value:
    name: str
    builder: Builder

    @property
    def element_type(self) -> int:
        """UNDEFINED if it is unknown, or if the value is no tensor."""
        return self.builder.type_of(self.name).tensor_type.elem_type

    @property
    def dims(self) -> Dims | None:
        """What is known of the shape before the graph runs."""
        tensor = self.builder.type_of(self.name).tensor_type
        if not tensor.HasField("shape"):
            return None
        return tuple(dim.dim_value or dim.dim_param or None for dim in tensor.shape.dim)

    @property
    def rank(self) -> int:
        if (dims := self.dims) is None:
            raise NoGradientError(f"the number of axes of {self.name!r} cannot be inferred")
        return len(dims)

    @property
    def fixed(self) -> Array | None:
        """The content, if this is a constant."""
        tensor = self.builder.constants.get(self.name)
        return None if tensor is None else numpy_helper.to_array(tensor)

    def op(self, operator: str, *others: Operand, **attributes: Any) -> Value:
        """Applies an operator whose first input is this value."""
        return self.builder.op(operator, self, *others, **attributes)

    def shape(self) -> Value:
        return self.op("Shape")

    def sizes(self, axes: Sequence[int]) -> Value:
        return self.shape().op("Gather", list(axes))

    def like(self, other: Value) -> Value:
        return self.op("Reshape", other.shape())

    def filled(self, number: float) -> Value:
        return self.shape().op("ConstantOfShape", value=numpy_helper.from_array(_array([number])))

    def as_float(self) -> Value:
        return self.op("Cast", to=TensorProto.FLOAT)

    def where(self, chosen: Operand, otherwise: Operand = 0.0) -> Value:
        return self.op("Where", chosen, otherwise)

    def sum(self, axes: Sequence[int] | None = None, *, keepdims: int = 1) -> Value:
        return self.op("ReduceSum", None if axes is None else list(axes), keepdims=keepdims)

    def mean(self, axes: Sequence[int]) -> Value:
        if self.builder.opset >= _AXES_AS_INPUT:
            return self.op("ReduceMean", list(axes))
        return self.op("ReduceMean", axes=list(axes))

    def __add__(self, other: Operand) -> Value:
        return self.op("Add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.op("Sub", other)

    def __rsub__(self, other: Operand) -> Value:
        return self.builder.op("Sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self if isinstance(other, float) and other == 1 else self.op("Mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.op("Div", other)

    def __neg__(self) -> Value:
        return self.op("Neg")

    def __gt__(self, other: Operand) -> Value:
        return self.op("Greater", other)

    def __lt__(self, other: Operand) -> Value:
        return self.op("Less", other)


class Builder:
    """Changes `model` in place. Types and shapes are those known when it was made."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.graph = graph = model.graph
        self.opset = next(entry.version for entry in model.opset_import if not entry.domain)
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.constants[node.output[0]] = node.attribute[0].t
        self._types = {
            name: helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
            for name, tensor in self.constants.items()
        }
        self._types |= {v.name: v.type for v in [*graph.output, *graph.value_info, *graph.input]}
        self.scope = "onnx"
        """What the names of new nodes and values begin with."""
        self._taken = {name for inner in graphs_in(graph) for name in _names(inner)}
        self._numbers = count(1)
        self._shared: dict[tuple[str, tuple[int, ...], bytes], Value] = {}

    def __getitem__(self, name: str) -> Value:
        return Value(name, self)

    def __contains__(self, name: str) -> bool:
        return name in self._taken

    def type_of(self, name: str) -> onnx.TypeProto:
        return self._types.get(name, onnx.TypeProto())

    def fresh_name(self, hint: str) -> str:
        while (name := f"{self.scope}::{hint}::{next(self._numbers)}") in self._taken:
            continue
        self._taken.add(name)
        return name

    def add_input(self, name: str, element_type: int, dims: Dims | None) -> Value:
        self.graph.input.append(helper.make_tensor_value_info(name, element_type, dims))
        self._types[name] = self.graph.input[-1].type
        self._taken.add(name)
        return self[name]

    def constant(self, content: float | Sequence[int] | Array) -> Value:
        array = _array(content)
        key = array.dtype.str, array.shape, array.tobytes()
        if key not in self._shared:
            self._shared[key] = self[self.fresh_name("constant")]
            self.graph.initializer.append(numpy_helper.from_array(array, self._shared[key].name))
        return self._shared[key]

    def op(self, operator: str, *inputs: Operand, **attributes: Any) -> Value:
        return self.ops(operator, inputs, [True], **attributes)[0]

    def ops(
        self,
        operator: str,
        inputs: Sequence[Operand],
        outputs: Sequence[bool | str],
        **attributes: Any,
    ) -> list[Value]:
        """Each output is wanted, unwanted or named. An unwanted one comes back with no name."""
        made = [self.fresh_name(operator) if x is True else x or "" for x in outputs]
        read = [self._name_of(operand) for operand in inputs]
        while read and not read[-1]:
            read.pop()
        name = self.fresh_name(operator)
        self.graph.node.append(helper.make_node(operator, read, made, name, **attributes))
        return [self[name] for name in made]

    def _name_of(self, operand: Operand) -> str:
        if operand is None:
            return ""
        return (operand if isinstance(operand, Value) else self.constant(operand)).name


def _array(content: float | Sequence[float] | Array) -> Array:
    if isinstance(content, np.ndarray):
        return content
    array = np.asarray(content)
    return array.astype(np.float32 if array.size and array.dtype.kind == "f" else np.int64)


def _names(graph: onnx.GraphProto) -> set[str]:
    names = {name for node in graph.node for name in (node.name, *node.output)}
    return names | {x.name for x in graph.input} | {x.name for x in graph.initializer}
