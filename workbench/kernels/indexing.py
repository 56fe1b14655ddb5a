"""Moves slices between a table (outer, size, inner) and a list (outer, count, inner), by index.

All views are dense. The indices were checked to lie between -size and size - 1.
"""

from typing import NamedTuple

from workbench.kernels.codegen.target import LANES
from workbench.kernels.kernel import (
    Bytes,
    Floats,
    Instruction,
    Integers,
    ceil_div,
    chunk_size,
    kernel,
)
from workbench.kernels.simd import copy_bytes, count_blocks, least, load, store
from workbench.kernels.views import View


class GatherArgs(NamedTuple):
    table: Bytes
    indices: Integers
    result: Bytes
    size: int
    picks: int
    slice_bytes: int
    slices: int
    slices_per_chunk: int


@kernel
def gather(args: GatherArgs, chunk: int, scratch: Floats) -> None:
    first = chunk * args.slices_per_chunk
    for i in range(first, least(first + args.slices_per_chunk, args.slices)):
        row = i // args.picks * args.size + args.indices[i % args.picks] % args.size
        source = args.table + row * args.slice_bytes
        copy_bytes(args.result + i * args.slice_bytes, source, args.slice_bytes)


def gather_slices(table: View, indices: View, result: View) -> Instruction:
    outer, size, inner = table.shape
    slices, slice_bytes = outer * indices.size, inner * table.dtype.itemsize
    per_chunk = chunk_size(slices, 60 + slice_bytes / 8)
    args = GatherArgs(table, indices, result, size, indices.size, slice_bytes, slices, per_chunk)
    return Instruction(gather, args, ceil_div(slices, per_chunk))


class ScatterArgs(NamedTuple):
    slices: Floats
    indices: Integers
    table: Floats
    size: int
    picks: int
    inner: int
    strips: int  # a strip is one vector's width of one outer entry: no two add to the same place
    strips_per_chunk: int


@kernel
def scatter_add(args: ScatterArgs, chunk: int, scratch: Floats) -> None:
    per_entry = count_blocks(args.inner, LANES)
    first = chunk * args.strips_per_chunk
    for strip in range(first, least(first + args.strips_per_chunk, args.strips)):
        entry, column = strip // per_entry, strip % per_entry * LANES
        width = args.inner - column
        for i in range(args.picks):
            source = args.slices + (entry * args.picks + i) * args.inner + column
            row = entry * args.size + args.indices[i] % args.size
            place = args.table + row * args.inner + column
            store(place, width, load(place, width, LANES, 0) + load(source, width, LANES, 0))


def add_slices(slices: View, indices: View, table: View) -> Instruction:
    outer, size, inner = table.shape
    strips = outer * ceil_div(inner, LANES)
    per_chunk = chunk_size(strips, 40 * indices.size)
    args = ScatterArgs(slices, indices, table, size, indices.size, inner, strips, per_chunk)
    return Instruction(scatter_add, args, ceil_div(strips, per_chunk))
