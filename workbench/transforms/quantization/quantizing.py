"""Prepares a model for ONNX Runtime's quantisation tools, and tidies what they make of it."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

import onnx
import onnx_ir as ir

from workbench.arrays import FLOAT32, Array
from workbench.errors import ModelError, unknown_name
from workbench.graph import metadata
from workbench.graph.building import discard
from workbench.graph.contents import opset_of
from workbench.graph.edits import with_functions_inlined
from workbench.graph.graph import Graph, pattern_list
from workbench.graph.io.preparing import restore_map_types
from workbench.graph.io.reading import read_graph
from workbench.graph.io.writing import fits_one_file
from workbench.graph.parameters.linear_models import with_attributes_restored
from workbench.graph.parameters.quantized import float_name
from workbench.graph.parameters.sharing import with_copies_untied
from workbench.graph.types import MAP_TYPES
from workbench.limits import require_memory
from workbench.transforms.export import in_inference_mode
from workbench.transforms.lora.merging import with_adapters_merged
from workbench.transforms.quantization import ort_tools
from workbench.transforms.quantization.folding import fold_batch_norms, fold_rearrangements

KINDS = ("int8", "int4", "float16")

# The first opset and IR version that have what each form needs.
_PLAIN, _PER_CHANNEL, _FOUR_BITS = (11, 6), (13, 7), (21, 10)
_COPIES = 5  # of the weights, which the tools hold at once
_LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_BETWEEN_CONVOLUTIONS = {"Add", "AveragePool", "Clip", "GlobalAveragePool", "MaxPool", "Relu"}


def quantized(
    graph: Graph,
    kind: str,
    batches: Sequence[Mapping[str, Array]] | None,
    keep_float: str | Iterable[str] | None,
    per_channel: bool,
) -> Graph:
    """With `batches` to calibrate on, the activations are quantised too."""
    kept = require_quantizable(graph, keep_float)
    source = _prepared(graph, kept, is_static=batches is not None)
    if kind == "float16":
        result = ort_tools.halved(
            _proto(source), _with_constants(source, {*kept, *_input_scaling(source)})
        )
    elif batches is not None:
        bits, versions = (8, _PER_CHANNEL) if kind == "int8" else (4, _FOUR_BITS)
        if not (nodes := _static_nodes(source, kept, bits)):
            raise _nothing_to_do(kind, "Conv, Gemm or MatMul", kept)
        result = ort_tools.static(_proto(source, *versions), bits, nodes, batches, per_channel)
    else:
        tool = ort_tools.dynamic if kind == "int8" else ort_tools.blockwise
        result = tool(_proto(source, *_PLAIN), kept)
    found = _tidied(result, source)
    if kind == "float16":
        if all(x.dtype == FLOAT32 for x in found.parameters.values()):
            raise _nothing_to_do(kind, "layer", kept)
    elif not found.quantized_weights:
        raise _nothing_to_do(kind, "Gemm or MatMul", kept)
    elif batches is not None:
        originals = {name: float_name(name) for name in found.quantized_weights}
        found.ir.graph.meta[metadata.UNROUNDED] = {
            name: source.parameters[old]
            for name, old in originals.items()
            if old in source.parameters
        }
    return found


def require_quantizable(graph: Graph, keep_float: str | Iterable[str] | None) -> list[str]:
    """Returns the nodes that stay in float."""
    if graph.quantized_weights:
        raise ModelError("The model is quantised already. Start from its float version.")
    if not any(x.dtype == FLOAT32 for x in graph.parameters.values()):
        raise ModelError("The model has no float32 weights. Start from a version that has.")
    if not fits_one_file(graph.ir):
        raise ModelError("A model of over 2 GB cannot be quantised here. Cut it into parts.")
    require_memory(_COPIES * sum(x.nbytes for x in graph.parameters.values()), "Quantising")
    return _matching_nodes(graph, keep_float)


def _nothing_to_do(kind: str, layers: str, kept: list[str]) -> ModelError:
    advice = "Keep fewer nodes in float" if kept else "Try another kind"
    if (kind, layers) == ("int4", "Gemm or MatMul") and not kept:
        advice = "Convolutions need data to calibrate on"
    return ModelError(f"There is no {layers} whose weights can become {kind}. {advice}.")


def _matching_nodes(graph: Graph, patterns: str | Iterable[str] | None) -> list[str]:
    names, chosen = list(graph.node_ids.values()), list[str]()
    for pattern in pattern_list(() if patterns is None else patterns):
        matches = [pattern] if pattern in names else [x for x in names if fnmatchcase(x, pattern)]
        if not matches:
            raise unknown_name("node", pattern, names)
        chosen += matches
    return chosen


def _prepared(graph: Graph, kept: list[str], *, is_static: bool) -> Graph:
    """The tools know nodes by name, and weights only as initializers that a layer reads."""
    model = graph.ir.clone()
    for node, name in zip(model.graph, graph.node_ids.values(), strict=True):
        node.name = name
    model = in_inference_mode(with_copies_untied(with_adapters_merged(model)))
    model = with_attributes_restored(with_functions_inlined(model) if model.functions else model)
    fold_rearrangements(model)
    if is_static:  # so that integers pass from one convolution to the next
        fold_batch_norms(model, kept)
    model.graph.inputs[:] = [x for x in model.graph.inputs if not x.is_initializer()]
    prepared = Graph(model)
    for node, name in prepared.node_ids.items():  # for those that inlining brought
        node.name = name
    return prepared


def _proto(graph: Graph, opset: int = 1, ir_version: int = 4) -> onnx.ModelProto:
    """Of at least these versions."""
    proto = ir.serde.serialize_model(graph.ir)
    restore_map_types(proto, graph.ir.graph.meta.get(MAP_TYPES, {}))
    proto.ir_version = max(proto.ir_version, ir_version)
    if opset_of(graph.ir.opset_imports) >= opset:
        return proto
    try:
        return onnx.version_converter.convert_version(proto, opset)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise ModelError(
            f"This kind needs opset {opset}, to which the model cannot be converted ({error}). "
            "Export it again with that opset."
        ) from error


def _static_nodes(graph: Graph, kept: list[str], bits: int) -> list[str]:
    """The layers, and what lies between convolutions, so that integers pass from one to the next.

    Left to themselves, the tools would also round attention's masks and the steps of a norm.
    """
    chosen, integers = [], set[ir.Value | None]()
    for node in graph.nodes:
        if node.name in kept or node.domain:
            continue
        weights = [x.name in graph.trained_by_default for x in node.inputs if x]
        is_layer = node.op_type in _LAYERS and any(weights[:2])
        is_table = node.op_type == "Gather" and weights[0] and bits == 8  # it gets only one scale
        is_between = node.op_type in _BETWEEN_CONVOLUTIONS and not integers.isdisjoint(node.inputs)
        if is_between or (is_layer and node.op_type == "Conv"):
            integers.update(node.outputs)
        if is_layer or is_table or is_between:
            chosen.append(node.name or "")
    return chosen


def _input_scaling(graph: Graph) -> list[str]:
    """The nodes that standardize raw features, which may not fit into float16."""
    found, values = [], [graph.values[name] for name in graph.inputs]
    for value in values:
        for node in value.consumers():
            if node.op_type in ("Cast", "Sub", "Div") and node.inputs[0] is value:
                found.append(node.name or "")
                values += node.outputs
    return found


def _with_constants(graph: Graph, names: set[str]) -> list[str]:
    """These nodes, and the Constant nodes that they read."""
    makers = (x for node in graph.nodes if node.name in names for x in node.predecessors())
    return [*names, *(x.name or "" for x in makers if x.op_type == "Constant")]


def _tidied(proto: onnx.ModelProto, source: Graph) -> Graph:
    """With the source's metadata, and without what the tools leave behind."""
    onnx.helper.set_model_props(proto, source.ir.metadata_props)
    proto.producer_name = source.ir.producer_name or ""
    proto.producer_version = source.ir.producer_version or ""
    _skip_round_trips(proto.graph, source)
    del proto.graph.value_info[:]
    graph = read_graph(proto)
    unused = [y for node in graph.nodes for y in node.outputs if not y.uses()]
    discard([*graph.ir.graph.initializers.values(), *unused])
    return Graph(graph.ir)


def _skip_round_trips(graph: onnx.GraphProto, source: Graph) -> None:
    """On its way to a node that stays float32, a value is cast to float16 and back."""
    own = set(source.node_ids.values())
    casts = {x.output[0]: x for x in graph.node if x.op_type == "Cast" and x.name not in own}
    for node in graph.node:
        for index, name in enumerate(node.input):
            back = casts.get(name)
            there = back and casts.get(back.input[0])
            if back and there and back.attribute[0].i == onnx.TensorProto.FLOAT:
                node.input[index] = there.input[0]
