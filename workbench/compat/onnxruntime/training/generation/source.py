"""Reads the forward model, takes its parameters out, and brings it to the opsets and IR versions
that the rules and ONNX Runtime 1.19 know.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx
import onnx.inliner
import onnx.version_converter
import onnx_ir as ir

from workbench.arrays import FLOAT32, Array
from workbench.errors import ArgumentError, ModelError, quoted, unknown_name
from workbench.files import PathLike, as_path, read_bytes
from workbench.graph.io.preparing import prepared
from workbench.graph.io.reading import read_graph
from workbench.graph.io.tensors import decode_tensors
from workbench.graph.io.writing import fits_one_file
from workbench.graph.types import shape_of

OLDEST_OPSET = 14  # before it, the rank after a Reshape to computed sizes is not inferred
NEWEST_OPSET = 21
_OLDEST_IR, _NEWEST_IR = 7, 10
_RESIZE_MODES_NAMED = 11  # the opset before which Resize has just one way to place its samples
_CONVERSION_ERRORS = (
    RuntimeError,
    onnx.version_converter.ConvertError,
    onnx.shape_inference.InferenceError,
)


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
        _in_supported_version(model),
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


def _in_supported_version(model: ir.Model) -> ir.Model:
    """Also without local functions, and without sizes that only pretend to be known."""
    if model.functions:
        inlined = onnx.inliner.inline_local_functions(ir.serde.serialize_model(model))
        model = ir.serde.deserialize_model(inlined)
    for value in [*model.graph.inputs, *model.graph.outputs]:
        if dims := shape_of(value):
            value.shape = ir.Shape([None if dim in ("?", "None", "-1") else dim for dim in dims])
    opsets = model.opset_imports
    opset = opsets.setdefault("", opsets.pop("ai.onnx", NEWEST_OPSET))
    for domain in opsets.keys() - {"", *(node.domain for node in model.graph.all_nodes())}:
        del opsets[domain]
    model.ir_version = min(max(model.ir_version, _OLDEST_IR), _NEWEST_IR)
    target = min(max(opset, OLDEST_OPSET), NEWEST_OPSET)
    return model if opset == target else _converted(model, opset, target)


def _converted(model: ir.Model, opset: int, target: int) -> ir.Model:
    try:
        proto = onnx.version_converter.convert_version(ir.serde.serialize_model(model), target)
    except _CONVERSION_ERRORS as error:
        reason = str(error).rpartition("failed: ")[2].rstrip(".")
        raise ModelError(
            f"The model has opset {opset} and cannot be converted to {target}: {reason}. Export "
            f"it with an opset from {OLDEST_OPSET} to {NEWEST_OPSET}, or train it with "
            "workbench.TrainingSession."
        ) from error
    converted = ir.serde.deserialize_model(proto)
    for node in converted.graph.all_nodes():
        if node.op_type == "Resize" and opset < _RESIZE_MODES_NAMED:
            _keep_old_sampling(node, may_shrink=opset == _RESIZE_MODES_NAMED - 1)
    return converted


def _keep_old_sampling(node: ir.Node, *, may_shrink: bool) -> None:
    """The old Resize rounds down where it enlarges, and up where it shrinks."""
    rounding = "floor"
    if may_shrink and node.attributes.get_string("mode", "nearest") == "nearest":
        tensor = ir.convenience.get_const_tensor(given) if (given := node.inputs[2]) else None
        if tensor is None or (scales := tensor.numpy()).min() < 1 < scales.max():
            raise ModelError(
                f"The Resize that gives {node.outputs[0].name!r} would pick other pixels after "
                f"opset 10. Export the model with an opset from {OLDEST_OPSET} to {NEWEST_OPSET}."
            )
        rounding = "ceil" if scales.min() < 1 else "floor"
    old = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
    node.attributes.update({name: ir.AttrString(name, text) for name, text in old.items()})
