"""A model's weights and values as the real numbers that they stand for, under their old names.

Quantisers add a suffix to the name of whatever they replace, as in `weight_quantized`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.analysis.parameters.dequantizing import dequantized
from workbench.analysis.stepping import Stepper
from workbench.arrays import FLOAT32, Array, widened
from workbench.graph.parameters.quantized import float_name
from workbench.operators.quantization import dequantize_linear
from workbench.primitives.tensor import constant

_FOLDED = ("Relu", "Clip")
# Places among an operator's inputs.
_FACTOR_OF_TRANS_B = {"Gemm": 1, "QGemm": 3}


class Weight(NamedTuple):
    read: Callable[[], Array]
    """Only then is it computed, so that a whole model is never held twice."""
    shape: tuple[int, ...]
    node: ir.Node
    """The first that computes with it."""
    storage: str
    """Empty, unless it is quantised."""
    transposed: bool
    """Whether its last two axes are the other way round from those of the plain operator."""
    alias: str | None


class Dequantizer(NamedTuple):
    """How to see a value as later nodes do."""

    source: str
    node: ir.Node
    quantized: bool = False
    convert: Callable[[Array], Array] = widened


def weights_of(side: Stepper) -> dict[str, Weight]:
    """In the order in which they are used."""
    found: dict[str, Weight] = {}
    quantized = side.graph.quantized_weights
    scaling = {x.name for weight in quantized.values() for x in weight.operands if x}
    for node in side.nodes:
        for value in filter(None, node.inputs):
            name, reader = value.name or "", node
            if node.op_type == "DequantizeLinear":
                value = node.outputs[0]
                reader = next(iter(value.consumers()), node)
            if (coded := quantized.get(name)) and coded.is_scaled:
                read, shape = partial(dequantized, coded, side.parameters), coded.shape
            elif name in side.parameters and name not in scaling:
                read, shape = partial(widened, side.parameters[name]), side.parameters[name].shape
            else:
                continue
            storage, alias = coded.storage if coded else "", side.graph.alias_of.get(name)
            weight = Weight(read, shape, reader, storage, _flips(reader, value), alias)
            found.setdefault(float_name(name), weight)
    return found


def readings_of(side: Stepper) -> dict[str, Dequantizer]:
    """Of all values that depend on the inputs."""
    found: dict[str, Dequantizer] = {}
    varying = {side.graph.values[name] for name in side.graph.inputs}
    for node in side.nodes:
        if not varying.intersection(node.inputs) and not _has_subgraph(node):
            continue
        varying.update(node.outputs)
        for value in filter(lambda value: value.name, node.outputs):
            name = value.name or ""
            if rounded := _after_rounding(value):
                found[name] = Dequantizer(rounded, node, quantized=True)
            else:
                found[name] = Dequantizer(name, node)
            stem = name.removesuffix("_quantized")
            if stem not in side.graph.values and (convert := _by_name(side, stem)):
                found[stem] = Dequantizer(name, node, True, convert)
    return found


def as_folded(
    plain: Dequantizer,
    quantized: Dequantizer,
    readings: Mapping[str, Dequantizer],
    twin_of: Callable[[str], Dequantizer | None],
) -> Dequantizer:
    """The result of a layer's activation function, if the quantised model has dropped that.

    Rounding clips anyway. What is left may have the name of either, and is the layer's doing.
    """
    node = plain.node
    if node.op_type in _FOLDED and quantized.node.op_type != node.op_type:
        layer = node.inputs[0].producer() if node.inputs[0] else None
        return plain._replace(node=layer or node)
    readers = [reader for y in node.outputs if y.name == plain.source for reader in y.consumers()]
    if len(readers) != 1 or readers[0].op_type not in _FOLDED:
        return plain
    twin = twin_of(after := readers[0].outputs[0].name or "")
    kept = twin is not None and twin.node.op_type in _FOLDED
    return plain if kept else readings.get(after, plain)._replace(node=node)


def _flips(node: ir.Node, value: ir.Value | None) -> bool:
    if node.op_type == "DynamicQuantizeLSTM":
        return any(value is weight for weight in node.inputs[1:3])
    place = _FACTOR_OF_TRANS_B.get(node.op_type)
    return bool(place and node.inputs[place] is value and node.attributes.get_int("transB"))


def _has_subgraph(node: ir.Node) -> bool:
    return any(a.type == ir.AttributeType.GRAPH for a in node.attributes.values())


def _after_rounding(value: ir.Value) -> str | None:
    for op_type in ("QuantizeLinear", "DequantizeLinear"):
        readers = value.consumers()
        if value.is_graph_output() or {node.op_type for node in readers} != {op_type}:
            return None
        value = readers[0].outputs[0]
    return value.name


def _stored(side: Stepper, value: ir.Value | None) -> Array | None:
    if value is None or value.const_value is None:
        return None
    name = value.name or ""
    return side.parameters[name] if name in side.parameters else value.const_value.numpy()


def _by_name(side: Stepper, stem: str) -> Callable[[Array], Array] | None:
    named = (side.graph.values.get(f"{stem}_{part}") for part in ("scale", "zero_point"))
    scale, zero = (_stored(side, value) for value in named)
    return None if scale is None or zero is None else partial(_real, scale, zero)


def _real(scale: Array, zero: Array, levels: Array) -> Array:
    operands = (constant(x) for x in (levels, scale, zero))
    return np.asarray(dequantize_linear(*operands, axis=0).numpy(), FLOAT32)
