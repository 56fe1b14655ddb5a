"""Copies the right-hand operand of a product into panels, the layout that `matmul` reads."""

from math import prod
from typing import NamedTuple

from workbench.arrays import FLOAT32, Array, Shape, aligned_zeros, round_up
from workbench.kernels.codegen.pointers import Pointer, first_lanes
from workbench.kernels.codegen.staging import staged
from workbench.kernels.codegen.target import LANES
from workbench.kernels.codegen.values import Value, select, shuffle
from workbench.kernels.grids import Grid
from workbench.kernels.kernel import Floats, Instruction, Integers, ceil_div, chunk_size, kernel
from workbench.kernels.matmul import PANEL, Panels
from workbench.kernels.simd import count_blocks, least, load, store
from workbench.kernels.views import View


def packed_shape(shape: Shape) -> Shape:
    """(matrices, panels, depth, width). The depth is padded so that it packs in whole squares."""
    *batch, depth, columns = shape
    width = min(PANEL, round_up(columns, LANES))
    return prod(batch), ceil_div(columns, PANEL), round_up(depth, LANES), width


def as_panels(packed: View) -> Panels:
    return Panels(
        packed, Grid(packed, row_axes=2).batch_offsets, packed.strides[1], packed.strides[2]
    )


def pack_constant(b: Array) -> Array:
    """What the kernel below gives, for weights that are packed once while planning."""
    packed = aligned_zeros(packed_shape(b.shape), FLOAT32)
    matrices = b.reshape(-1, *b.shape[-2:])
    for panel, left in enumerate(range(0, b.shape[-1], PANEL)):
        columns = matrices[:, :, left : left + PANEL]
        packed[:, panel, : columns.shape[1], : columns.shape[2]] = columns
    return packed


@staged
def transpose_square(
    source: Pointer, source_stride: Value, lines: Value, length: Value, to: Pointer, stride: Value
) -> None:
    """Writes LANES × LANES elements transposed, reading only `lines` lines of `length`."""
    mask = first_lanes(length, LANES)
    starts = (source + select(lines > i, i, lines - 1) * source_stride for i in range(LANES))
    square = [start.load(LANES, mask) for start in starts]
    # Interleaving the upper half of the lines with the lower, log2(LANES) times, transposes.
    half = LANES // 2
    zips = [[lane for i in range(s, s + half) for lane in (i, i + LANES)] for s in (0, half)]
    for _ in range(LANES.bit_length() - 1):
        square = [shuffle(square[i], square[i + half], z) for i in range(half) for z in zips]
    for i, line in enumerate(square):
        (to + stride * i).store(line)


class PackArgs(NamedTuple):
    source: Floats
    packed: Floats
    batch_offsets: Integers
    depth: int
    columns: int
    row_stride: int
    column_stride: int
    width: int
    strips: int  # a strip is LANES rows of a panel
    strips_per_chunk: int


@kernel
def pack(args: PackArgs, chunk: int, scratch: Floats) -> None:
    per_panel = count_blocks(args.depth, LANES)
    panels = count_blocks(args.columns, PANEL)
    first = chunk * args.strips_per_chunk
    for strip in range(first, least(first + args.strips_per_chunk, args.strips)):
        top = strip % per_panel * LANES
        left = strip // per_panel % panels * PANEL
        matrix = args.source + args.batch_offsets[strip // (per_panel * panels)]
        rows = least(args.depth - top, LANES)
        for column in range(left, least(left + PANEL, args.columns), LANES):
            source = matrix + top * args.row_stride + column * args.column_stride
            to = args.packed + strip * LANES * args.width + (column - left)
            columns = args.columns - column
            if args.column_stride == 1:
                for row in range(rows):
                    line = load(source + row * args.row_stride, columns, LANES, 0)
                    store(to + row * args.width, LANES, line)
            else:
                transpose_square(source, args.column_stride, columns, rows, to, args.width)


def pack_cycles(b: View) -> float:
    return prod(packed_shape(b.shape[-2:])) * (0.25 if b.is_unit(-1) else 0.6)


def pack_panels(b: View, packed: View) -> Instruction:
    """`b` has unit stride along its rows or its columns."""
    strips = prod(packed.shape[:-1]) // LANES
    per_chunk = chunk_size(strips, LANES * packed.shape[-1] / 2)
    args = PackArgs(
        source=b,
        packed=packed,
        batch_offsets=View.of(Grid(b).batch_offsets),
        depth=b.shape[-2],
        columns=b.shape[-1],
        row_stride=b.strides[-2],
        column_stride=1 if b.is_unit(-1) else b.strides[-1],
        width=packed.shape[-1],
        strips=strips,
        strips_per_chunk=per_chunk,
    )
    return Instruction(pack, args, ceil_div(strips, per_chunk))
