"""Conversions between float32 and the 16-bit floats, which travel as their bits."""

import numpy as np
from llvmlite import ir

from workbench.arrays import DType
from workbench.backends.cpu.codegen.target import TARGET
from workbench.backends.cpu.codegen.values import FLOAT, INT16, INT32, Value, select

_HALF = ir.HalfType()
_REBIAS = (127 - 15) << 23  # from the exponent of one to that of the other
_INFINITY, _HALF_INFINITY, _HALF_NORMAL = 0x7F800000, 0x7C00, 0x0400


def widened(bits: Value, dtype: DType) -> Value:
    if dtype != np.float16:
        return (bits.to(INT32, "zext") << 16).to(FLOAT, "bitcast")
    if TARGET.converts_halves:
        return bits.to(_HALF, "bitcast").to(FLOAT, "fpext")
    wide = bits.to(INT32, "zext")
    size = wide & 0x7FFF
    normal = (size << 13) + select(size < _HALF_INFINITY, size.like(_REBIAS), 2 * _REBIAS)
    denormal = (size.to(FLOAT, "sitofp") * 2**-24).to(INT32, "bitcast")
    return (select(size < _HALF_NORMAL, denormal, normal) | ((wide ^ size) << 16)).to(
        FLOAT, "bitcast"
    )


def narrowed(x: Value, dtype: DType) -> Value:
    """To the nearest, and at a tie to the even one."""
    if dtype == np.float16 and TARGET.converts_halves:
        return x.to(_HALF, "fptrunc").to(INT16, "bitcast")
    bits = x.to(INT32, "bitcast")
    size = bits & 0x7FFFFFFF
    if dtype == np.float16:
        # Adding a half leaves just a denormal's bits at the end of the mantissa, rounded.
        denormal = (abs(x) + 0.5).to(INT32, "bitcast") & 0xFFFF
        normal = select(abs(x) < 2**16, _rounded(size - _REBIAS, 13), _HALF_INFINITY)
        result = select(abs(x) < 2**-14, denormal, normal)
    else:
        result = _rounded(size, 16)
    return (select(size > _INFINITY, 0x7FFF, result) | ((bits >> 16) & 0x8000)).to(INT16, "trunc")


def _rounded(bits: Value, dropped: int) -> Value:
    rounded: Value = (bits + ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)) >> dropped
    return rounded
