"""Questions about a whole graph: its types, and what depends on what."""

from collections.abc import Iterable

import onnx_ir as ir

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


def forget_types(graph: ir.Graph) -> None:
    """Of all that its nodes give, only the outputs' element types stay."""
    for value in (y for node in graph for y in node.outputs):
        value.type, value.shape = value.type if value.is_graph_output() else None, None


def with_types(model: ir.Model) -> ir.Model:
    """A copy with types and shapes inferred from the inputs alone: declared ones may be stale."""
    copy = model.clone()
    forget_types(copy.graph)
    return with_inferred_types(copy)


def gradient_path(graph: ir.Graph, parameters: Iterable[str]) -> set[ir.Value]:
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
