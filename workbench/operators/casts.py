"""Operators that change a tensor's type."""

import numpy as np
import onnx_ir as ir

from workbench.arrays import BOOL, Array
from workbench.operators.registry import operator
from workbench.primitives.conversion import convert
from workbench.primitives.opaque import in_numpy
from workbench.primitives.tensor import Tensor


@operator("Cast", since=1)
def cast_1(x: Tensor, *, to: str) -> Tensor:
    return cast(x, to=ir.DataType[to.upper()])


@operator("Cast", since=6)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return convert(x, ir.DataType(to).numpy(), saturate=bool(saturate), round_mode=round_mode)


@operator("CastLike", since=15)
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return convert(x, like.dtype, saturate=bool(saturate), round_mode=round_mode)


@operator("BitCast", since=26)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    source, target = ir.DataType.from_numpy(x.dtype), ir.DataType(to)
    if source.bitwidth != target.bitwidth:
        raise ValueError(f"{source.name} and {target.name} differ in their number of bits")
    dtype = target.numpy()

    def reinterpret(array: Array) -> Array:
        if dtype == BOOL:  # kernels and NumPy expect 0 or 1
            return array.view(np.uint8).astype(BOOL)
        if target.bitwidth < 8:
            array = array.view(np.uint8) & np.uint8(2**target.bitwidth - 1)
        return array.view(dtype)

    return x if source == target else in_numpy(reinterpret, x, shape=x.shape, dtype=dtype)
