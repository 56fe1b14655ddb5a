"""A matrix times a vector, where a register tile would be nearly all padding."""

from typing import NamedTuple

from workbench.kernels.codegen.target import LANES
from workbench.kernels.kernel import Floats, Instruction, ceil_div, chunk_size, kernel
from workbench.kernels.simd import least, load, splat, sum_lanes
from workbench.kernels.views import View

_STEP = 4 * LANES  # four independent sums hide the latency of each


class MatvecArgs(NamedTuple):
    matrix: Floats
    vector: Floats
    result: Floats
    rows: int
    depth: int
    row_stride: int
    rows_per_chunk: int


@kernel
def matvec(args: MatvecArgs, chunk: int, scratch: Floats) -> None:
    first = chunk * args.rows_per_chunk
    for row in range(first, least(first + args.rows_per_chunk, args.rows)):
        line = args.matrix + row * args.row_stride
        total = splat(0, _STEP)
        for k in range(0, args.depth, _STEP):
            left = args.depth - k
            total += load(line + k, left, _STEP, 0) * load(args.vector + k, left, _STEP, 0)
        args.result[row] = sum_lanes(total)


def multiply_vector(matrix: View, vector: View, result: View) -> Instruction:
    """The matrix's rows have unit stride; the vector and the result are dense."""
    rows, depth = matrix.shape
    per_chunk = chunk_size(rows, 10 + depth / 4)
    args = MatvecArgs(matrix, vector, result, rows, depth, matrix.strides[0], per_chunk)
    return Instruction(matvec, args, ceil_div(rows, per_chunk))
