"""Decodes the tensors of a model, wherever their bytes lie."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from workbench.arrays import Array, frozen_copy
from workbench.errors import ModelError
from workbench.graph.external import read_external
from workbench.graph.nodes import array_of


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """Those of subgraphs and local functions too."""
    yield from model.graph.all_nodes()
    for function in model.functions.values():
        yield from function.all_nodes()


def stored(array: Array, name: str | None = None) -> ir.TensorProtocol:
    """A read-only copy of `array`, for a graph to hold."""
    return ir.Tensor(frozen_copy(array), name=name)


def decode_tensors(model: ir.Model, folder: Path | None) -> None:
    """Gives every tensor memory of its own, so that changing a file later changes no model."""
    for graph in model.graphs():
        for value in graph.initializers.values():
            assert value.const_value is not None
            value.const_value = _decoded(value.const_value, folder)
    for node in all_nodes(model):
        for name, attribute in list(node.attributes.items()):
            if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                node.attributes[name] = ir.AttrTensor(name, _decoded(attribute.value, folder))


def _decoded(tensor: ir.TensorProtocol, folder: Path | None) -> ir.TensorProtocol:
    try:
        if tensor.dtype == ir.DataType.STRING:
            array_of(tensor)
            return tensor
        if min(tensor.shape.numpy(), default=0) < 0:
            raise ValueError("a size is negative")
        source = tensor
        if isinstance(tensor, ir.ExternalTensor):
            content = read_external(tensor, folder)
            inline = onnx.TensorProto(dims=tensor.shape.numpy(), data_type=tensor.dtype.value)
            inline.raw_data = content
            source = ir.serde.TensorProtoTensor(inline)
        array = frozen_copy(np.asarray(source.numpy()))
    except (ValueError, TypeError, AssertionError) as error:
        raise ModelError(
            f"Tensor {tensor.name!r} is damaged: its data does not fit its declared type and "
            f"shape {tensor.shape} ({error}). Export or download the model again."
        ) from None
    details = {"doc_string": tensor.doc_string, "metadata_props": tensor.metadata_props}
    return ir.Tensor(array, tensor.dtype, name=tensor.name, **details)  # type: ignore[arg-type]
