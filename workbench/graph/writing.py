"""Writes a model as a plain .onnx file, with a second file for weights that do not fit."""

from contextlib import ExitStack
from typing import BinaryIO

import onnx_ir as ir

from workbench.arrays import round_up
from workbench.files import PathLike, as_path, replacing
from workbench.graph import training_info
from workbench.graph.linear_models import with_attributes_restored
from workbench.graph.preparing import restore_map_types
from workbench.graph.tensors import all_tensors, stored_at
from workbench.graph.types import MAP_TYPES

# Protobuf stops at 2 GiB, and the graph itself needs some of that.
_MAX_INLINE_BYTES = 2**31 - 2**26
_SMALL_TENSOR_BYTES = 1024  # shapes and the like stay inline, where shape inference reads them
_PAGE = 4096


def write_model(model: ir.Model, path: PathLike) -> None:
    """Neither file replaces an old one before both are written."""
    model = with_attributes_restored(model)
    with ExitStack() as stack:
        file = stack.enter_context(replacing(path))
        if not fits_one_file(model):
            name = f"{as_path(path).name}.data"
            data = stack.enter_context(replacing(as_path(path).with_name(name)))
            model = _with_weights_moved(model, data, name)
        proto = ir.serde.serialize_model(model)
        restore_map_types(proto, model.graph.meta.get(MAP_TYPES, {}))
        for step in training_info.still_valid(model):
            proto.training_info.add().ParseFromString(step)
        file.write(proto.SerializeToString())
        file.flush()


def fits_one_file(model: ir.Model) -> bool:
    tensors = sum(_nbytes(tensor) for tensor, _ in all_tensors(model))
    return tensors + sum(map(len, training_info.still_valid(model))) <= _MAX_INLINE_BYTES


def _nbytes(tensor: ir.TensorProtocol) -> int:
    return 0 if tensor.dtype == ir.DataType.STRING else tensor.nbytes


def _with_weights_moved(model: ir.Model, data: BinaryIO, location: str) -> ir.Model:
    copy = model.clone()
    for tensor, replace in all_tensors(copy):
        if _nbytes(tensor) > _SMALL_TENSOR_BYTES:
            offset = data.seek(round_up(data.tell(), _PAGE))
            tensor.tofile(data)  # type: ignore[attr-defined]
            replace(stored_at(location, offset, tensor))
    return copy
