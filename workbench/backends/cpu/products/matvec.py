"""A matrix times a vector, where a register tile would be nearly all padding."""

from typing import NamedTuple

from workbench.backends.cpu.codegen.simd import count_blocks, least, load, splat, sum_lanes
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.kernel import Floats, Instruction, ceil_div, chunk_size, kernel
from workbench.compiler.views import View

_STEP = 2 * LANES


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
    """Takes a row from each quarter of the chunk at once: four streams arrive sooner than one."""
    first = chunk * args.rows_per_chunk
    last = least(first + args.rows_per_chunk, args.rows) - 1
    quarter, stride = count_blocks(last + 1 - first, 4), args.row_stride
    for a in range(first, first + quarter):
        b = least(a + quarter, last)  # where rows run out, the last is computed again
        c, d = least(b + quarter, last), least(b + 2 * quarter, last)
        sum_a = sum_b = sum_c = sum_d = splat(0, _STEP)
        for k in range(0, args.depth, _STEP):
            left, column = args.depth - k, args.matrix + k
            factors = load(args.vector + k, left, _STEP, 0)
            sum_a += load(column + a * stride, left, _STEP, 0) * factors
            sum_b += load(column + b * stride, left, _STEP, 0) * factors
            sum_c += load(column + c * stride, left, _STEP, 0) * factors
            sum_d += load(column + d * stride, left, _STEP, 0) * factors
        args.result[a], args.result[b] = sum_lanes(sum_a), sum_lanes(sum_b)
        args.result[c], args.result[d] = sum_lanes(sum_c), sum_lanes(sum_d)


def multiply_vector(matrix: View, vector: View, result: View) -> Instruction:
    """The matrix's rows have unit stride; the vector and the result are dense."""
    rows, depth = matrix.shape
    per_chunk = chunk_size(rows, 10 + depth / 4)
    args = MatvecArgs(matrix, vector, result, rows, depth, matrix.strides[0], per_chunk)
    return Instruction(matvec, args, ceil_div(rows, per_chunk))
