"""Quantisation-aware training: a QDQ model's integer weights as floats, and back again."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.arrays import FLOAT32, Array, frozen_copy
from workbench.errors import ModelError
from workbench.graph import metadata
from workbench.graph.building import Builder, discard, register
from workbench.graph.contents import values_by_name
from workbench.graph.edits import renamed
from workbench.graph.graph import Graph
from workbench.graph.nodes import constant_of
from workbench.graph.parameters.quantized import float_name
from workbench.graph.parameters.roles import Roles
from workbench.operators.quantization import dequantize_linear, quantize_linear
from workbench.primitives.tensor import ShapeError, Tensor, constant


class Rounding(NamedTuple):
    """What it takes to get the file's graph back."""

    parameters: Mapping[str, str]
    """How the file stores each, as in "int8, per channel"."""
    names: Mapping[str, str]
    """The file's name for each value that has given it up to a parameter."""
    order: tuple[str, ...]
    """Of the file's initializers."""


def with_float_weights(graph: Graph) -> Graph:
    """Each integer weight is a float parameter, which a QuantizeLinear rounds as the file has it.

    Under adapters or a new head the weights stay frozen, and so packed.
    """
    meta = graph.ir.graph.meta
    if meta.get(metadata.ADAPTERS) or meta.get(metadata.NEW_HEAD):
        return graph
    if not (names := [name for name in graph.quantized_weights if _can_train(graph, name)]):
        return graph
    copy = graph.ir.clone()
    builder, values = Builder(copy), values_by_name(copy.graph)
    known, moved = copy.graph.meta.pop(metadata.UNROUNDED, {}), dict[str, str]()
    for node, name in zip(copy.graph, graph.node_ids.values(), strict=True):
        node.meta[metadata.NODE_ID] = name
    floats = {}
    for name in names:
        floats[name] = _parameter_name(builder, values, name, moved)
        _lift(builder, values[name], floats[name], known.get(name))
    storage = {new: graph.quantized_weights[old].storage for old, new in floats.items()}
    aliases = {graph.alias_of[old]: new for old, new in floats.items() if old in graph.alias_of}
    # A checkpoint in which only the file's floats trained lacks these, and still fits.
    added = graph.sharing.added.union(floats.values() if graph.parameters else ())
    copy.graph.meta.update(
        {
            metadata.ROUNDED: Rounding(storage, moved, (*graph.ir.graph.initializers,)),
            metadata.ALIASES: graph.aliases | aliases,
            metadata.SHARING: graph.sharing._replace(added=added),
            # They are judged like any float, since a quantiser also rounds masks and the like.
            metadata.ROLES: graph.roles | Roles(copy).of_all(floats.values()),
        }
    )
    return Graph(copy)


def with_weights_rounded(model: ir.Model) -> ir.Model:
    """The file's graph again, with new integers. A later session starts from the floats."""
    if metadata.ROUNDED not in model.graph.meta:
        return model
    copy = model.clone()
    graph, floats = copy.graph, {}
    rounding: Rounding = graph.meta.pop(metadata.ROUNDED)
    for name in rounding.parameters:
        weight = graph.initializers[name]
        old, tensor = weight.consumers()[0].outputs[0], weight.const_value
        assert tensor is not None
        assert old.dtype is not None
        codes = frozen_copy(_rounded(tensor.numpy(), old.consumers()[0], old.dtype))
        stored, old.name = old.name or "", None
        old.replace_all_uses_with(register(copy, stored, renamed(tensor, stored, codes)))
        discard([old])
        floats[rounding.names.get(stored, stored)] = tensor.numpy()
    values = values_by_name(graph)
    for name, own in rounding.names.items():
        values[name].name = own
    for name in filter(graph.initializers.__contains__, rounding.order):
        graph.register_initializer(graph.initializers.pop(name))
    gone, sharing = set(rounding.parameters), graph.meta[metadata.SHARING]
    roles = {name: x for name, x in graph.meta[metadata.ROLES].items() if name not in gone}
    graph.meta[metadata.SHARING] = sharing._replace(added=sharing.added - gone)
    graph.meta.update({metadata.ROLES: roles, metadata.UNROUNDED: floats})
    return copy


def _can_train(graph: Graph, name: str) -> bool:
    """Only DequantizeLinear nodes read it, and all of them alike."""
    weight, value = graph.quantized_weights[name], graph.values[name]
    first = weight.node
    if not weight.is_scaled or not weight.codes.dtype.is_integer() or value.is_graph_output():
        return False
    return all(
        node.op_type == "DequantizeLinear"
        and node.graph is graph.ir.graph
        and (node.inputs, _layout(node)) == (first.inputs, _layout(first))
        for node in value.consumers()
    )


def _parameter_name(
    builder: Builder, values: Mapping[str, ir.Value], name: str, moved: dict[str, str]
) -> str:
    """That from before the quantisation, which the integers or their DequantizeLinear give up."""
    codes, holder = values[name], values.get(wish := float_name(name))
    is_own = holder is codes or (holder is not None and holder.producer() in codes.consumers())
    if holder is None or not is_own or holder.is_graph_output() or holder.name != wish:
        return builder.fresh(wish)
    holder.name = builder.fresh(f"{wish}_{'quantized' if holder is codes else 'dequantized'}")
    moved[holder.name] = wish
    return wish


def _lift(builder: Builder, codes: ir.Value, name: str, known: Array | None) -> None:
    tensor, (reader, *others) = codes.const_value, codes.consumers()
    assert tensor is not None
    start = frozen_copy(_starting_point(tensor, reader, known))
    weight = register(builder.model, name, renamed(tensor, name, start))
    builder.before = min([reader, *others], key=builder.model.graph.index) if others else reader
    dtype = None if any(reader.inputs[2:]) else int(tensor.dtype)  # else the zero point tells it
    rounding = builder.add(
        name, "QuantizeLinear", weight, *reader.inputs[1:], output_dtype=dtype, **_layout(reader)
    )
    rounding.name, (result,) = builder.fresh(f"{name}_QuantizeLinear"), rounding.outputs
    codes.replace_all_uses_with(result)
    discard([codes])
    result.name, result.type, result.shape = codes.name, ir.TensorType(tensor.dtype), weight.shape


def _starting_point(codes: ir.TensorProtocol, reader: ir.Node, known: Array | None) -> Array:
    """A weight in the middle of its level takes many steps to reach the next. The float that it
    was rounded from may be almost there.
    """
    levels = codes.numpy()
    try:
        middle = dequantize_linear(constant(levels), *_coding(reader), **_layout(reader)).numpy()
    except ShapeError as error:
        raise ModelError(f"The weight {codes.name!r} cannot be dequantised: {error}.") from None
    if known is not None and known.shape == levels.shape:
        middle = np.where(_rounded(known, reader, codes.dtype) == levels, known, middle)
    return np.asarray(middle, FLOAT32)


@np.errstate(all="ignore")
def _rounded(floats: Array, reader: ir.Node, dtype: ir.DataType) -> Array:
    """By the operator that rounds them in the forward pass."""
    settings = {"output_dtype": int(dtype), **_layout(reader)}
    return np.asarray(quantize_linear(constant(floats), *_coding(reader), **settings).numpy())


def _coding(reader: ir.Node) -> list[Tensor]:
    """The scale, and any zero point."""
    tensors = (constant_of(x) for x in reader.inputs[1:] if x)
    return [constant(x.numpy()) for x in tensors if x is not None]


def _layout(reader: ir.Node) -> dict[str, Any]:
    settings = reader.attributes
    return {name: settings[name].value for name in ("axis", "block_size") if name in settings}
