"""How attention's kernels find one head of an operand."""

from typing import NamedTuple

from workbench.backends.cpu.codegen.staging import inline
from workbench.backends.cpu.kernel import Floats, Integers, address_of, record_reader
from workbench.compiler.views import View


class Heads(NamedTuple):
    """(batch, heads, rows, columns). Only a mask's columns may lie apart."""

    first: Floats
    batch_stride: int
    head_stride: int
    row_stride: int
    column_stride: int


class HeadMatrix(NamedTuple):
    first: Floats
    row_stride: int
    column_stride: int
    present: bool


def heads_of(view: View | None) -> Heads:
    return Heads(0, 0, 0, 0, 0) if view is None else Heads(view, *view.strides)


_read_heads = record_reader(Heads)


@inline
def matrix_of(record: Integers, batch: int, head: int, row: int) -> HeadMatrix:
    """From that row on."""
    x = _read_heads(address_of(record))
    first = x.first + (batch * x.batch_stride + head * x.head_stride + row * x.row_stride)
    return HeadMatrix(first, x.row_stride, x.column_stride, address_of(x.first) != 0)
