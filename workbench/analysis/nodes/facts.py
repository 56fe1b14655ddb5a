"""What a file says about one node, input or output, as short texts."""

from typing import Any, Literal, NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.arrays import Array
from workbench.display.names import shorten
from workbench.graph.graph import Graph
from workbench.graph.nodes import array_of, plain_value
from workbench.graph.parameters.linear_models import WEIGHT_ATTRIBUTES, is_linear_model

_MOST_ITEMS, _LONGEST_NAME, _LONGEST_TEXT, _MOST_SLOTS = 12, 40, 160, 64


class Slot(NamedTuple):
    role: Literal["output", "input", "weight", "constant"]
    value: ir.Value


class Facts(NamedTuple):
    name: str
    operator: str
    """Or "Input" or "Output", for one of the model."""
    attributes: list[tuple[str, str]]
    slots: list[Slot]
    graph: Graph
    node: ir.Node | None = None


def node_facts(node: ir.Node, name: str, graph: Graph) -> Facts:
    operator = f"{node.domain}.{node.op_type}".lstrip(".")
    return Facts(name, operator, _attributes_of(node), _slots_of(node, graph), graph, node)


def value_facts(name: str, graph: Graph) -> Facts:
    """Of an input or an output of the model."""
    value, ids = graph.values[name], graph.node_ids
    is_input = name in graph.inputs
    nodes = value.consumers() if is_input else [value.producer()]
    neighbours = [shorten(ids[node], _LONGEST_NAME) for node in nodes if node and node in ids]
    attributes = [
        ("type", str((graph.inputs if is_input else graph.outputs)[name])),
        ("read by" if is_input else "made by", in_brief(neighbours)[1:-1]),
        ("description", in_brief(value.doc_string or "")),
    ]
    slot = Slot("input" if is_input else "output", value)
    return Facts(name, slot.role.title(), [pair for pair in attributes if pair[1]], [slot], graph)


def _attributes_of(node: ir.Node) -> list[tuple[str, str]]:
    lifted = WEIGHT_ATTRIBUTES[: len(node.inputs) - 1] if is_linear_model(node) else ()
    shown = ((name, each) for name, each in node.attributes.items() if name not in lifted)
    return [(name, _attribute(each)) for name, each in shown]


def _slots_of(node: ir.Node, graph: Graph) -> list[Slot]:
    """Its first inputs and outputs, each once."""

    def role(value: ir.Value) -> Literal["input", "weight", "constant"]:
        if value.name in graph.weight_shapes and value.is_initializer():
            return "weight"
        return "input" if _stored(value) is None else "constant"

    read = dict.fromkeys(before_dequantizing(x, graph) for x in node.inputs if x and x.name)
    inputs = [Slot(role(x), x) for x in read]
    outputs = [Slot("output", y) for y in node.outputs if y.name]
    return inputs[:_MOST_SLOTS] + outputs[:_MOST_SLOTS]


def before_dequantizing(value: ir.Value, graph: Graph) -> ir.Value:
    """A layer's quantised weight in place of what DequantizeLinear makes of it."""
    maker = value.producer()
    codes = maker.inputs[0] if maker and maker.op_type == "DequantizeLinear" else None
    rounding = codes.producer() if codes else None
    floats = rounding.inputs[0] if rounding and rounding.op_type == "QuantizeLinear" else None
    if floats and floats.name in graph.parameters:  # as in a session that trains it
        return floats
    weight = graph.quantized_weights.get(codes.name or "") if codes else None
    return codes if codes and weight and weight.node is maker and weight.is_scaled else value


def stored_value(value: ir.Value) -> Array | None:
    """That of an initializer or a Constant node."""
    tensor = _stored(value)
    return None if tensor is None else array_of(tensor)


def _stored(value: ir.Value) -> ir.TensorProtocol | None:
    maker = value.producer()
    if maker and any(a.is_ref() or a.name == "sparse_value" for a in maker.attributes.values()):
        return None
    return ir.convenience.get_const_tensor(value)


def in_brief(value: Any) -> str:
    """A number, a text, an array, a list or a dict."""
    if isinstance(value, np.ndarray):
        return (
            in_brief(value.item())
            if not value.ndim
            else _listed(value.flat[:_MOST_ITEMS].tolist(), value.size)
        )
    if isinstance(value, list | dict):
        items = list(value.items()) if isinstance(value, dict) else value
        return _listed(items[:_MOST_ITEMS], len(items))
    if isinstance(value, tuple):
        return ": ".join(map(in_brief, value))
    return f"{value:.6g}" if isinstance(value, float) else shorten(str(value), _LONGEST_TEXT)


def _listed(first: list[Any], count: int) -> str:
    more = f", … {count:,} in all" if count > len(first) else ""
    return f"[{', '.join(map(in_brief, first))}{more}]"


def _attribute(attribute: ir.Attr) -> str:
    if attribute.is_ref():
        return f"the function's {attribute.ref_attr_name}"
    if attribute.type == ir.AttributeType.GRAPH:
        return f"a graph of {len(attribute.value):,} node{'s' * (len(attribute.value) != 1)}"
    return in_brief(plain_value(attribute))
