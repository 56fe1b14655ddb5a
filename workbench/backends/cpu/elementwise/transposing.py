"""Copies between views whose neighbouring elements lie along different axes, a square at a time."""

from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from workbench.arrays import FLOAT32
from workbench.backends.cpu.codegen.pointers import Pointer, first_lanes
from workbench.backends.cpu.codegen.simd import count_blocks, emit_store, least
from workbench.backends.cpu.codegen.staging import staged
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.codegen.values import Value, builder, select, shuffle
from workbench.backends.cpu.grids import Grid
from workbench.backends.cpu.kernel import (
    Floats,
    Instruction,
    Integers,
    ceil_div,
    chunk_size,
    kernel,
)
from workbench.compiler.views import View, merged_axes
from workbench.sizes.arithmetic import largest, seems_large, smallest

_QUAD = 4  # lanes; shuffles within these, or of whole ones, are cheap on every processor


def _transpose_groups(lines: list[Value], unit: int, group: int) -> list[Value]:
    """Each `group` of lanes forms a square down the lines, whose elements are `unit` lanes wide.

    Interleaving the upper half of the lines with the lower, log2(lines) times, transposes it.
    """
    half = len(lines) // 2
    lanes = np.arange(2 * LANES).reshape(2, LANES // group, len(lines), unit)
    zips = np.array_split(lanes.transpose(1, 2, 0, 3), 2, axis=1)
    for _ in range(half.bit_length()):
        pairs = zip(lines[:half], lines[half:], strict=True)
        lines = [shuffle(*pair, order.ravel().tolist()) for pair in pairs for order in zips]
    return lines


def transposed(square: list[Value]) -> list[Value]:
    """First within each 4 × 4 block, and then the blocks."""
    bands = [_transpose_groups(square[i : i + _QUAD], 1, _QUAD) for i in range(0, LANES, _QUAD)]
    spread = [_transpose_groups(list(lines), _QUAD, LANES) for lines in zip(*bands, strict=True)]
    return [line for band in zip(*spread, strict=True) for line in band]


@staged
def _transpose_square(
    source: Pointer, source_stride: Value, lines: Value, length: Value, to: Pointer, stride: Value
) -> None:
    """Of LANES × LANES elements, touches only `lines` lines of `length`."""
    # Masked stores are very slow on some processors, so whole squares go without.
    with builder().if_else(((lines >= LANES) & (length >= LANES)).ir, likely=True) as (whole, part):
        with whole:
            square = [(source + source_stride * i).load(LANES) for i in range(LANES)]
            for i, line in enumerate(transposed(square)):
                (to + stride * i).store(line)
        with part:
            rows = (select(lines > i, i, lines - 1) for i in range(LANES))
            along = first_lanes(length, LANES)
            square = [(source + source_stride * row).load(LANES, along) for row in rows]
            for i, line in enumerate(transposed(square)):
                with builder().if_then((length > i).ir, likely=True):
                    emit_store(to + stride * i, lines, line)


class TransposeArgs(NamedTuple):
    source: Floats  # (planes, lines, length)
    destination: Floats  # (planes, length, lines)
    source_offsets: Integers
    destination_offsets: Integers
    source_stride: int
    destination_stride: int
    lines: int
    length: int
    strips: int  # a strip of squares runs along the shorter side of a plane
    strips_per_chunk: int


@kernel
def transpose(args: TransposeArgs, chunk: int, scratch: Floats) -> None:
    tall = args.lines >= args.length
    per_plane = count_blocks(args.lines if tall else args.length, LANES)
    first = chunk * args.strips_per_chunk
    for strip in range(first, least(first + args.strips_per_chunk, args.strips)):
        plane, place = strip // per_plane, strip % per_plane * LANES
        source = args.source + args.source_offsets[plane]
        destination = args.destination + args.destination_offsets[plane]
        for step in range(0, least(args.lines, args.length), LANES):
            line, element = (place, step) if tall else (step, place)
            _transpose_square(
                source + line * args.source_stride + element,
                args.source_stride,
                args.lines - line,
                args.length - element,
                destination + element * args.destination_stride + line,
                args.destination_stride,
            )


def transposing_copy(source: View, destination: View) -> Instruction | None:
    """None if the copy is no transposition, or its squares would be mostly empty."""
    if destination.dtype != FLOAT32:
        return None
    views = [
        v.broadcast(destination.shape).transposed(destination.order) for v in (source, destination)
    ]
    *others, (lines, (source_stride, step)) = merged_axes(
        views[0].shape, [view.strides for view in views]
    ) or [(1, (0, 0))]
    along = next((axis for axis in others if axis[1][0] == 1), None)
    if along is None or step != 1 or source_stride in (0, 1):
        return None
    length, (_, destination_stride) = along
    if not seems_large(smallest(lines, LANES) * smallest(length, LANES), 2 * LANES):
        return None

    others = [axis for axis in others if axis is not along]
    sizes = tuple(size for size, _ in others)
    source_offsets, destination_offsets = (
        Grid(replace(view, shape=sizes, strides=tuple(s[i] for _, s in others)), 0, 0).batch_offsets
        for i, view in enumerate(views)
    )
    strips = prod(sizes) * ceil_div(largest(lines, length), LANES)
    per_chunk = chunk_size(strips, 10 * LANES * ceil_div(smallest(lines, length), LANES))
    args = TransposeArgs(
        source=source,
        destination=destination,
        source_offsets=source_offsets,
        destination_offsets=destination_offsets,
        source_stride=source_stride,
        destination_stride=destination_stride,
        lines=lines,
        length=length,
        strips=strips,
        strips_per_chunk=per_chunk,
    )
    return Instruction(transpose, args, ceil_div(strips, per_chunk))
