"""The numbers that a quantised weight stands for, by the code of the operator that reads it."""

from collections.abc import Callable, Mapping
from math import prod

import numpy as np
import onnx_ir as ir

from workbench.arrays import FLOAT32, Array
from workbench.errors import ModelError
from workbench.graph.nodes import array_of, constant_of, plain_value
from workbench.graph.parameters.quantized import QuantizedWeight
from workbench.limits import require_memory
from workbench.operators.ort.low_bit import block_quantized_table, bnb4_weights, nbits_weights
from workbench.operators.quantization import dequantize_linear, zero_of
from workbench.primitives.conversion import convert
from workbench.primitives.movement import reshape
from workbench.primitives.quantization.rounding import levels_of
from workbench.primitives.tensor import ShapeError, Tensor, constant

_UNPACKERS: dict[str, Callable[..., Tensor]] = {
    "GatherBlockQuantized": block_quantized_table,
    "MatMulBnb4": bnb4_weights,
    "MatMulNBits": nbits_weights,
}


def dequantized(weight: QuantizedWeight, parameters: Mapping[str, Array]) -> Array:
    """As float32. `parameters` has the present values of those parts that train."""

    def current(name: str | None, stored: ir.TensorProtocol) -> Tensor:
        tensor = constant(parameters[name] if name and name in parameters else array_of(stored))
        return tensor if stored.dtype.is_integer() else convert(tensor, FLOAT32)

    def operand(value: ir.Value | None) -> Tensor | None:
        stored = constant_of(value) if value else None
        return None if value is None or stored is None else current(value.name, stored)

    name = weight.codes.name
    require_memory(prod(weight.shape) * FLOAT32.itemsize, f"The dequantised {name!r}")
    codes, operands = current(name, weight.codes), [*map(operand, weight.operands)]
    try:
        decode = _unpacked if weight.is_packed else _scaled
        return np.asarray(decode(weight, codes, *operands).numpy(), FLOAT32)
    except (NotImplementedError, ShapeError, TypeError, ValueError) as error:
        raise ModelError(f"The weight {name!r} cannot be dequantised: {error}.") from error


def _unpacked(weight: QuantizedWeight, *stored: Tensor | None) -> Tensor:
    coding = {name: plain_value(each) for name, each in weight.node.attributes.items()}
    coding.pop("gather_axis", None)
    return _UNPACKERS[weight.node.op_type](*stored, **coding)


def _scaled(
    weight: QuantizedWeight, codes: Tensor, zero: Tensor | None = None, *scales: Tensor | None
) -> Tensor:
    factors = [scale for scale in scales if scale is not None]
    if weight.block_size:
        layout = {"axis": weight.axis, "block_size": weight.block_size}
        return dequantize_linear(codes, factors[0], zero, **layout)

    def aligned(x: Tensor) -> Tensor:
        if x.size == 1:
            return reshape(x, ())
        if weight.node.op_type == "DynamicQuantizeLSTM":  # by direction, and perhaps by unit
            return reshape(x, (x.shape[0], 1, -1))
        if x.ndim > 1 and weight.node.op_type != "ConvInteger":
            return x
        return reshape(x, [x.size, *[1] * (codes.ndim - 1 - weight.axis % codes.ndim)])

    numbers = levels_of(codes) - aligned(zero_of(zero))
    for scale in factors:
        numbers = numbers * aligned(scale)
    return numbers * weight.factor if weight.factor != 1 else numbers
