"""Writes a model as a plain .onnx file, with a second file for weights that do not fit."""

import mmap
import os
import re
import secrets
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir

from workbench.arrays import round_up
from workbench.errors import FileError
from workbench.file_kinds import Kind
from workbench.files import PathLike, as_path, commit_both, drafting, require_replaceable
from workbench.graph.io import training_info
from workbench.graph.io.preparing import restore_map_types
from workbench.graph.io.tensors import all_tensors, stored_at
from workbench.graph.parameters.linear_models import with_attributes_restored
from workbench.graph.types import MAP_TYPES
from workbench.interrupts import deferring_interrupts
from workbench.limits import require_memory

# Protobuf stops at 2 GiB, and the graph itself needs some of that.
_MAX_INLINE_BYTES = 2**31 - 2**26
_SMALL_TENSOR_BYTES = 1024  # shapes and the like stay inline, where shape inference reads them
_PAGE = 4096


def write_model(model: ir.Model, path: PathLike) -> None:
    """A data file gets a name that is free, so renaming the main file replaces both at once."""
    model, target = with_attributes_restored(model), as_path(path)
    with drafting(path, Kind.MODEL) as main:
        outdated = _own_data_files(target)
        if fits_one_file(model):
            main.file.write(_serialized(model))
            main.sync()
            main.commit()
        else:
            name = f"{target.name}.data"
            if outdated or os.path.lexists(target.with_name(name)):
                name = f"{target.name}.{secrets.token_hex(4)}.data"
            with drafting(target.with_name(name), Kind.RAW) as data:
                main.file.write(_serialized(_with_weights_moved(model, data.file, name)))
                with deferring_interrupts():
                    commit_both(data, data.target, main)
    for file in outdated:
        with suppress(FileError, OSError):  # one that is protected stays
            require_replaceable(file, None)
            file.unlink()


def _own_data_files(path: Path) -> list[Path]:
    """Those that the model at `path` refers to. One with another name may be shared."""
    own = re.compile(re.escape(path.name) + r"(\.[0-9a-f]{8})?\.data")
    if not path.exists() or not path.stat().st_size:
        return []
    # Parsing a model only to replace it would take its size in memory.
    with path.open("rb") as old, mmap.mmap(old.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return [
            file
            for file in path.parent.glob("*.data")
            if own.fullmatch(file.name) and content.find(_reference_to(file.name)) >= 0
        ]


def _reference_to(location: str) -> bytes:
    return bytes(onnx.StringStringEntryProto(key="location", value=location).SerializeToString())


def _serialized(model: ir.Model) -> bytes:
    inline = (x for x, _ in all_tensors(model) if not isinstance(x, ir.ExternalTensor))
    require_memory(2 * sum(map(_nbytes, inline)), "Saving the model")
    proto = ir.serde.serialize_model(model)
    restore_map_types(proto, model.graph.meta.get(MAP_TYPES, {}))
    for step in training_info.still_valid(model):
        proto.training_info.add().ParseFromString(step)
    return bytes(proto.SerializeToString())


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
