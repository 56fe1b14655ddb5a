"""Makes a quantised last layer a float one, so that it can be found and given fresh weights."""

import numpy as np
import onnx_ir as ir

from workbench.arrays import FLOAT32, DType, Shape
from workbench.graph.building import Builder, discard
from workbench.graph.flows import Flows
from workbench.graph.fused import unfused
from workbench.graph.graph import Graph
from workbench.graph.nodes import constant_of
from workbench.graph.parameters.products import float_type, product_at
from workbench.transforms.head.last_layer import ENDINGS, find_head
from workbench.transforms.lora.merging import JOIN, remove_adapter

_LAYERS = ("Conv", "Gemm", "MatMul")


def with_float_last_layer(graph: Graph) -> Graph:
    """Its weights are zeros, and nothing after it is rounded: the ranges were the old classes'.

    The graph itself, unless it ends in a quantised layer that gives scores.
    """
    if not graph.quantized_weights:
        return graph
    copy = graph.ir.clone()
    builder, flows, value = Builder(copy), Flows(copy), copy.graph.outputs[0]
    products = {
        product.result: (product.x, weight, _has_bias(node))
        for name, weight in graph.quantized_weights.items()
        for node, index in copy.graph.initializers[name].uses()
        if index == 1 and (product := product_at(node))
    }
    while (node := value.producer()) is not None:
        builder.before = node
        if value in products:
            x, weight, biased = products[value]
            _replace(value, _dense(builder, x, weight.shape, float_type(weight), biased))
            break
        if JOIN in node.meta and not node.meta[JOIN].is_fused:
            value = remove_adapter(node).outputs[0]
            continue
        data = [x for x in node.inputs if x and flows.carries_data(x)]
        if len(data) != 1:
            return graph
        before = data[0].producer()
        if node.op_type == "DequantizeLinear" and before and before.op_type == "QuantizeLinear":
            value = _unrounded(builder, before, value)
        elif node.op_type == "DequantizeLinear" and before and before.op_type == "QGemm":
            x = builder.add("head", "DequantizeLinear", *before.inputs[:3]).outputs[0]
            shape = _shape(before.inputs[3])[:: -1 if before.attributes.get_int("transB") else 1]
            _replace(value, _dense(builder, x, shape, FLOAT32, biased=True))
            break
        elif node.op_type in (*_LAYERS, "Add"):
            _make_constants_float(builder, node, graph)
            if node.op_type in _LAYERS:
                break
            value = data[0]
        elif node.op_type in ENDINGS:
            value = data[0]
        else:
            return graph
    return Graph(copy) if find_head(copy) else graph


def _dense(builder: Builder, x: ir.Value, shape: Shape, dtype: DType, biased: bool) -> ir.Value:
    y = builder.node(
        "head", "MatMul", x, builder.initializer("head.weight", np.zeros(shape, dtype))
    )
    if not biased:
        return y
    return builder.node(
        "head", "Add", y, builder.initializer("head.bias", np.zeros(shape[1:], dtype))
    )


def _has_bias(node: ir.Node) -> bool:
    return any(x and unfused(node, i) == ("Gemm", 2) for i, x in enumerate(node.inputs))


def _shape(value: ir.Value | None) -> Shape:
    tensor = constant_of(value) if value else None
    return () if tensor is None else tuple(tensor.shape.numpy())


def _replace(old: ir.Value, new: ir.Value) -> None:
    name, new.type, new.shape = old.name, old.type, old.shape
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    discard([old])
    new.name = name


def _unrounded(builder: Builder, rounding: ir.Node, result: ir.Value) -> ir.Value:
    """Returns what was rounded. A range that starts at zero after a layer stands for its Relu."""
    x, _, zero = [*rounding.inputs, None][:3]
    assert x is not None
    level, layer = constant_of(zero) if zero else None, x.producer()
    clips = level is None or (
        level.dtype.is_integer() and (level.numpy().astype(int) == level.dtype.min).all()
    )
    is_relu = clips and layer is not None and layer.op_type in (*_LAYERS, "Add")
    _replace(result, builder.node("head", "Relu" if is_relu else "Identity", x))
    return x


def _make_constants_float(builder: Builder, node: ir.Node, graph: Graph) -> None:
    for index, old in enumerate(node.inputs):
        reader = old.producer() if old else None
        codes = reader.inputs[0] if reader and reader.op_type == "DequantizeLinear" else None
        if codes and (weight := graph.quantized_weights.get(codes.name or "")):
            part = "weight" if index == 1 and node.op_type != "Add" else "bias"
            zeros = np.zeros(weight.shape, float_type(weight))
            node.replace_input_with(index, builder.initializer(f"head.{part}", zeros))
            discard([old])
