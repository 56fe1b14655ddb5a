"""Moves slices between a table (outer, size, inner) and a list (outer, count, inner), by index.

All views are dense. The indices were checked to lie between -size and size - 1.
"""

from typing import NamedTuple

from workbench.backends.cpu.codegen.simd import copy_bytes, count_blocks, least, load, store
from workbench.backends.cpu.codegen.staging import inline
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.kernel import (
    Bytes,
    Floats,
    Instruction,
    Integers,
    ceil_div,
    chunk_size,
    kernel,
)
from workbench.compiler.views import View


@inline
def _from_front(index: int, size: int) -> int:
    return index + size if index < 0 else index


class SinglesArgs(NamedTuple):
    """For slices of one 4-byte element, which are too short for vectors."""

    table: Floats
    indices: Integers
    elements: Floats
    size: int
    picks: int
    total: int
    per_chunk: int


@kernel
def gather_singles(args: SinglesArgs, chunk: int, scratch: Floats) -> None:
    first = chunk * args.per_chunk
    stop = least(first + args.per_chunk, args.total)
    for entry in range(first // args.picks, count_blocks(stop, args.picks)):
        start = entry * args.picks
        source, destination = args.table + entry * args.size, args.elements + start
        for i in range(first - start if first > start else 0, least(stop - start, args.picks)):
            destination[i] = source[_from_front(args.indices[i], args.size)]


@kernel
def scatter_add_singles(args: SinglesArgs, chunk: int, scratch: Floats) -> None:
    """A chunk holds whole outer entries, so that no two add to the same place."""
    first = chunk * args.per_chunk
    stop = least(first + args.per_chunk, args.total)
    for entry in range(first // args.picks, stop // args.picks):
        source, destination = args.elements + entry * args.picks, args.table + entry * args.size
        for i in range(args.picks):
            destination[_from_front(args.indices[i], args.size)] += source[i]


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
        row = i // args.picks * args.size + _from_front(args.indices[i % args.picks], args.size)
        source = args.table + row * args.slice_bytes
        copy_bytes(args.result + i * args.slice_bytes, source, args.slice_bytes)


def gather_slices(table: View, indices: View, result: View) -> Instruction:
    outer, size, inner = table.shape
    slices, slice_bytes = outer * indices.size, inner * table.dtype.itemsize
    if slice_bytes == 4:
        per_chunk = chunk_size(slices, 3)
        singles = SinglesArgs(table, indices, result, size, indices.size, slices, per_chunk)
        return Instruction(gather_singles, singles, ceil_div(slices, per_chunk))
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
            row = entry * args.size + _from_front(args.indices[i], args.size)
            place = args.table + row * args.inner + column
            store(place, width, load(place, width, LANES, 0) + load(source, width, LANES, 0))


def add_slices(slices: View, indices: View, table: View) -> Instruction:
    outer, size, inner = table.shape
    if inner == 1:
        per_chunk = chunk_size(outer, 5 * indices.size) * indices.size
        singles = SinglesArgs(table, indices, slices, size, indices.size, slices.size, per_chunk)
        return Instruction(scatter_add_singles, singles, ceil_div(slices.size, per_chunk))
    strips = outer * ceil_div(inner, LANES)
    per_chunk = chunk_size(strips, 40 * indices.size)
    args = ScatterArgs(slices, indices, table, size, indices.size, inner, strips, per_chunk)
    return Instruction(scatter_add, args, ceil_div(strips, per_chunk))
