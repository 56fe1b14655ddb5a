"""Reads a model from a path, bytes or a proto, and refuses one that is malformed."""

from io import BytesIO
from pathlib import Path
from typing import BinaryIO, TypeAlias

import onnx
import onnx_ir as ir
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message

from workbench.errors import ArgumentError, ModelError, quoted
from workbench.files import PathLike, as_path, reading
from workbench.graph.graph import Graph
from workbench.graph.io import sniffing, training_info
from workbench.graph.io.hub import HubFile, is_on_hub
from workbench.graph.io.inline import InlineData
from workbench.graph.io.nesting import check_nesting, too_many_subgraphs
from workbench.graph.io.preparing import prepared
from workbench.graph.io.schemas import check_attributes
from workbench.graph.io.tensors import all_tensors, decode_tensors
from workbench.graph.nodes import subgraphs_of
from workbench.graph.parameters.weights import find_parameters
from workbench.graph.types import MAP_TYPES
from workbench.limits import pausing_collection, require_memory

Source: TypeAlias = PathLike | bytes | bytearray | memoryview | onnx.ModelProto


@pausing_collection()
def read_graph(source: Source, data_dir: PathLike | None = None) -> Graph:
    folder = None if data_dir is None else as_path(data_dir)
    if isinstance(source, onnx.ModelProto):
        model = _read(BytesIO(), "The model", folder, source)
    elif isinstance(source, bytes | bytearray | memoryview):
        model = _read(BytesIO(bytes(source)), "The data", folder)
    elif isinstance(source, str) or hasattr(source, "__fspath__"):
        fetched = HubFile(source) if is_on_hub(source) else None
        with reading(path := fetched.path if fetched else source) as file:
            content = file if file.seekable() else BytesIO(file.read())
            beside, hub = as_path(path).absolute().parent, None if folder else fetched
            model = _read(content, f"'{source}'", folder or beside, hub=hub)
    else:
        raise ArgumentError(
            f"A model is loaded from a path, bytes or an onnx.ModelProto, not from a "
            f"{type(source).__name__}."
        )
    return Graph(model, judge=find_parameters(model))


def _read(
    file: BinaryIO,
    label: str,
    folder: Path | None,
    proto: onnx.ModelProto | None = None,
    hub: HubFile | None = None,
) -> ir.Model:
    inline = InlineData(file, label)
    if proto is None:
        proto = _parse(inline.structure(), label)
    model = _deserialize(proto, label)
    check_attributes(model)
    if hub is not None:
        outside = (x for x, _ in all_tensors(model) if isinstance(x, ir.ExternalTensor))
        hub.fetch_beside(str(x.location) for x in outside if not inline.holds(x))
    decode_tensors(model, folder, inline)
    training_info.keep(model, proto.training_info, folder)
    return model


def _parse(content: bytes, label: str) -> onnx.ModelProto:
    require_memory(len(content), label)
    try:
        proto = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        if "MaxDepth" in str(error) and content.startswith(b"\x08"):
            raise too_many_subgraphs(label) from None
        proto = onnx.ModelProto()
    # The opsets come after the graph, so a file that is cut just there still parses.
    if not proto.HasField("graph") or (proto.ir_version >= 3 and not proto.opset_import):
        raise ModelError(f"{label} {sniffing.describe(content)}")
    if _has_broken_text(proto):
        raise ModelError(f"{label} is damaged: a name in it is not UTF-8. Download it again.")
    return proto


def _has_broken_text(message: Message) -> bool:
    """Protobuf hands such a string over as bytes, which nothing downstream expects."""
    for field, content in message.ListFields():
        if field.type == FieldDescriptor.TYPE_MESSAGE:
            if any(map(_has_broken_text, content if field.is_repeated else [content])):
                return True
        elif field.type == FieldDescriptor.TYPE_STRING and bytes in map(
            type, content if field.is_repeated else [content]
        ):
            return True
    return False


def _deserialize(proto: onnx.ModelProto, label: str) -> ir.Model:
    check_nesting(proto, label)
    try:
        proto, map_types = prepared(proto)
    except (ValueError, TypeError, IndexError) as error:
        raise ModelError(f"{label} has a damaged sparse tensor: {error}") from error
    graph = proto.graph
    if not graph.output:
        raise ModelError(f"{label} has no outputs. Export it again.")
    defined = {"", *(x.name for x in graph.input), *(x.name for x in graph.initializer)}
    defined.update(name for node in graph.node for name in node.output)
    used = [*(name for node in graph.node for name in node.input), *(x.name for x in graph.output)]
    if undefined := dict.fromkeys(name for name in used if name not in defined):
        raise ModelError(f"{label} uses {quoted(undefined)}, which nothing in it produces.")
    try:
        model = ir.serde.deserialize_model(proto)
        if not _is_sorted(model.graph):
            model.graph.sort()
        for function in model.functions.values():
            function.sort()
    except (ir.serde.SerdeError, ValueError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise ModelError(f"{label} is not a valid ONNX graph: {cause}") from error
    model.graph.meta[MAP_TYPES] = map_types
    return model


def _is_sorted(graph: ir.Graph) -> bool:
    """Most are, which is far quicker to see than to bring about. Subgraphs count as unsorted."""
    earlier: set[ir.Node | None] = {None}
    for node in graph:
        producers = (value.producer() for value in node.inputs if value is not None)
        if not earlier.issuperset(producers) or list(subgraphs_of(node)):
            return False
        earlier.add(node)
    return True
