"""Reads the forward model, and takes its parameters out."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from workbench.arrays import FLOAT32, Array
from workbench.compat.onnxruntime.training.generation.versions import in_supported_version
from workbench.errors import ArgumentError, ModelError, quoted, unknown_name
from workbench.files import PathLike, as_path, read_bytes
from workbench.graph.io.preparing import prepared
from workbench.graph.io.reading import read_graph
from workbench.graph.io.tensors import decode_tensors
from workbench.graph.io.writing import fits_one_file


@dataclass(frozen=True)
class ForwardGraph:
    model: ir.Model
    """Its last inputs are the parameters, in the order of the initializers that they were."""
    trainable: dict[str, Array]
    frozen: dict[str, Array]


def read_forward(
    source: onnx.ModelProto | PathLike, trainable: Sequence[str], frozen: Sequence[str]
) -> ForwardGraph:
    if both := [name for name in trainable if name in frozen]:
        raise ArgumentError(
            f"Both requires_grad and frozen_params list {quoted(both)}. Choose one."
        )
    model = _read(source)
    graph, listed = model.graph, {*trainable, *frozen}
    statistics = {
        value.name
        for node in graph
        if node.op_type == "BatchNormalization"
        for value in node.inputs[3:]
        if value and all(use.node.op_type == "Identity" or use.idx >= 3 for use in value.uses())
    }
    listed |= _separate_copies(graph, listed, statistics)
    for name in (*trainable, *frozen):
        if name not in graph.initializers:
            raise unknown_name("initializer", name, graph.initializers)

    parameters: dict[str, Array] = {}
    inputs = [value for value in graph.inputs if value.name not in graph.initializers]
    for name in [name for name in graph.initializers if name in listed]:
        value = graph.initializers.pop(name)
        tensor, value.const_value = value.const_value, None
        assert tensor is not None
        value.dtype, value.shape = tensor.dtype, ir.Shape(tensor.shape.numpy())
        parameters[name] = tensor.numpy()
        inputs.append(value)
    graph.inputs[:] = inputs

    trained = set(trainable) - statistics
    if wrong := [name for name in trainable if parameters[name].dtype != FLOAT32]:
        raise ArgumentError(
            f"Only float32 parameters train. Take {quoted(wrong)} out of requires_grad."
        )
    if not fits_one_file(model):
        raise ModelError("A graph cannot hold 2 GiB of constants. List them in frozen_params.")
    return ForwardGraph(
        in_supported_version(model),
        {name: array for name, array in parameters.items() if name in trained},
        {name: array for name, array in parameters.items() if name not in trained},
    )


def _read(source: onnx.ModelProto | PathLike) -> ir.Model:
    """As the file has it. `read_graph` is only asked for its refusals: it renames some weights."""
    read_graph(source)
    if isinstance(source, onnx.ModelProto):
        proto, folder = source, None
    else:
        proto = onnx.ModelProto.FromString(read_bytes(source))
        folder = as_path(source).absolute().parent
    model = ir.serde.deserialize_model(prepared(proto)[0])
    model.graph.sort()
    decode_tensors(model, folder)
    for node in model.graph:
        if node.op_type == "BatchNormalization":
            _forget_mode(node)
    return model


def _forget_mode(norm: ir.Node) -> None:
    """Each generated graph sets its own, and the outputs of training mode differ by opset."""
    if not any(value.uses() or value.is_graph_output() for value in norm.outputs[1:]):
        norm.attributes.pop("training_mode", None)
        norm.resize_outputs(1)


def _separate_copies(graph: ir.Graph, listed: set[str], statistics: set[str | None]) -> set[str]:
    """PyTorch stores equal tensors once, and copies them with Identity nodes. A copy becomes an
    initializer if it is listed, or if it would share memory with running statistics. Returns the
    copies of listed initializers.
    """
    separated = set()
    for node in list(graph):
        if node.op_type != "Identity" or not (original := node.inputs[0]):
            continue
        name = node.outputs[0].name or ""
        if original.is_initializer() and (name in listed or statistics & {name, original.name}):
            copy = ir.Value(name=name, const_value=original.const_value)
            copy.type, copy.shape = original.type, original.shape
            node.outputs[0].replace_all_uses_with(copy, replace_graph_outputs=True)
            graph.remove(node, safe=True)
            graph.initializers[name] = copy
            separated |= {name} if original.name in listed else set()
    return separated
