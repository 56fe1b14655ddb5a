"""Questions about a whole graph: its types, what depends on what, and what is dead."""

from collections.abc import Iterable

import onnx
from onnx import TensorProto, helper

from workbench.compat.onnxruntime.training.generation.builder import Builder
from workbench.errors import ModelError
from workbench.graph.io.nesting import subgraphs_in
from workbench.graph.io.preparing import graphs_in

# Their float results do not vary smoothly with any input, so the gradient is zero.
_STEPS = {
    *("Ceil", "Floor", "Round", "Sign", "Hardmax", "EyeLike"),
    *("Bernoulli", "RandomNormalLike", "RandomUniformLike"),
}
# Their results are integers, but to stop the gradient there would hide that nothing trains.
_QUANTIZERS = {"QuantizeLinear", "DynamicQuantizeLinear"}
_DISCRETE = {
    number
    for name, number in TensorProto.DataType.items()
    if "INT" in name or name in ("BOOL", "STRING")
}


def with_types(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with types and shapes inferred from the inputs alone: declared ones may be stale."""
    del model.graph.value_info[:]
    model.graph.value_info.extend(model.graph.output)
    for value in model.graph.value_info:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    outputs = [value.name for value in model.graph.output]
    del model.graph.output[:]
    try:
        typed = onnx.shape_inference.infer_shapes(model, data_prop=True)
    except onnx.shape_inference.InferenceError as error:
        raise ModelError(f"The model's types or shapes contradict each other: {error}") from error
    set_outputs(typed, outputs)
    return typed


def set_outputs(model: onnx.ModelProto, names: Iterable[str]) -> None:
    builder = Builder(model)
    outputs = [helper.make_value_info(name, builder.type_of(name)) for name in names]
    del model.graph.output[:]
    model.graph.output.extend(outputs)


def names_read(node: onnx.NodeProto) -> set[str]:
    """Its inputs, and all that its subgraphs use."""
    names = set(node.input)
    for subgraph in subgraphs_in(node.attribute):
        for graph in graphs_in(subgraph):
            names.update(name for inner in graph.node for name in inner.input)
            names.update(value.name for value in graph.output)
    return names - {""}


def gradient_path(builder: Builder, parameters: Iterable[str], loss: str) -> set[str]:
    """The values that vary with the parameters, and with which the loss varies."""
    varying = set(parameters)
    for node in builder.graph.node:
        if node.op_type not in _STEPS and varying & _differentiable_inputs(node):
            varying.update(
                name
                for name in node.output
                if builder[name].element_type not in _DISCRETE or node.op_type in _QUANTIZERS
            )
    path = {loss} & varying
    for node in reversed(builder.graph.node):
        if path.intersection(node.output):
            path |= varying & _differentiable_inputs(node)
    return path


def _differentiable_inputs(node: onnx.NodeProto) -> set[str]:
    return {node.input[0]} if node.op_type == "CastLike" else names_read(node)


def prune(graph: onnx.GraphProto) -> None:
    """Removes the nodes and constants that no output needs."""
    needed = {value.name for value in graph.output}
    for index in reversed(range(len(graph.node))):
        if needed.intersection(graph.node[index].output):
            needed |= names_read(graph.node[index])
        else:
            del graph.node[index]
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]
