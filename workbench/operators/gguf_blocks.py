"""DequantizePacked: weights in the block formats of GGUF files.

A decoder takes the fields of a block, each as an array with one row for each block.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.arrays import FLOAT32, Array, DType
from workbench.operators.registry import operator
from workbench.primitives.elementwise import cast
from workbench.primitives.opaque import in_numpy
from workbench.primitives.tensor import ShapeError, Tensor

_NONLINEAR = np.array(
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.int8
)
_DOUBLED_FLOAT4 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], np.int8)


def _codes(octets: Array, bits: int, run: int = 1) -> Array:
    """Within each run of bytes, the lowest field of every byte comes first, then the next."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields = (octets.reshape(len(octets), -1, 1, run) >> shifts) & (2**bits - 1)
    return np.asarray(fields.reshape(len(octets), -1), np.int8)


def _times(scales: Array, codes: Array) -> Array:
    """Each scale times its equal share of the codes."""
    shares = codes.reshape(*scales.shape, -1)
    return np.asarray(scales.astype(FLOAT32)[..., None] * shares).reshape(codes.shape)


def _affine(scale: Array, minimum: Array, scales: Array, minima: Array, codes: Array) -> Array:
    offsets = np.repeat(_times(minimum, minima), codes.shape[1] // minima.shape[1], 1)
    return np.asarray(_times(_times(scale, scales), codes) - offsets)


def _five_bits(high: Array, low: Array) -> Array:
    return np.asarray(_codes(low, 4, 16) + 16 * _codes(high, 1))


def _q2_k(groups: Array, codes: Array, scale: Array, minimum: Array) -> Array:
    return _affine(scale, minimum, groups & 15, groups >> 4, _codes(codes, 2, 32))


def _q3_k(high: Array, low: Array, scales_low: Array, scales_high: Array, scale: Array) -> Array:
    scales = _codes(scales_low, 4, 8) + 16 * _codes(scales_high, 2, 4) - 32
    return _times(_times(scale, scales), _codes(low, 2, 32) + 4 * _codes(high, 1, 32) - 4)


def _q4_k(scale: Array, minimum: Array, groups: Array, low: Array, high: Array | int = 0) -> Array:
    # Of eight 6-bit scales and minima, the last four borrow the top bits of the first four's bytes.
    first_scales, first_minima, shared = np.split(groups, 3, 1)
    scales, minima = (
        np.hstack([first & 63, nibbles + 16 * (first >> 6)])
        for first, nibbles in [(first_scales, shared & 15), (first_minima, shared >> 4)]
    )
    return _affine(scale, minimum, scales, minima, _codes(low, 4, 32) + 16 * high)


def _q5_k(scale: Array, minimum: Array, groups: Array, high: Array, low: Array) -> Array:
    return _q4_k(scale, minimum, groups, low, _codes(high, 1, 32))


def _q6_k(low: Array, high: Array, scales: Array, scale: Array) -> Array:
    return _times(_times(scale, scales), _codes(low, 4, 64) + 16 * _codes(high, 2, 32) - 32)


def _iq4_xs(scale: Array, scales_high: Array, scales_low: Array, codes: Array) -> Array:
    scales = _codes(scales_low, 4) + 16 * _codes(scales_high, 2) - 32
    return _times(_times(scale, scales), _NONLINEAR[_codes(codes, 4, 16)])


def _tq1_0(first: Array, second: Array, third: Array, scale: Array) -> Array:
    # A byte is a fraction of 256 in base 3. Tripling it, with wrap-around, brings the next digit.
    runs = [(first, 5), (second, 5), (third, 4)]
    fractions = np.hstack([run * 3**digit for run, digits in runs for digit in range(digits)])
    return _times(scale, fractions.astype(np.int16) * 3 // 256 - 1)


def _mxfp4(exponent: Array, codes: Array) -> Array:
    return _times(2.0 ** (exponent - 128.0), _DOUBLED_FLOAT4[_codes(codes, 4, 16)])


def _nvfp4(scales: Array, codes: Array) -> Array:
    exponent, mantissa = (scales >> 3) & 15, scales & 7
    halves = (mantissa + 8 * (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - 11.0)
    return _times(np.where(scales == 127, 0, halves), _DOUBLED_FLOAT4[_codes(codes, 4, 8)])


class _Format(NamedTuple):
    elements: int
    fields: str
    decode: Callable[..., Array]

    @property
    def block(self) -> DType:
        return np.dtype(self.fields)

    def __call__(self, payload: Array) -> Array:
        blocks = np.ascontiguousarray(payload).view(self.block)
        fields = (blocks[name].reshape(len(blocks), -1) for name in self.block.names or ())
        return self.decode(*fields)


# As in the specification, d is a block's scale, m its minimum, h the high bits and q the codes.
_FORMATS = {
    "gguf:q4_0": _Format(32, "<f2,16u1", lambda d, q: _times(d, _codes(q, 4, 16) - 8)),
    "gguf:q4_1": _Format(32, "<f2,<f2,16u1", lambda d, m, q: _times(d, _codes(q, 4, 16)) + m),
    "gguf:q5_0": _Format(32, "<f2,4u1,16u1", lambda d, h, q: _times(d, _five_bits(h, q) - 16)),
    "gguf:q5_1": _Format(
        32, "<f2,<f2,4u1,16u1", lambda d, m, h, q: _times(d, _five_bits(h, q)) + m
    ),
    "gguf:q8_0": _Format(32, "<f2,32i1", _times),
    "gguf:q8_1": _Format(32, "<f2,<f2,32i1", lambda d, _, q: _times(d, q)),
    "gguf:q2_k": _Format(256, "16u1,64u1,<f2,<f2", _q2_k),
    "gguf:q3_k": _Format(256, "32u1,64u1,8u1,4u1,<f2", _q3_k),
    "gguf:q4_k": _Format(256, "<f2,<f2,12u1,128u1", _q4_k),
    "gguf:q5_k": _Format(256, "<f2,<f2,12u1,32u1,128u1", _q5_k),
    "gguf:q6_k": _Format(256, "128u1,64u1,16i1,<f2", _q6_k),
    "gguf:q8_k": _Format(256, "<f4,256i1,32u1", lambda d, q, _: _times(d, q)),
    "gguf:iq4_nl": _Format(32, "<f2,16u1", lambda d, q: _times(d, _NONLINEAR[_codes(q, 4, 16)])),
    "gguf:iq4_xs": _Format(256, "<f2,2u1,4u1,128u1", _iq4_xs),
    "gguf:tq1_0": _Format(256, "32u1,16u1,4u1,<f2", _tq1_0),
    "gguf:tq2_0": _Format(256, "64u1,<f2", lambda q, d: _times(d, _codes(q, 2, 32) - 1)),
    "gguf:mxfp4": _Format(32, "u1,16u1", _mxfp4),
    "gguf:nvfp4": _Format(64, "4u1,32u1", _nvfp4),
    "gguf:q1_0": _Format(128, "<f2,16u1", lambda d, q: _times(d, 2 * _codes(q, 1) - 1)),
    "gguf:q2_0": _Format(64, "<f2,16u1", lambda d, q: _times(d, _codes(q, 2) - 1)),
}


@operator("DequantizePacked", since=29)
def dequantize_packed(
    x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Tensor:
    if format not in _FORMATS:
        raise NotImplementedError(f"the packed format {format!r}")
    layout = _FORMATS[format]
    if not shape or min(shape) < 0 or shape[-1] % layout.elements:
        raise ShapeError(f"the rows of {list(shape)} are not whole blocks of {layout.elements}")
    length = prod(shape) // layout.elements * layout.block.itemsize
    if x.shape != (length,) or x.dtype != np.uint8:
        raise ShapeError(f"{list(shape)} takes {length} bytes, but the payload is {x}")

    def decode(payload: Array) -> Array:
        return layout(payload).reshape(shape) if length else np.zeros(shape, FLOAT32)

    return cast(in_numpy(decode, x, shape=shape, dtype=FLOAT32), ir.DataType(output_dtype).numpy())
