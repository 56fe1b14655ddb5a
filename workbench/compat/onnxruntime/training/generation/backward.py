"""Adds the backward pass to a model whose first output is the loss."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import onnx_ir as ir

from workbench.arrays import FLOAT32
from workbench.compat.onnxruntime.training.generation.rules.table import (
    REWRITES,
    RULES,
    ForwardNode,
    Rule,
    sum_to,
)
from workbench.compat.onnxruntime.training.generation.values import (
    GraphValue,
    NameScope,
    NoGradientError,
)
from workbench.errors import ModelError
from workbench.graph.building import Builder, discard
from workbench.graph.edits import with_inferred_types
from workbench.graph.nodes import values_read
from workbench.graph.types import dtype_of

# Their float results do not vary smoothly with any input, so the gradient is zero.
_STEPS = {
    *("Ceil", "Floor", "Round", "Sign", "Hardmax", "EyeLike"),
    *("Bernoulli", "RandomNormalLike", "RandomUniformLike"),
}
# Their results are integers, but to stop the gradient there would hide that nothing trains.
_QUANTIZERS = {"QuantizeLinear", "DynamicQuantizeLinear"}
_DISCRETE = ("int", "uint", "bool", "string")


class Obstacles:
    """The nodes that cannot be differentiated, collected so that one error lists them all."""

    def __init__(self) -> None:
        self._lines: dict[str, str] = {}

    def __contains__(self, node: ir.Node) -> bool:
        return any(y.name in self._lines for y in node.outputs)

    def note(self, node: ir.Node, reason: object) -> None:
        operator = f"{node.domain}.{node.op_type}".lstrip(".")
        output = next(y.name for y in node.outputs if y.name)
        where = f"node {node.name!r}" if node.name else f"the node that gives {output!r}"
        self._lines.setdefault(output, f"  {operator}, {where}: {reason}\n")

    @contextmanager
    def noting(self, node: ir.Node) -> Iterator[None]:
        try:
            yield
        except NoGradientError as reason:
            self.note(node, reason)

    def check(self) -> None:
        if self._lines:
            raise ModelError(
                "No training graph can be written, because these nodes lie between the parameters "
                f"and the loss:\n{''.join(self._lines.values())}Freeze the parameters that come "
                "before them, or train the model itself with workbench.TrainingSession."
            )


def rewrite_node(builder: Builder, node: ir.Node, rule: Rule, obstacles: Obstacles) -> None:
    """What replaces an output takes its name."""
    builder.before = node
    with obstacles.noting(node):
        for old, new in zip(node.outputs, ForwardNode(builder, node).apply(rule), strict=False):
            if new and old.name:
                new.ir.name, new.ir.type, new.ir.shape = old.name, old.type, old.shape
                old.replace_all_uses_with(new.ir, replace_graph_outputs=True)
        discard(node.outputs)


def simplify_path(builder: Builder, parameters: Sequence[str], obstacles: Obstacles) -> None:
    path = _gradient_path(builder.model.graph, parameters)
    for node in list(builder.model.graph):
        if path.intersection(node.outputs) and (rule := REWRITES.get((node.domain, node.op_type))):
            rewrite_node(builder, node, rule, obstacles)


def differentiate(
    builder: Builder, parameters: Sequence[str], obstacles: Obstacles
) -> dict[ir.Value, ir.Value]:
    """The gradient of the loss's sum, for each value on the way to it from a parameter."""
    graph = builder.model.graph
    path, loss = _gradient_path(graph, parameters), graph.outputs[0]
    gradients = {loss: _seed(NameScope(builder, "seed")[loss]).ir} if path else {}
    for node in reversed(list(graph)):
        if node in obstacles or not path.intersection(node.outputs):
            continue
        step = ForwardNode(builder, node, "_Grad", path, gradients)
        with obstacles.noting(node):
            for x, share in _pull_back(step, path):
                gradients[x] = (step[gradients[x]] + share if x in gradients else share).ir
    obstacles.check()
    return gradients


def _seed(loss: GraphValue) -> GraphValue:
    one = loss.scope[loss.scope.builder.initializer(f"{loss.ir.name}_grad", np.ones((), FLOAT32))]
    return one if loss.dims == () else one.op("Expand", loss.shape())


def _pull_back(step: ForwardNode, path: set[ir.Value]) -> Iterator[tuple[ir.Value, GraphValue]]:
    node = step.node
    rule = RULES.get((node.domain, node.op_type))
    if rule is None:
        raise NoGradientError("it has no gradient rule")
    for value in (*node.outputs, *values_read(node)):
        if value in path and dtype_of(value) not in ("float32", ""):
            raise NoGradientError(f"{value.name!r} is {dtype_of(value)}, not float32")
    if rule.outputs and (extra := [y for y in node.outputs[rule.outputs :] if y in path]):
        raise NoGradientError(f"the loss depends on its output {extra[0].name!r}")
    shares = dict(enumerate(step.apply(rule, step.gradient(0))))
    for index, x in enumerate(step.inputs):
        if x and step.wants(index):
            if (share := shares.get(index)) is None:
                raise NoGradientError(f"it has no gradient for its input {x.ir.name!r}")
            yield x.ir, sum_to(share, x, step.y.dims) if rule.broadcasts else share


def forget_types(graph: ir.Graph) -> None:
    """Of all that its nodes give, only the outputs' element types stay."""
    for value in (y for node in graph for y in node.outputs):
        value.type, value.shape = value.type if value.is_graph_output() else None, None


def with_types(model: ir.Model) -> ir.Model:
    """A copy with types and shapes inferred from the inputs alone: declared ones may be stale."""
    copy = model.clone()
    forget_types(copy.graph)
    return with_inferred_types(copy)


def _gradient_path(graph: ir.Graph, parameters: Iterable[str]) -> set[ir.Value]:
    """The values that vary with the parameters, and with which the first output varies."""
    names = set(parameters)
    varying = {value for value in graph.inputs if value.name in names}
    for node in graph:
        if node.op_type not in _STEPS and varying & _differentiable_inputs(node):
            varying.update(
                y
                for y in node.outputs
                if not dtype_of(y).startswith(_DISCRETE) or node.op_type in _QUANTIZERS
            )
    path = {graph.outputs[0]} & varying
    for node in reversed(graph):
        if path.intersection(node.outputs):
            path |= varying & _differentiable_inputs(node)
    return path


def _differentiable_inputs(node: ir.Node) -> set[ir.Value | None]:
    return {node.inputs[0]} if node.op_type == "CastLike" else set(values_read(node))
