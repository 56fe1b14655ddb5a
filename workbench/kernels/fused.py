"""Runs an elementwise expression in one pass over views of any strides.

A *loop* over a 2-D block is generated for each expression, whatever the shapes. One numba kernel
walks the remaining axes and calls it.
"""

from collections.abc import Sequence
from enum import Enum
from math import prod
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from workbench.arrays import DType, round_up
from workbench.kernels import expressions
from workbench.kernels.codegen import library
from workbench.kernels.codegen.pointers import Pointer, first_lanes
from workbench.kernels.codegen.target import LANES
from workbench.kernels.codegen.values import INT64, Value, builder, emitting, integer, loop, splat
from workbench.kernels.expressions import Expression
from workbench.kernels.kernel import (
    Floats,
    Instruction,
    Integers,
    address_of,
    call_address,
    ceil_div,
    chunk_size,
    integers_at,
    kernel,
)
from workbench.kernels.simd import count_blocks, least
from workbench.kernels.views import View, merged_axes


class Access(Enum):
    """How an operand moves along a row."""

    REPEATED = 0
    UNIT = 1
    STRIDED = 2


class Loop(NamedTuple):
    """`loop(addresses, strides, rows, columns)`: the inputs come first, then the outputs.

    `strides` holds each operand's bytes between columns, then each operand's bytes between rows.
    """

    expression: Expression
    dtypes: tuple[DType, ...]
    accesses: tuple[Access, ...]

    def generate(self) -> tuple[str, str]:
        function = ir.Function(ir.Module(), ir.FunctionType(INT64, [INT64] * 4), "loop")
        with emitting(ir.IRBuilder(function.append_basic_block())):
            self._emit(*map(Value, function.args))
            builder().ret(INT64(0))
        return str(function.module), function.name

    def _emit(self, addresses: Value, strides: Value, rows: Value, columns: Value) -> None:
        count = len(self.dtypes)
        bases = [Pointer.at(addresses, INT64)[i] for i in range(count)]
        steps = [Pointer.at(strides, INT64)[i] for i in range(2 * count)]
        whole = columns - (columns & (LANES - 1))
        with loop(0, rows) as row:
            operands = [
                _Row(base + row * steps[count + i], steps[i], self.dtypes[i], self.accesses[i])
                for i, base in enumerate(bases)
            ]
            with loop(0, whole, LANES) as column:
                self._emit_vector(operands, column, None)
            with builder().if_then((whole < columns).ir):
                self._emit_vector(operands, whole, first_lanes(columns - whole, LANES))

    def _emit_vector(self, operands: Sequence["_Row"], column: Value, mask: Value | None) -> None:
        # All loads come before any store, so an output may overwrite an input.
        count = len(operands) - len(self.expression.outputs)
        inputs = [operand.load(column, mask) for operand in operands[:count]]
        results = expressions.evaluate(self.expression, inputs, self.dtypes[:count])
        for operand, result in zip(operands[count:], results, strict=True):
            operand.store(column, mask, result)


class _Row:
    """One operand within one row of a loop."""

    def __init__(self, address: Value, step: Value, dtype: DType, access: Access) -> None:
        self.address, self.step, self.access = address, step, access
        self.first = Pointer.at(address, expressions.stored_type(dtype))
        self.repeated = splat(self.first[0], LANES) if access is Access.REPEATED else None

    def load(self, column: Value, mask: Value | None) -> Value:
        if self.access is Access.STRIDED:
            return self._at(column).gather(self.step, mask or first_lanes(integer(LANES), LANES))
        return self.repeated or (self.first + column).load(LANES, mask)

    def store(self, column: Value, mask: Value | None, vector: Value) -> None:
        if self.access is Access.STRIDED:
            self._at(column).scatter(vector, self.step, mask or first_lanes(integer(LANES), LANES))
        else:
            (self.first + column).store(vector, mask)

    def _at(self, column: Value) -> Pointer:
        return Pointer.at(self.address + column * self.step, self.first.element)


class FusedArgs(NamedTuple):
    loop: int
    addresses: Integers
    operands: int
    axes: int  # fastest first: columns, rows, and any others
    sizes: Integers
    strides: Integers  # (axes, operands), in bytes
    block_columns: int
    block_rows: int
    blocks: int
    blocks_per_chunk: int


@kernel
def fused(args: FusedArgs, chunk: int, scratch: Floats) -> None:
    corner = integers_at(address_of(scratch))
    columns, rows, count = args.sizes[0], args.sizes[1], args.operands
    if args.blocks == 1:
        call_address(args.loop, (args.addresses, args.strides, rows, columns))
        return
    across, down = count_blocks(columns, args.block_columns), count_blocks(rows, args.block_rows)
    first = chunk * args.blocks_per_chunk
    for block in range(first, least(first + args.blocks_per_chunk, args.blocks)):
        left = block % across * args.block_columns
        top = block // across % down * args.block_rows
        for i in range(count):
            corner[i] = args.addresses[i] + left * args.strides[i] + top * args.strides[count + i]
        plane = block // (across * down)
        for axis in range(2, args.axes):
            index, plane = plane % args.sizes[axis], plane // args.sizes[axis]
            for i in range(count):
                corner[i] += index * args.strides[axis * count + i]
        height = least(args.block_rows, rows - top)
        width = least(args.block_columns, columns - left)
        call_address(args.loop, (corner, args.strides, height, width))


def map_elements(
    expression: Expression, inputs: Sequence[View], outputs: Sequence[View]
) -> Instruction:
    """The outputs share a shape that is not empty, and are walked in the first one's order."""
    order = outputs[0].order
    views = [view.broadcast(outputs[0].shape).transposed(order) for view in (*inputs, *outputs)]
    axes = merged_axes(views[0].shape, [view.strides for view in views])[::-1]
    # A missing axis has one element, so any stride serves. Outputs must not count as repeated.
    axes += [(1, (0,) * len(inputs) + (1,) * len(outputs))] * (2 - len(axes))
    sizes = [size for size, _ in axes]
    dtypes = tuple(view.dtype for view in views)
    accesses = tuple(Access(step) if step in (0, 1) else Access.STRIDED for step in axes[0][1])
    body = Loop(expression, dtypes, accesses)

    memory_cycles = 2 * accesses.count(Access.UNIT) + LANES * accesses.count(Access.STRIDED)
    cycles = (expressions.cycles_per_vector(expression) + memory_cycles) / LANES
    columns, rows = sizes[:2]
    block_columns = round_up(chunk_size(columns, cycles), 4 * LANES)
    row_cycles = cycles * round_up(min(columns, block_columns), LANES)
    block_rows = chunk_size(rows, row_cycles)
    blocks = ceil_div(columns, block_columns) * ceil_div(rows, block_rows) * prod(sizes[2:])
    per_chunk = chunk_size(blocks, 100 + block_rows * row_cycles)
    args = FusedArgs(
        loop=library.address_of(repr(body), body.generate),
        addresses=views,
        operands=len(views),
        axes=len(axes),
        sizes=sizes,
        strides=np.array([steps for _, steps in axes]) * [dtype.itemsize for dtype in dtypes],
        block_columns=block_columns,
        block_rows=block_rows,
        blocks=blocks,
        blocks_per_chunk=per_chunk,
    )
    return Instruction(fused, args, ceil_div(blocks, per_chunk))
