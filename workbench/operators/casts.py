"""Operators that change a tensor's type."""

import numpy as np
import onnx_ir as ir

from workbench.arrays import BOOL, FLOAT32, Array, DType, is_half
from workbench.operators.registry import operator
from workbench.primitives.conversion import convert
from workbench.primitives.opaque import in_numpy
from workbench.primitives.quantization.rounding import NearestFloat
from workbench.primitives.tensor import Tensor

_CASTS = "Cast", "CastLike", "BitCast"


@operator("Cast", since=1)
def cast_1(x: Tensor, *, to: str, node: ir.Node) -> Tensor:
    return cast(x, to=ir.DataType[to.upper()], node=node)


@operator("Cast", since=6)
def cast(x: Tensor, *, to: int, node: ir.Node, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """16-bit floats are only storage. A cast to them rounds if it is there for nothing else."""
    if not is_half(dtype := ir.DataType(to).numpy()):
        return convert(x, dtype, saturate=bool(saturate), round_mode=round_mode)
    only_rounds = all(reader.op_type in _CASTS for reader in node.outputs[0].consumers())
    return NearestFloat(dtype)(convert(x, FLOAT32)) if only_rounds else convert(x, FLOAT32)


@operator("CastLike", since=15)
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return convert(x, like.dtype, saturate=bool(saturate), round_mode=round_mode)


@operator("BitCast", since=26)
def bit_cast(x: Tensor, *, to: int, node: ir.Node) -> Tensor:
    if x.dtype == FLOAT32 and ir.DataType(to).bitwidth == 16:
        x = convert(x, _half_type_of(node.inputs[0]))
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


def _half_type_of(value: ir.Value | None) -> DType:
    """That of a value which is computed in float32."""
    assert value
    producer = value.producer()
    made = producer.attributes.get_int("to") if producer and producer.op_type in _CASTS else None
    if not (stored := made or value.dtype):
        raise ValueError(f"the file does not say which type {value.name!r} has")
    return ir.DataType(stored).numpy()
