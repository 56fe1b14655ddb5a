"""Runs an elementwise expression in one pass over views of any strides, and sums on the way.

A loop over a 2-D block is generated for each expression, whatever the shapes. One numba kernel
walks the remaining axes and calls it.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from workbench.arrays import FLOAT32, round_up
from workbench.backends.cpu.codegen.simd import count_blocks, least, splat, store
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.elementwise import operations
from workbench.backends.cpu.elementwise.loops import Access, Loop
from workbench.backends.cpu.kernel import (
    Floats,
    Instruction,
    Integers,
    address_of,
    call_address,
    ceil_div,
    chunk_size,
    floats_at,
    integers_at,
    kernel,
    overwrites,
)
from workbench.compiler.expressions import Expression
from workbench.compiler.views import Order, View, merged_axes
from workbench.sizes.arithmetic import is_symbolic, late, late_fields, seems_large, typically

# A float32 sum of more terms, one after another, would drift.
_MAX_TERMS = 512
_WORTH_STREAMING = 1 << 15  # elements
_LARGE_BUFFER = 1 << 18  # bytes
_THIN_PART = 4  # a view of at most one in so many of its buffer's bytes
_FEW_LANES = 4  # a gather that fills at most one in so many


class FusedArgs(NamedTuple):
    loop: int
    addresses: Integers
    operands: int
    partial_sums: Integers  # per operand: the bytes of a chunk's own row of column sums, or 0
    axes: int  # fastest first: columns, rows, and any others
    sizes: Integers
    strides: Integers  # (axes, operands), in bytes
    block_columns: int
    block_rows: int
    blocks: int
    blocks_per_chunk: int


@kernel
def fused(args: FusedArgs, chunk: int, scratch: Floats) -> None:
    columns, rows, count = args.sizes[0], args.sizes[1], args.operands
    origin = integers_at(address_of(scratch))
    corner = origin + count
    for i in range(count):
        origin[i] = args.addresses[i] + chunk * args.partial_sums[i]
        if args.partial_sums[i]:
            for column in range(0, columns, LANES):
                store(floats_at(origin[i]) + column, columns - column, splat(0, LANES))
    if args.blocks == 1:
        call_address(args.loop, (origin, args.strides, rows, columns))
        return
    across, down = count_blocks(columns, args.block_columns), count_blocks(rows, args.block_rows)
    first = chunk * args.blocks_per_chunk
    for block in range(first, least(first + args.blocks_per_chunk, args.blocks)):
        left = block % across * args.block_columns
        top = block // across % down * args.block_rows
        for i in range(count):
            corner[i] = origin[i] + left * args.strides[i] + top * args.strides[count + i]
        plane = block // (across * down)
        for axis in range(2, args.axes):
            index, plane = plane % args.sizes[axis], plane // args.sizes[axis]
            for i in range(count):
                corner[i] += index * args.strides[axis * count + i]
        height = least(args.block_rows, rows - top)
        width = least(args.block_columns, columns - left)
        call_address(args.loop, (corner, args.strides, height, width))


def _access(view: View, stride: int) -> Access:
    streams = stride == 1 and not view.repeats and seems_large(view.size, _WORTH_STREAMING)
    return Access.STREAMED if streams else Access.by_stride(stride)


def _cycles(view: View, access: Access) -> int:
    """What a vector costs. A thin part of a large buffer, such as a border, is in no cache."""
    if access is Access.REPEATED:
        return 0
    nbytes = view.size * view.dtype.itemsize
    if typically(_is_thin_part, nbytes, view.buffer.nbytes):
        return 2 * LANES
    return LANES if access is Access.STRIDED else 2


def _is_thin_part(nbytes: int, buffer_bytes: int) -> bool:
    return buffer_bytes >= max(_LARGE_BUFFER, _THIN_PART * nbytes)


class _Blocks(NamedTuple):
    columns: int
    rows: int
    total: int
    per_chunk: int
    chunks: int


@late
@lru_cache(1024)  # the segments of a graph have many in common
def _blocks(cycles: float, sums: bool, sums_columns: bool, *sizes: int) -> _Blocks:
    """`cycles` is the cost of one element."""
    columns, rows, *planes = sizes
    block_columns = columns if sums else round_up(chunk_size(columns, cycles), 4 * LANES)
    row_cycles = cycles * round_up(min(columns, block_columns), LANES)
    most_rows = _MAX_TERMS if sums_columns else prod(sizes)
    block_rows = min(chunk_size(rows, row_cycles), most_rows)
    blocks = ceil_div(columns, block_columns) * ceil_div(rows, block_rows) * prod(planes)
    per_chunk = min(chunk_size(blocks, 100 + block_rows * row_cycles), most_rows // block_rows)
    return _Blocks(block_columns, block_rows, blocks, per_chunk, ceil_div(blocks, per_chunk))


def _gathers_few(columns: tuple[int, Sequence[int]], rows: tuple[int, Sequence[int]]) -> bool:
    """Whether to go down the columns instead: a gather costs the same, however few its lanes."""
    (width, steps), (height, _) = columns, rows
    return _FEW_LANES * width <= min(height, LANES) and not set(steps) <= {0, 1}


class Sweep:
    """A walk over views of one shape, which is not empty, along as few axes as they allow.

    The `sums` have size 1 on the axes that they fold.
    """

    def __init__(
        self,
        inputs: Sequence[View],
        outputs: Sequence[View],
        sums: Sequence[View],
        shape: Sequence[int],
        order: Order,
    ) -> None:
        self._views = [
            v.broadcast(tuple(shape)).transposed(order) for v in (*inputs, *outputs, *sums)
        ]
        axes = merged_axes(self._views[0].shape, [view.strides for view in self._views])[::-1]
        # A missing axis has one element, so any stride serves. Outputs must not count as repeated.
        lacking = (0,) * len(inputs) + (1,) * len(outputs) + (0,) * len(sums)
        self._axes = axes + [(1, lacking)] * (2 - len(axes))
        columns, rows = self._axes[:2]
        if not sums and typically(_gathers_few, columns, rows):
            self._axes[:2] = rows, columns
        self._sizes = [size for size, _ in self._axes]
        plain = len(inputs) + len(outputs)
        self._accesses = list(map(_access, self._views[:plain], self._axes[0][1]))
        self._overwrites = overwrites(self._views[: len(inputs)], self._views[len(inputs) : plain])
        self.sums = [self._sum_access(plain + index) for index in range(len(sums))]
        """For each sum, how the loop can take it, or None if it cannot."""

    def _sum_access(self, operand: int) -> Access | None:
        along, *across = [steps[operand] for size, steps in self._axes if size > 1] or [0]
        by_columns, by_rows = along == 1 and not any(across), not along and all(across)
        if not across or not (by_columns or by_rows) or self._sizes[0] > _MAX_TERMS * LANES:
            return None
        return Access.COLUMN_SUM if by_columns else Access.ROW_SUM

    def run(self, expression: Expression) -> tuple[Instruction, dict[int, View]]:
        """The instruction, and by index of the sum, any (1, chunks, columns) still to be folded."""
        views, columns, first_sum = list(self._views), self._sizes[0], len(self._accesses)
        accesses = (*self._accesses, *filter(None, self.sums))
        cycles = operations.cycles_per_vector(expression) + sum(map(_cycles, views, accesses))
        kind = bool(self.sums), Access.COLUMN_SUM in accesses
        blocks = late_fields(_blocks(cycles / LANES, *kind, *self._sizes))
        chunks = blocks.chunks

        partials = {}
        for index, access in enumerate(self.sums):
            if access is Access.COLUMN_SUM and (is_symbolic(chunks) or chunks > 1):
                views[first_sum + index] = partials[index] = View.fresh(
                    (1, chunks, columns), FLOAT32
                )
        dtypes = tuple(view.dtype for view in views)
        args = FusedArgs(
            loop=Loop(expression, dtypes, accesses).address,
            addresses=views,
            operands=len(views),
            partial_sums=[columns * FLOAT32.itemsize * (x is Access.COLUMN_SUM) for x in accesses],
            axes=len(self._axes),
            sizes=self._sizes,
            strides=[
                n * x.itemsize
                for _, steps in self._axes
                for n, x in zip(steps, dtypes, strict=True)
            ],
            block_columns=blocks.columns,
            block_rows=blocks.rows,
            blocks=blocks.total,
            blocks_per_chunk=blocks.per_chunk,
        )
        name = " ".join(expression.names + ["sum"] * bool(self.sums)) or "copy"
        return Instruction(fused, args, chunks, self._overwrites, name), partials


def map_elements(
    expression: Expression, inputs: Sequence[View], outputs: Sequence[View]
) -> Instruction:
    """A sweep without sums. The outputs share a shape, and the first one's layout leads."""
    return Sweep(inputs, outputs, (), outputs[0].shape, outputs[0].order).run(expression)[0]
