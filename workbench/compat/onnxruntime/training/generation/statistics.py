"""BatchNormalization in a train step: on the batch's statistics, moving the running ones."""

import warnings
from collections.abc import Collection

import onnx_ir as ir

from workbench.compat.onnxruntime.training.generation.backward import Obstacles, rewrite_node
from workbench.compat.onnxruntime.training.generation.rules.layers import on_batch_statistics
from workbench.compat.onnxruntime.training.generation.rules.table import ForwardNode, Rule
from workbench.errors import quoted
from workbench.graph.building import Builder


def spell_out_fixed_norms(builder: Builder, frozen: Collection[str], obstacles: Obstacles) -> None:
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


def move_statistics(builder: Builder) -> None:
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
