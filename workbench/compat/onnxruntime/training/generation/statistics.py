"""BatchNormalization in a train step: on the batch's statistics, moving the running ones."""

import warnings
from collections.abc import Collection

import onnx

from workbench.compat.onnxruntime.training.generation.backward import Obstacles, rewrite_nodes
from workbench.compat.onnxruntime.training.generation.builder import Builder, NoGradientError
from workbench.compat.onnxruntime.training.generation.rules.layers import on_batch_statistics
from workbench.compat.onnxruntime.training.generation.rules.table import Rule, Step
from workbench.compat.onnxruntime.training.generation.structure import names_read
from workbench.errors import quoted


def spell_out_fixed_norms(builder: Builder, frozen: Collection[str], obstacles: Obstacles) -> None:
    """BatchNormInternal overwrites its statistics, so they must be parameters of its own."""
    read = {value.name for value in builder.graph.output}
    for node in builder.graph.node:
        read |= set(node.input[:3]) if _is_norm(node) else names_read(node)
    fixed: list[str] = []

    def choose(node: onnx.NodeProto) -> Rule | None:
        if not _is_norm(node):
            return None
        with obstacles.noting(node):
            if extra := read.intersection(node.output[1:]):
                raise NoGradientError(f"its output {min(extra)!r} is used")
        if all(name in frozen and name not in read for name in node.input[3:]):
            return None
        fixed.extend(node.input[3:])
        return Rule(on_batch_statistics)

    rewrite_nodes(builder, choose, obstacles)
    if fixed:
        warnings.warn(
            f"Training will not update the running statistics {quoted(fixed)}, so eval steps and "
            "exported models will use stale ones. List them in frozen_params, and let nothing but "
            "their BatchNormalization read them.",
            stacklevel=4,
        )


def move_statistics(builder: Builder) -> None:
    for node in filter(_is_norm, builder.graph.node):
        step = Step(builder, node)
        step.become("BatchNormInternal", **step.attributes | {"training_mode": 1})
        for index in range(1, 5):
            step.output(index)


def _is_norm(node: onnx.NodeProto) -> bool:
    return node.op_type == "BatchNormalization" and not node.domain
