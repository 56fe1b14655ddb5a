"""Products and lookups whose weights are quantised in blocks, to as few as two bits."""

from math import gcd

import numpy as np

from workbench.arrays import FLOAT32, INT64
from workbench.operators.operands import present
from workbench.operators.ort.registration import ort_operator
from workbench.primitives import elementwise as ew
from workbench.primitives.indexing import Gather, gather
from workbench.primitives.movement import expand_dims, full, reshape
from workbench.primitives.quantization.packed import Dequantize, unpack_bits
from workbench.primitives.quantization.rounding import levels_of
from workbench.primitives.tensor import ShapeError, Tensor, constant, normalize_axis

_INT8 = 4  # as an accuracy_level. float32 meets all the others
_FP4 = 0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4
# Quantiles of a normal distribution, from QLoRA (Dettmers and others, 2023).
_NF4 = (
    *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
)
_CODEBOOKS = {0: (*_FP4, *(-level for level in _FP4)), 1: _NF4}


def _require_blocks(bits: int, block_size: int) -> None:
    if bits not in (2, 4, 8):
        raise NotImplementedError(f"codes of {bits} bits")
    if block_size < 16 or block_size & (block_size - 1):
        raise ValueError(f"block_size must be a power of two from 16 on, but is {block_size}")


def nbits_weights(
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """The (K, N) matrix of a MatMulNBits."""
    _require_blocks(bits, block_size)
    if weight_prepacked:
        raise NotImplementedError("weights that are packed for one kind of GPU")
    if not codes.size:  # a projection that is left out
        return full((K, N), 0, FLOAT32)
    blocks = -(-K // block_size)
    codes, scales = (
        reshape(codes, (N, blocks * block_size * bits // 8)),
        reshape(scales, (N, blocks)),
    )
    if (zeros := present(zeros)) is None:
        zeros = full((1, 1), 2 ** (bits - 1), FLOAT32)
    elif zeros.dtype == np.uint8:
        zeros = unpack_bits(reshape(zeros, (N, -(-blocks * bits // 8))), bits, 1, blocks)
    else:
        zeros = reshape(zeros, (N, blocks))
    if (groups := present(groups)) is not None:  # each row has a block of its own choice
        groups, block_size = gather(groups, constant(np.arange(K)), 0), 1
        scales, zeros = (x if x.size == 1 else gather(x, groups, 1) for x in (scales, zeros))
    return Dequantize(1, K, block_size, bits, meets_bytes=accuracy_level == _INT8)(
        codes, scales, zeros
    ).T


@ort_operator("MatMulNBits")
def matmul_nbits(
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    **coding: int,
) -> Tensor:
    y = x @ nbits_weights(codes, scales, zeros, groups, **coding)
    return y if (bias := present(bias)) is None else y + reshape(bias, y.shape[-1:])


def bnb4_weights(
    codes: Tensor,
    peaks: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Tensor:
    """The matrix of a MatMulBnb4. Its blocks run on from one row to the next."""
    _require_blocks(4, block_size)
    if quant_type not in _CODEBOOKS:
        raise NotImplementedError(f"the quant_type {quant_type}")
    codes, peaks = reshape(codes, [(N * K + 1) // 2]), reshape(peaks, [-(-N * K // block_size)])
    low_first = ew.bitwise_or(ew.shift_left(codes, 4), ew.shift_right(codes, 4))
    rows, length = (1, N * K) if K % 2 else (N, K)
    block = gcd(length, block_size)
    owners = constant(np.arange(0, N * K, block).reshape(rows, -1) // block_size)
    dequantize = Dequantize(1, length, block, 4, _CODEBOOKS[quant_type])
    weights = dequantize(
        reshape(low_first, (rows, -1)), Gather(0)(peaks, owners), full((1, 1), 0, FLOAT32)
    )
    return reshape(weights, (N, K)).T if transB else reshape(weights, (N, K))


@ort_operator("MatMulBnb4")
def matmul_bnb4(x: Tensor, codes: Tensor, peaks: Tensor, **coding: int) -> Tensor:
    return x @ bnb4_weights(codes, peaks, **coding)


def block_quantized_table(
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    quantize_axis: int = 1,
) -> Tensor:
    """All that a GatherBlockQuantized chooses from."""
    dequantize, stored = _table(codes, scales, zeros, bits, block_size, quantize_axis)
    return dequantize(*stored)


def _table(
    codes: Tensor, scales: Tensor, zeros: Tensor | None, bits: int, block: int, axis: int
) -> tuple[Dequantize, tuple[Tensor, ...]]:
    axis, in_bytes = normalize_axis(axis, codes.ndim), codes.dtype == np.uint8
    length = codes.shape[axis]
    if in_bytes:
        _require_blocks(bits, block)
        if bits < 8 and axis != codes.ndim - 1:
            raise NotImplementedError("packed codes with blocks along another axis than the last")
        length *= 8 // bits
    block = block or length
    blocks = -(-length // block)
    wanted = (*codes.shape[:axis], blocks, *codes.shape[axis + 1 :])
    if ew.broadcast_shapes(scales.shape, wanted) != wanted or scales.shape[axis] != blocks:
        raise ShapeError(f"the scales must have shape {wanted}, not {scales.shape}")
    if (zeros := present(zeros)) is None:
        zeros = full([1] * codes.ndim, 2 ** (bits - 1) * in_bytes, FLOAT32)
    else:
        zeros = reshape(
            unpack_bits(zeros, bits, axis, blocks) if in_bytes else levels_of(zeros), wanted
        )
    return Dequantize(axis, length, block, bits * in_bytes), (codes, scales, zeros)


@ort_operator("GatherBlockQuantized")
def gather_block_quantized(
    codes: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Unlike Gather, it gives zeros for an index that is out of range."""
    dequantize, stored = _table(codes, scales, zeros, bits, block_size, quantize_axis)
    axis, indices = normalize_axis(gather_axis, codes.ndim), ew.cast(indices, INT64)
    size = dequantize.length if axis == dequantize.axis else codes.shape[axis]
    inside = ew.logical_and(indices >= -size, indices < size)
    safe = ew.where(inside, indices, 0)
    if axis == dequantize.axis:
        rows = Gather(axis)(dequantize(*stored), safe)
    else:
        rows = dequantize.gathered(axis, safe, *stored)
    return ew.where(expand_dims(inside, range(axis + 1 - codes.ndim, 0)), rows, 0)
