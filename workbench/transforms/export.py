"""Turns a model that was trained into one that is only run."""

import onnx_ir as ir

from workbench.graph.building import discard
from workbench.graph.contents import all_graphs, opset_of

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
