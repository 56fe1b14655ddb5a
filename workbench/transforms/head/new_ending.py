"""Gives a model a plain ending, where its own cannot be kept for another number of classes."""

from typing import NamedTuple

import onnx_ir as ir

from workbench.arrays import Shape
from workbench.errors import ModelError
from workbench.graph.building import Builder
from workbench.graph.contents import values_by_name
from workbench.graph.flows import RECURRENT
from workbench.graph.fused import layer_type
from workbench.graph.graph import Graph
from workbench.graph.nodes import subgraphs_of, values_read
from workbench.graph.parameters.linear_models import is_linear_model
from workbench.graph.types import Dimension, shape_of
from workbench.transforms.head.last_layer import head_at

_LAYERS = {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul", *RECURRENT}
_SOFTMAX_ON_ONE_AXIS = 13  # the opset from which it is


class Ending(NamedTuple):
    name: str
    """Of the output."""
    exclusive: bool
    logarithmic: bool
    pooled: bool
    """Whether a sample has one set of scores, and not one for each position."""
    batch: Dimension


def last_layer(graph: Graph, output: str) -> ir.Node:
    """The one node whose result, through work without weights, becomes these probabilities."""
    found, pending, blame = set(), [graph.values[output]], None
    for value in pending:
        node = value.producer()
        if node is None or node.graph is not graph.ir.graph:
            continue
        if is_linear_model(node) or head_at(node, graph.flows, any_kernel=True):
            found.add(node)
            continue
        inner = (step for body in subgraphs_of(node) for step in body.all_nodes())
        read = [x for x in values_read(node) if node.op_type != "If" or x is not node.inputs[0]]
        blame = node if any(map(graph.flows.is_feed, read)) or not blame else blame
        if any(layer_type(step) in _LAYERS for step in (node, *inner)):
            found, blame = set(), node
            break
        pending += [x for x in read if graph.flows.carries_data(x) and x not in pending]
    if len(found) == 1:
        return found.pop()
    assert blame is not None
    raise ModelError(
        f"The model's scores come from node {graph.node_ids[blame]!r} ({blame.op_type}), which is "
        "not one float Gemm, MatMul or Conv. Cut the model at its features with cut(name), then "
        "call replace_head."
    )


def append_ending(model: ir.Model, ending: Ending, shape: Shape, axis: int) -> None:
    """To the first output, which holds logits of that shape with the classes on that axis."""
    builder, logits = Builder(model), model.graph.outputs[0]
    result, classes, declared = logits, shape[axis], list(shape_of(logits) or [None] * len(shape))
    declared[0] = ending.batch
    if ending.pooled and len(shape) > 2:
        others = [a for a in range(1, len(shape)) if a != axis]
        result = builder.node("head", "ReduceMean", result, axes=others, keepdims=0)
        axis, declared = 1, [declared[0], classes]
    if not ending.exclusive or classes == 1:
        result = builder.node("head", "Sigmoid", result)
        result = builder.node("head", "Log", result) if ending.logarithmic else result
    else:
        result = _softmax(builder, result, axis, len(declared), ending.logarithmic)
    if taken := values_by_name(model.graph).get(ending.name):
        taken.name = builder.fresh(ending.name)
    result.name, result.type, result.shape = ending.name, logits.type, ir.Shape(declared)
    model.graph.outputs[0] = result


def _softmax(builder: Builder, x: ir.Value, axis: int, rank: int, logarithmic: bool) -> ir.Value:
    op_type = "LogSoftmax" if logarithmic else "Softmax"
    if axis == rank - 1 or builder.opset >= _SOFTMAX_ON_ONE_AXIS:
        return builder.node("head", op_type, x, axis=axis)
    order = [{axis: rank - 1, rank - 1: axis}.get(a, a) for a in range(rank)]
    last = builder.node(
        "head", op_type, builder.node("head", "Transpose", x, perm=order), axis=rank - 1
    )
    return builder.node("head", "Transpose", last, perm=order)
