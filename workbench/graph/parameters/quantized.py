"""Finds the weights that a quantiser has stored as codes. They count, but are no parameters.

This reads no weight. `analysis/parameters/dequantizing.py` gives the numbers of one.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

import onnx_ir as ir

from workbench.arrays import Shape
from workbench.graph.flows import Flows, is_rearrangement
from workbench.graph.nodes import constant_of
from workbench.graph.parameters.aliases import is_made_up, module_of
from workbench.graph.types import format_shape

# For each input that can be a weight: the places of its scales and of its zero point, and the axis
# along which those may vary. A bias counts in the product of two scales.
_Places = tuple[tuple[int, ...], int | None, int]
_UNSCALED: _Places = (), None, 0
_ELEMENTWISE: dict[int, _Places] = {0: ((1,), 2, 0), 3: ((4,), 5, 0)}
_LINEAR: dict[str, dict[int, _Places]] = {
    "Conv": {1: _UNSCALED},
    "ConvInteger": {1: ((), 3, 0)},
    "DequantizeLinear": {0: ((1,), 2, 1)},
    "DynamicQuantizeLSTM": {1: ((8,), 9, 0), 2: ((10,), 11, 0)},
    "DynamicQuantizeMatMul": {1: ((2,), 3, -1)},
    "Gemm": {0: _UNSCALED, 1: _UNSCALED},
    "MatMul": {0: _UNSCALED, 1: _UNSCALED},
    "MatMulInteger": {0: ((), 2, -2), 1: ((), 3, -1)},
    "MatMulIntegerToFloat": {1: ((3,), 5, -1)},
    "QAttention": {1: ((4,), 7, -1)},
    "QEmbedLayerNormalization": {i: ((i + 6,), i + 11, 0) for i in range(2, 7)},
    "QGemm": {3: ((4,), 5, -1), 6: ((1, 4), None, -1)},
    "QLinearAdd": _ELEMENTWISE,
    "QLinearConv": {3: ((4,), 5, 0), 8: ((1, 4), None, 0)},
    "QLinearMatMul": {0: ((1,), 2, -2), 3: ((4,), 5, -1)},
    "QLinearMul": _ELEMENTWISE,
}
# These have formats of their own. The place of the codes, and those of what else decodes them.
_PACKED = {
    "GatherBlockQuantized": (0, (2, 3)),
    "MatMulBnb4": (1, (2,)),
    "MatMulNBits": (1, (2, 3, 4)),
}
_SUFFIX = re.compile(r"(_Transposed)?(_quantized|(_DQ)?_Q[248](G\d+)?|_Bnb4)?$")


@dataclass(frozen=True)
class QuantizedWeight:
    codes: ir.TensorProtocol
    shape: Shape
    """Of the numbers that the codes stand for."""
    code_type: str
    """Such as "int4" or "nf4"."""
    node: ir.Node
    """The one that decodes it."""
    operands: tuple[ir.Value | None, ...] = ()
    """What else decodes it. Unless it is packed, a zero point and then the scale's factors."""
    axis: int = 0
    block_size: int = 0
    factor: float = 1.0
    alias: str | None = None

    @property
    def is_packed(self) -> bool:
        """Whether it has a format of its operator's own."""
        return self.node.op_type in _PACKED and bool(self.operands)

    @property
    def is_scaled(self) -> bool:
        """If not, the file does not say what one step of a code is worth."""
        return self.is_packed or len(self.operands) > 1

    @property
    def grouping(self) -> str:
        """Which numbers share a scale, unless all do."""
        if self.block_size:
            return f"blocks of {self.block_size:,}"
        return "per channel" if self.is_scaled and any(_size(x) > 1 for x in self.operands) else ""

    @property
    def storage(self) -> str:
        """As in "int4, blocks of 32"."""
        return f"{self.code_type}, {self.grouping}".removesuffix(", ")

    def __str__(self) -> str:
        return f"{self.code_type} {format_shape(self.shape)}, {self.grouping}".removesuffix(", ")


def quantized_weights(graph: ir.Graph, flows: Flows) -> dict[str, QuantizedWeight]:
    found = {}
    for name, value in graph.initializers.items():
        codes = value.const_value
        if codes is None or not len(codes.shape) or codes.dtype.is_string():
            continue
        if codes.dtype.is_integer() or codes.dtype.bitwidth <= 8:
            readings = (_read(value, codes, *use) for use in flows.uses(value, _passes))
            if weight := max(filter(None, readings), key=lambda x: x.is_scaled, default=None):
                found[name] = replace(weight, alias=_alias(value, weight, flows))
    counts = Counter(weight.alias for weight in found.values())
    return {n: x if counts[x.alias] == 1 else replace(x, alias=None) for n, x in found.items()}


def float_name(name: str) -> str:
    """Quantisers add a suffix to the name of whatever they replace, as in `weight_quantized`."""
    return _SUFFIX.sub("", name, 1)


def _passes(node: ir.Node, index: int) -> bool:
    is_lookup = node.op_type == "Gather" and index == 0
    return is_lookup or (is_rearrangement(node, index) and node.op_type != "DequantizeLinear")


def _alias(value: ir.Value, weight: QuantizedWeight, flows: Flows) -> str | None:
    reader = next(flows.uses(value), None) if is_made_up(value.name or "") else None
    module = module_of(reader[0]) if reader else ""
    return f"{module}.{'weight' if len(weight.shape) > 1 else 'bias'}" if module else None


def _read(
    value: ir.Value, codes: ir.TensorProtocol, node: ir.Node, index: int
) -> QuantizedWeight | None:
    plain = QuantizedWeight(codes, tuple(codes.shape.numpy()), str(codes.dtype.numpy()), node)
    is_direct = node.inputs[index] is value
    if node.op_type in _PACKED and index == _PACKED[node.op_type][0]:
        weight = _packed(plain) if is_direct else plain
    elif index in _LINEAR.get(node.op_type, ()):
        if not codes.dtype.is_integer() and _LINEAR[node.op_type][index] == _UNSCALED:
            return None
        weight = _linear(plain, index)
    else:
        return None
    known = all(x is None or constant_of(x) is not None for x in weight.operands)
    # After a lookup or a reshape, the scales' axes need not be those of the stored codes.
    lines_up = is_direct or all(_size(x) == 1 for x in weight.operands)
    return weight if known and lines_up else plain


def _packed(plain: QuantizedWeight) -> QuantizedWeight:
    node, bits = plain.node, _setting(plain.node, "bits", 4)
    operands = tuple(_input(node, place) for place in _PACKED[node.op_type][1])
    shape = [_setting(node, "K", 0), _setting(node, "N", 0)]
    if node.op_type == "MatMulBnb4":
        code_type = "nf4" if _setting(node, "quant_type", 0) else "fp4"
        shape = shape if _setting(node, "transB", 1) else shape[::-1]
    else:  # without a zero point, the middle code is zero
        code_type = f"{'uint' if operands[1] else 'int'}{bits}"
    if node.op_type == "GatherBlockQuantized":
        shape = list(plain.shape)
        if plain.code_type == "uint8":
            shape[-1] *= 8 // max(bits, 1)
        else:
            code_type = plain.code_type
    block = _setting(node, "block_size", 128)
    return replace(
        plain, shape=tuple(shape), code_type=code_type, operands=operands, block_size=block
    )


def _linear(plain: QuantizedWeight, index: int) -> QuantizedWeight:
    node = plain.node
    places, zero, axis = _LINEAR[node.op_type][index]
    scales = [_input(node, place) for place in places]
    if node.op_type in ("ConvInteger", "MatMulInteger"):
        scales = later_scaling(node, node.inputs[1 - index])[0]
    if node.op_type == "QGemm" and index == 3 and _setting(node, "transB", 0):
        axis = 0
    weight = replace(plain, operands=(_input(node, zero), *filter(None, scales)), axis=axis)
    if node.op_type == "DequantizeLinear":
        block = _setting(node, "block_size", 0)
        return replace(weight, axis=_setting(node, "axis", 1), block_size=block)
    if node.op_type == "QGemm" and index == 6 and (alpha := node.attributes.get("alpha")):
        return replace(weight, factor=alpha.value or 0.0)
    return weight


def later_scaling(
    product: ir.Node, activation: ir.Value | None
) -> tuple[list[ir.Value | None], ir.Value | None]:
    """Both operands' scales multiply an integer product. These are the weight's, and the result."""
    quantizer = activation.producer() if activation else None
    if quantizer is None or not quantizer.op_type.endswith("QuantizeLinear"):
        return [], None
    is_dynamic = quantizer.op_type == "DynamicQuantizeLinear"
    other = next(iter((quantizer.outputs if is_dynamic else quantizer.inputs)[1:]), None)
    value, factors = product.outputs[0], list[ir.Value | None]()
    while len(uses := list(value.uses())) == 1 and (node := uses[0].node).op_type in (
        "Cast",
        "Mul",
    ):
        factors += _factors(node.inputs[1 - uses[0].idx], other) if node.op_type == "Mul" else ()
        if other in factors and len(factors) > 1:
            factors.remove(other)
            return factors, node.outputs[0]
        value = node.outputs[0]
    return [], None


def _factors(value: ir.Value | None, whole: ir.Value | None) -> Iterator[ir.Value | None]:
    node = value.producer() if value and value is not whole else None
    if node and node.op_type == "Mul":
        yield from node.inputs
    else:
        yield value


def _input(node: ir.Node, place: int | None) -> ir.Value | None:
    value = node.inputs[place] if place is not None and place < len(node.inputs) else None
    return value if value and value.name else None


def _setting(node: ir.Node, name: str, default: int) -> int:
    attribute = node.attributes.get(name)
    return attribute.value if attribute and isinstance(attribute.value, int) else default


def _size(value: ir.Value | None) -> int:
    tensor = constant_of(value) if value else None
    return 1 if tensor is None else prod(tensor.shape.numpy())
