"""Rewrites the parts of a proto that `onnx_ir` cannot hold: sparse tensors and map types."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from math import prod

import numpy as np
import onnx
from onnx import numpy_helper

from workbench.arrays import aligned_zeros
from workbench.graph.io.nesting import subgraphs_in
from workbench.limits import require_memory

_COPIES_OF_SPARSE = 4  # the array, its bytes, the proto, and the decoded tensor


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs_in(node.attribute):
            yield from graphs_in(inner)


def prepared(proto: onnx.ModelProto) -> tuple[onnx.ModelProto, dict[str, onnx.TypeProto]]:
    """The proto, or a rewritten copy; and the map types that were taken out of it."""
    if not any(
        _map_values(g) or g.sparse_initializer or _sparse(g) for g in graphs_in(proto.graph)
    ):
        return proto, {}
    proto, types = deepcopy(proto), {}
    for graph in graphs_in(proto.graph):
        for value in _map_values(graph):
            types[value.name] = deepcopy(value.type)
            value.ClearField("type")
        graph.initializer.extend(map(_dense, graph.sparse_initializer))
        del graph.sparse_initializer[:]
        for attribute in _sparse(graph):
            attribute.CopyFrom(onnx.helper.make_attribute("value", _dense(attribute.sparse_tensor)))
    return proto, types


def restore_map_types(proto: onnx.ModelProto, types: Mapping[str, onnx.TypeProto]) -> None:
    """Puts back those that `prepared` took out."""
    for graph in graphs_in(proto.graph) if types else ():
        declared = {value.name for value in (*graph.output, *graph.value_info)}
        for name in (name for node in graph.node for name in node.output):
            if name in types and name not in declared:
                graph.value_info.add(name=name)
        for value in (*graph.input, *graph.output, *graph.value_info):
            if value.name in types and not value.type.WhichOneof("value"):
                value.type.CopyFrom(types[value.name])


def _map_values(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    values = [*graph.input, *graph.output, *graph.value_info]
    return [value for value in values if _holds_map(value.type)]


def _holds_map(proto: onnx.TypeProto) -> bool:
    kind = proto.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return _holds_map(getattr(proto, kind).elem_type)
    return bool(kind == "map_type")


def _sparse(graph: onnx.GraphProto) -> list[onnx.AttributeProto]:
    return [a for node in graph.node for a in node.attribute if a.name == "sparse_value"]


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    values, indices = (numpy_helper.to_array(part) for part in (sparse.values, sparse.indices))
    shape = tuple(sparse.dims)
    size = _COPIES_OF_SPARSE * prod(shape) * values.itemsize
    require_memory(size, f"The sparse tensor {sparse.values.name!r} of shape {shape}")
    dense = aligned_zeros((prod(shape),), values.dtype)
    dense[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)] = values
    return numpy_helper.from_array(dense.reshape(shape), sparse.values.name)
