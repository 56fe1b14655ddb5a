"""Values of a graph that can be used in arithmetic, which adds nodes to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from workbench.arrays import FLOAT32, INT64, Array
from workbench.graph.building import Builder
from workbench.graph.types import shape_of

MICROSOFT = "com.microsoft"

Dims: TypeAlias = tuple[int | str | None, ...]
"""Each a size, a name that stands for one size throughout the graph, or unknown."""
Operand: TypeAlias = "GraphValue | float | Sequence[int] | Array | None"
"""A Python float becomes a float32 constant, and ints become int64."""


class NoGradientError(Exception):
    """This use of an operator cannot be differentiated. The message says why."""


@dataclass(frozen=True)
class GraphValue:
    ir: ir.Value
    scope: NameScope

    @property
    def dims(self) -> Dims | None:
        """What is known of the shape before the graph runs."""
        return shape_of(self.ir)

    @property
    def rank(self) -> int:
        if (dims := self.dims) is None:
            raise NoGradientError(f"the number of axes of {self.ir.name!r} cannot be inferred")
        return len(dims)

    @property
    def fixed(self) -> Array | None:
        """The content, if this is a constant."""
        tensor = ir.convenience.get_const_tensor(self.ir)
        return None if tensor is None else tensor.numpy()

    def op(self, operator: str, *others: Operand, **attributes: Any) -> GraphValue:
        """Applies an operator whose first input is this value."""
        return self.scope.op(operator, self, *others, **attributes)

    def shape(self) -> GraphValue:
        return self.op("Shape")

    def sizes(self, axes: Sequence[int]) -> GraphValue:
        return self.shape().op("Gather", axes)

    def like(self, other: GraphValue) -> GraphValue:
        return self.op("Reshape", other.shape())

    def filled(self, number: float) -> GraphValue:
        return self.shape().op("ConstantOfShape", value=ir.tensor(np.array([number], FLOAT32)))

    def as_float(self) -> GraphValue:
        return self.op("Cast", to=ir.DataType.FLOAT)

    def where(self, chosen: Operand, otherwise: Operand = 0.0) -> GraphValue:
        return self.op("Where", chosen, otherwise)

    def sum(self, axes: Sequence[int] | None = None, *, keepdims: int = 1) -> GraphValue:
        return self.op("ReduceSum", axes, keepdims=keepdims)

    def mean(self, axes: Sequence[int]) -> GraphValue:
        return self.op("ReduceMean", axes=list(axes))

    def __add__(self, other: Operand) -> GraphValue:
        return self.op("Add", other)

    def __sub__(self, other: Operand) -> GraphValue:
        return self.op("Sub", other)

    def __rsub__(self, other: Operand) -> GraphValue:
        return self.scope.op("Sub", other, self)

    def __mul__(self, other: Operand) -> GraphValue:
        return self if isinstance(other, float) and other == 1 else self.op("Mul", other)

    def __truediv__(self, other: Operand) -> GraphValue:
        return self.op("Div", other)

    def __neg__(self) -> GraphValue:
        return self.op("Neg")

    def __gt__(self, other: Operand) -> GraphValue:
        return self.op("Greater", other)

    def __lt__(self, other: Operand) -> GraphValue:
        return self.op("Less", other)


class NameScope:
    """Arithmetic on its values adds nodes whose names begin with `name`."""

    def __init__(self, builder: Builder, name: str) -> None:
        self.builder, self.name = builder, name

    def __getitem__(self, value: ir.Value) -> GraphValue:
        return GraphValue(value, self)

    def constant(self, content: float | Sequence[int] | Array) -> GraphValue:
        if not isinstance(content, np.ndarray):
            content = np.array(content, FLOAT32 if isinstance(content, float) else INT64)
        return self[self.builder.shared(f"{self.name}/constant", content)]

    def op(self, operator: str, *inputs: Operand, **attributes: Any) -> GraphValue:
        return self.ops(operator, inputs, 1, **attributes)[0]

    def ops(
        self, operator: str, inputs: Sequence[Operand], outputs: int, **attributes: Any
    ) -> list[GraphValue]:
        read = [x if isinstance(x, GraphValue | None) else self.constant(x) for x in inputs]
        while read and read[-1] is None:
            read.pop()
        given = (x.ir if x else None for x in read)
        node = self.builder.add(self.name, operator, *given, **attributes)
        return [self[self.builder.output(node, index)] for index in range(outputs)]
