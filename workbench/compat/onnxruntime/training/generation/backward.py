"""Adds the backward pass to a model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import onnx
from onnx import TensorProto, helper

from workbench.compat.onnxruntime.training.generation.builder import Builder, NoGradientError, Value
from workbench.compat.onnxruntime.training.generation.rules.broadcasting import sum_to
from workbench.compat.onnxruntime.training.generation.rules.table import REWRITES, RULES, Rule, Step
from workbench.compat.onnxruntime.training.generation.structure import gradient_path, names_read
from workbench.errors import ModelError


class Obstacles:
    """The nodes that cannot be differentiated, collected so that one error lists them all."""

    def __init__(self) -> None:
        self._lines: dict[tuple[str, ...], str] = {}

    def __contains__(self, node: onnx.NodeProto) -> bool:
        return tuple(node.output) in self._lines

    @contextmanager
    def noting(self, node: onnx.NodeProto) -> Iterator[None]:
        operator = f"{node.domain}.{node.op_type}".lstrip(".")
        where = f"node {node.name!r}" if node.name else f"the node that gives {node.output[0]!r}"
        try:
            yield
        except NoGradientError as reason:
            self._lines.setdefault(tuple(node.output), f"  {operator}, {where}: {reason}\n")

    def check(self) -> None:
        if self._lines:
            raise ModelError(
                "No training graph can be written, because these nodes lie between the parameters "
                f"and the loss:\n{''.join(self._lines.values())}Freeze the parameters that come "
                "before them, or train the model itself with workbench.TrainingSession."
            )


def rewrite_nodes(
    builder: Builder, choose: Callable[[onnx.NodeProto], Rule | None], obstacles: Obstacles
) -> None:
    """Replaces each node for which a rewrite is chosen. Its outputs keep their names."""
    nodes = list(builder.graph.node)
    del builder.graph.node[:]
    for node in nodes:
        builder.scope, results = node.name or node.op_type, None
        if chosen := choose(node):
            with obstacles.noting(node):
                results = Step(builder, node).apply(chosen)
        if not results:
            builder.graph.node.append(node)
        for name, result in zip(node.output, results or (), strict=False):
            if name:
                builder.ops("Identity", [result], [name])


def simplify_path(
    builder: Builder, parameters: Sequence[str], loss: str, obstacles: Obstacles
) -> None:
    path = gradient_path(builder, parameters, loss)

    def choose(node: onnx.NodeProto) -> Rule | None:
        return REWRITES.get((node.domain, node.op_type)) if path.intersection(node.output) else None

    rewrite_nodes(builder, choose, obstacles)


def differentiate(
    builder: Builder, parameters: Sequence[str], loss: str, obstacles: Obstacles
) -> dict[str, Value]:
    """The gradients of the sum of `loss`, for those parameters that it depends on."""
    path = gradient_path(builder, parameters, loss)
    gradients = {loss: _seed(builder, builder[loss])}
    for node in reversed(list(builder.graph.node)):
        if node in obstacles or not path.intersection(node.output):
            continue
        builder.scope = f"{node.name or node.op_type}_Grad"
        with obstacles.noting(node):
            for name, share in _pull_back(Step(builder, node, path, gradients), path):
                gradients[name] = gradients[name] + share if name in gradients else share
    obstacles.check()
    return {name: gradients[name] for name in parameters if name in path}


def _seed(builder: Builder, loss: Value) -> Value:
    name = f"{loss.name}_grad"
    one = builder[builder.fresh_name("seed") if name in builder else name]
    builder.graph.initializer.append(helper.make_tensor(one.name, TensorProto.FLOAT, [], [1]))
    return one if loss.dims == () else one.op("Expand", loss.shape())


def _pull_back(step: Step, path: set[str]) -> Iterator[tuple[str, Value]]:
    node = step.node
    rule = RULES.get((node.domain, node.op_type))
    if rule is None:
        raise NoGradientError("it has no gradient rule")
    for name in path & {*node.output, *names_read(node)}:
        found = step.builder[name].element_type
        if found not in (TensorProto.FLOAT, TensorProto.UNDEFINED):
            raise NoGradientError(
                f"{name!r} is {helper.tensor_dtype_to_np_dtype(found)}, not float32"
            )
    if rule.outputs and (extra := path.intersection(node.output[rule.outputs :])):
        raise NoGradientError(f"the loss depends on its output {min(extra)!r}")
    shares = dict(enumerate(step.apply(rule, step.gradient(0))))
    for index, x in enumerate(step.inputs):
        if x and step.wants(index):
            if (share := shares.get(index)) is None:
                raise NoGradientError(f"it has no gradient for its input {x.name!r}")
            yield x.name, sum_to(share, x, step.y.dims) if rule.broadcasts else share
