"""Decodes the tensors of a model, wherever their bytes lie."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from workbench.arrays import Array, frozen_copy
from workbench.errors import ModelError
from workbench.graph.contents import all_graphs
from workbench.graph.io.external import ExternalData
from workbench.graph.io.inline import InlineData
from workbench.graph.io.mapped import MAPPED_FILES
from workbench.graph.nodes import array_of
from workbench.limits import require_memory

# With more external data than this, a model maps it instead of copying it.
_MAX_COPIED_BYTES = 1 << 30

Replace = Callable[[ir.TensorProtocol], None]


def stored(array: Array, name: str | None = None) -> ir.TensorProtocol:
    """A read-only copy of `array`, for a graph to hold."""
    return ir.Tensor(frozen_copy(array), name=name)


def notes_of(tensor: ir.TensorProtocol) -> dict[str, Any]:
    """What a tensor that replaces this one must keep. Its doc_string may say that it is fixed."""
    return {
        "name": tensor.name,
        "doc_string": tensor.doc_string,
        "metadata_props": dict(tensor.metadata_props or {}),
    }


def stored_at(location: str, offset: int, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    """Stands for `tensor`, whose bytes now lie there."""
    shape, notes = ir.Shape(tensor.shape.numpy()), notes_of(tensor)
    return ir.ExternalTensor(location, offset, tensor.nbytes, tensor.dtype, shape=shape, **notes)


def all_tensors(model: ir.Model) -> Iterator[tuple[ir.TensorProtocol, Replace]]:
    """Each tensor, those of subgraphs and functions too, with a function that replaces it."""
    for graph in list(all_graphs(model)):
        for value in graph.initializers.values():
            assert value.const_value is not None
            yield value.const_value, partial(setattr, value, "const_value")
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                    yield attribute.value, partial(_set_attribute, node, name)


def _set_attribute(node: ir.Node, name: str, tensor: ir.TensorProtocol) -> None:
    node.attributes[name] = ir.AttrTensor(name, tensor, node.attributes[name].doc_string)


def decode_tensors(model: ir.Model, folder: Path | None, inline: InlineData | None = None) -> None:
    """Gives the tensors memory of their own, so that changing a file later changes no model."""
    tensors = list(all_tensors(model))
    for tensor, _ in tensors:
        if min(tensor.shape.numpy(), default=0) < 0 or tensor.dtype == ir.DataType.UNDEFINED:
            raise _damaged(tensor, "it has a negative size or no type")
    inside = {id(x): inline for x, _ in tensors if inline and inline.holds(x)}
    outside = sum(x.nbytes for x, _ in tensors if _is_external(x) and id(x) not in inside)
    external = ExternalData(folder, mapped=outside > _MAX_COPIED_BYTES)
    for tensor, replace in tensors:
        try:
            replace(_decoded(tensor, inside.get(id(tensor), external)))
        except (ValueError, TypeError, AssertionError) as error:
            raise _damaged(tensor, error) from None
    model.graph.meta[MAPPED_FILES] = list(external.mapped_files.values())


def _is_external(tensor: ir.TensorProtocol) -> bool:
    return isinstance(tensor, ir.ExternalTensor) and tensor.dtype != ir.DataType.STRING


def _decoded(tensor: ir.TensorProtocol, data: ExternalData | InlineData) -> ir.TensorProtocol:
    shape = tensor.shape.numpy()
    if tensor.dtype == ir.DataType.STRING:
        array_of(tensor)
        return tensor
    if not _is_external(tensor) and tensor.dtype.bitwidth in (2, 4):
        _check_packed_length(tensor)
    if tensor.dtype.bitwidth < 8 or not tensor.size:
        # The one grows as it is unpacked, and no data bounds the other's remaining axes.
        require_memory(prod(filter(None, shape)), f"Tensor {tensor.name!r} of shape {shape}")
    if not isinstance(tensor, ir.ExternalTensor):
        array = frozen_copy(np.asarray(tensor.numpy()))
    elif tensor.dtype.bitwidth >= 8:
        array = data.read(tensor).view(tensor.dtype.numpy()).reshape(shape)
    else:  # several to a byte
        packed = onnx.TensorProto(dims=shape, data_type=tensor.dtype.value)
        packed.raw_data = data.read(tensor).tobytes()
        array = frozen_copy(ir.serde.TensorProtoTensor(packed).numpy())
    return ir.Tensor(array, tensor.dtype, **notes_of(tensor))


def _check_packed_length(tensor: ir.TensorProtocol) -> None:
    """Unpacking would fill what is missing with zeros."""
    if (length := len(tensor.tobytes())) != tensor.nbytes:
        raise ValueError(f"it has {length:,} bytes, not {tensor.nbytes:,}")


def _damaged(tensor: ir.TensorProtocol, reason: object) -> ModelError:
    return ModelError(
        f"Tensor {tensor.name!r} is damaged: its data does not fit its declared type and shape "
        f"{tensor.shape} ({reason}). Export or download the model again."
    )
