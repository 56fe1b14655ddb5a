"""Assembles the graph with the loss and the training graph, in ONNX Runtime's order."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import onnx_ir as ir

from workbench.compat.onnxruntime.training.generation.backward import (
    Obstacles,
    differentiate,
    forget_types,
    rewrite_node,
    simplify_path,
    with_types,
)
from workbench.compat.onnxruntime.training.generation.rules.layers import on_batch_statistics
from workbench.compat.onnxruntime.training.generation.rules.table import ForwardNode, Rule
from workbench.compat.onnxruntime.training.generation.source import ForwardGraph
from workbench.compat.onnxruntime.training.generation.values import MICROSOFT, NameScope
from workbench.errors import ArgumentError, quoted, unknown_name
from workbench.graph.building import Builder, prune
from workbench.graph.contents import values_by_name

if TYPE_CHECKING:
    from workbench.compat.onnxruntime.training.onnxblock.loss import Loss

_FLOAT, _BOOL = ir.DataType.FLOAT, ir.DataType.BOOL


def with_loss(
    forward: ForwardGraph,
    loss: Loss | None,
    loss_inputs: Sequence[str],
    more_outputs: Sequence[str],
) -> ir.Model:
    """The forward model, whose first output is now the loss."""
    model = with_types(forward.model)
    graph, values = model.graph, values_by_name(model.graph)
    for y, declared in zip(graph.outputs, forward.model.graph.outputs, strict=True):
        if y.shape is None:  # the target is modelled on it
            y.shape = declared.shape
    outputs = list(loss_inputs or dict.fromkeys(y.name or "" for y in graph.outputs))
    known = [name for name in values if name not in graph.initializers]
    for name in [*outputs[: 1 if loss else None], *more_outputs]:
        if name not in known:
            raise unknown_name("value in the graph", name, known)
    if loss:
        if len(outputs) > 2:
            raise ArgumentError(
                f"The loss takes a prediction and a target, but was given {quoted(outputs)}. "
                "Name the prediction in loss_input_names."
            )
        scope = NameScope(Builder(model), "loss")
        result = loss.add_to(scope[values[outputs[0]]], *outputs[1:])
        result.ir.name = scope.builder.fresh("onnx::loss::1")  # as ONNX Runtime would name it
        outputs = [result.ir.name]
    parameters = {*forward.trainable, *forward.frozen}
    graph.inputs[:] = sorted(graph.inputs, key=lambda value: value.name in parameters)
    model = with_types(model)
    graph, values = model.graph, values_by_name(model.graph)
    graph.outputs[:] = [values[name] for name in dict.fromkeys([*outputs, *more_outputs])]
    if loss and loss.reduction != "none":
        graph.outputs[0].dtype, graph.outputs[0].shape = _FLOAT, ir.Shape([])
    return model


def training_graph(objective: ir.Model, forward: ForwardGraph) -> ir.Model:
    builder, trainable, obstacles = Builder(objective.clone()), list(forward.trainable), Obstacles()
    _spell_out_fixed_norms(builder, forward.frozen, obstacles)
    simplify_path(builder, trainable, obstacles)
    # Shapes are inferred while all operators are still standard ones.
    builder = Builder(with_types(builder.model))
    graph = builder.model.graph
    _move_statistics(builder)
    gradients = differentiate(builder, trainable, obstacles)
    if not gradients:
        raise ArgumentError(
            f"The loss {graph.outputs[0].name!r} depends on nothing in requires_grad, which lists "
            f"{quoted(trainable)}. List the weights to train there."
        )
    forget_types(graph)
    for y, declared in zip(graph.outputs, objective.graph.outputs, strict=True):
        y.type, y.shape = declared.type, declared.shape
    _accumulate(builder, [x for x in graph.inputs if x.name in forward.trainable], gradients)
    prune(graph)
    return builder.model


def _accumulate(
    builder: Builder, parameters: list[ir.Value], gradients: dict[ir.Value, ir.Value]
) -> None:
    scope, graph = NameScope(builder, "accumulation"), builder.model.graph
    reset = ir.val("lazy_reset_grad", _BOOL, [1])
    for x in parameters:
        buffer = ir.val(f"{x.name}_grad.accumulation.buffer", _FLOAT, x.shape)
        gradient = scope[gradients[x]] if x in gradients else scope[x].filled(0.0)
        done = scope[buffer].op("InPlaceAccumulatorV2", gradient, scope[reset], domain=MICROSOFT).ir
        done.name, done.dtype, done.shape = f"{x.name}_grad.accumulation.out", _BOOL, ir.Shape([1])
        graph.inputs.append(buffer)
        graph.outputs.append(done)
    graph.inputs.append(reset)


def _spell_out_fixed_norms(builder: Builder, frozen: Collection[str], obstacles: Obstacles) -> None:
    """BatchNormInternal overwrites its statistics, so they must be parameters of its own."""
    fixed: list[str] = []
    for node in list(filter(_is_norm, builder.model.graph)):
        statistics = list(filter(None, node.inputs[3:]))
        if used := [y for y in node.outputs[1:] if y.uses() or y.is_graph_output()]:
            obstacles.note(node, f"its output {used[0].name!r} is used")
        elif not all(x.name in frozen and _is_only_statistic(x) for x in statistics):
            fixed += [x.name or "" for x in statistics]
            rewrite_node(builder, node, Rule(on_batch_statistics), obstacles)
    if fixed:
        warnings.warn(
            f"Training will not update the running statistics {quoted(fixed)}, so eval steps and "
            "exported models will use stale ones. List them in frozen_params, and let nothing but "
            "their BatchNormalization read them.",
            stacklevel=4,
        )


def _move_statistics(builder: Builder) -> None:
    for node in filter(_is_norm, builder.model.graph):
        ForwardNode(builder, node).become("BatchNormInternal")
        node.attributes["training_mode"] = ir.AttrInt64("training_mode", 1)
        for index in range(1, 5):
            builder.output(node, index)


def _is_only_statistic(value: ir.Value) -> bool:
    in_norms = (_is_norm(node) and node.graph is value.graph and i >= 3 for node, i in value.uses())
    return all(in_norms) and not value.is_graph_output()


def _is_norm(node: ir.Node) -> bool:
    return node.op_type == "BatchNormalization" and not node.domain
