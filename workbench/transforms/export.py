"""Turns a model that was trained into one that is only run."""

import numpy as np
import onnx_ir as ir

from workbench.graph.building import Builder, discard
from workbench.graph.contents import all_graphs, opset_of, with_subgraphs
from workbench.graph.nodes import constant_of

_WITHOUT_IS_TEST = 7  # the opset that dropped this attribute


def in_inference_mode(model: ir.Model) -> ir.Model:
    """With BatchNormalization on its running statistics, and Dropout off."""
    copy = model.clone()
    for graph in list(all_graphs(copy)):
        for node in list(graph):
            if node.domain or node.op_type not in ("BatchNormalization", "Dropout"):
                continue
            if opset_of(copy.opset_imports) < _WITHOUT_IS_TEST and "" in copy.opset_imports:
                node.attributes["is_test"] = ir.AttrInt64("is_test", 1)
            if node.op_type == "BatchNormalization":
                _use_running_statistics(node, graph, graph is copy.graph)
            elif len(node.inputs) > 2:
                switch = node.inputs[2]
                node.resize_inputs(2 if node.inputs[1] else 1)
                discard([switch])
    return copy


def _use_running_statistics(node: ir.Node, graph: ir.Graph, is_main: bool) -> None:
    node.attributes.pop("training_mode", None)
    for index, extra in enumerate(node.outputs[1:]):
        while is_main and extra in graph.outputs and len(graph.outputs) > 1:
            graph.outputs.remove(extra)
        if extra.uses() or extra.is_graph_output():
            # Means and variances alternate among the outputs. Both now stay as they are.
            unchanged = ir.node("Identity", [node.inputs[3 + index % 2]])
            result = unchanged.outputs[0]
            result.name, result.type, result.shape = extra.name, extra.type, extra.shape
            node.append(unchanged)
            extra.replace_all_uses_with(result, replace_graph_outputs=True)
    node.resize_outputs(1)


def as_valid_onnx(model: ir.Model) -> ir.Model:
    """Mends what ONNX Runtime's tools write and run, but onnx's checker refuses."""
    builder = Builder(copy := model.clone())
    for node in [x for graph in with_subgraphs(copy.graph) for x in graph if not x.domain]:
        if node.op_type == "SimplifiedLayerNormalization":  # which the standard domain lacks
            _spell_out(builder, node)
        elif node.op_type == "Constant" and node.outputs[0].shape is not None:
            _declare_true_shape(node.outputs[0])
    return copy


def _declare_true_shape(constant: ir.Value) -> None:
    if (tensor := constant_of(constant)) is not None:
        constant.shape = ir.Shape(tensor.shape.numpy())


def _spell_out(builder: Builder, node: ir.Node) -> None:
    """It stays as it is where the file does not say its type, or which its axes are."""
    (x, scale), axis = node.inputs, node.attributes.get_int("axis", -1)
    assert x
    assert scale
    if scale.dtype is None or (axis >= 0 and x.shape is None):
        return
    axes = list(range(axis - len(x.shape or ()) if axis >= 0 else axis, 0))
    wide = scale.dtype if scale.dtype == ir.DataType.DOUBLE else ir.DataType.FLOAT
    builder.before, scope = node, node.name or node.op_type

    def number(value: float) -> ir.Value:
        return builder.node(scope, "Constant", value=ir.tensor(np.array(value, wide.numpy())))

    if (x.dtype or scale.dtype) != wide:
        x = builder.node(scope, "Cast", x, to=wide)
    mean = builder.node(scope, "ReduceMean", builder.node(scope, "Pow", x, number(2)), axes=axes)
    epsilon = number(node.attributes.get_float("epsilon", 1e-5))
    root = builder.node(scope, "Sqrt", builder.node(scope, "Add", mean, epsilon))
    y = builder.node(scope, "Div", x, root)
    if scale.dtype != wide:
        y = builder.node(scope, "Cast", y, to=scale.dtype)
    results = [builder.node(scope, "Mul", y, scale)]
    results += [builder.node(scope, "Reciprocal", root) for _ in node.outputs[1:]]
    for old, new in zip(node.outputs, results, strict=True):
        new.name, new.type, new.shape = old.name or new.name, old.type, old.shape
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    assert node.graph is not None
    node.graph.remove(node, safe=True)
