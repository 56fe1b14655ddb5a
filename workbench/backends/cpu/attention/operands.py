"""The operands of attention, as they are planned and as kernels find one head of them."""

from __future__ import annotations

from typing import NamedTuple

from workbench.backends.cpu.codegen.pointers import Pointer
from workbench.backends.cpu.codegen.values import FLOAT, Number, Value, integer
from workbench.compiler.views import View


class AttentionOperands(NamedTuple):
    """As `Attend` has them. Masks have the scores' shape, and the others' rows unit stride."""

    q: View
    k: View
    v: View
    bias: View | None
    keep: View | None
    scale: float
    void: float
    """The weights of a query that has no softmax: NaN or zero."""


def address_and_strides(view: View | None) -> tuple[View | int, ...]:
    """A kernel's argument for (batch, heads, rows, columns)."""
    return (0,) * 5 if view is None else (view, *view.strides)


class StridedMatrix(NamedTuple):
    first: Pointer
    row_stride: Value
    column_stride: Value

    @classmethod
    def of_head(cls, argument: Pointer, batch: Value, head: Value) -> StridedMatrix:
        """`argument` is from `address_and_strides`."""
        first = Pointer.at(argument[0], FLOAT) + (batch * argument[1] + head * argument[2])
        return cls(first, argument[3], argument[4])

    @classmethod
    def of_rows(cls, first: Pointer, stride: Number) -> StridedMatrix:
        return cls(first, integer(stride), integer(1))

    @property
    def is_present(self) -> Value:
        return ~self.first.address.equals(0)

    @property
    def T(self) -> StridedMatrix:
        return StridedMatrix(self.first, self.column_stride, self.row_stride)

    def row(self, index: Number) -> Pointer:
        return self.first + self.row_stride * index

    def starting_at(self, row: Number, column: Number = 0) -> StridedMatrix:
        return self._replace(first=self.row(row) + self.column_stride * column)
