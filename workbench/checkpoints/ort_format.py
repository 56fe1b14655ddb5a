"""The checkpoint of ONNX Runtime's on-device training, and the data file that may lie beside it."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from math import prod
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx_ir as ir

from workbench.arrays import Array, DType, byte_pieces
from workbench.checkpoints import ort_tables as layouts
from workbench.checkpoints.ort_pair import Pieces, data_of, write_pair, write_single
from workbench.checkpoints.ort_tables import (
    TENSOR,
    Damaged,
    FlatbuffersFile,
    FlatbuffersTable,
    TableWriter,
)
from workbench.errors import CheckpointError, quoted
from workbench.files import PathLike, as_path, read_bytes
from workbench.limits import MAX_AXES

_IDENTIFIER, _GRAPH_IDENTIFIER = b"ODTC", b"ORTM"
_VERSION = 2
_EXTERNAL_FROM_BYTES = 1800 << 20  # a FlatBuffer ends at 2 GiB
_DATA_ALIGNMENT = 8
_STAMP = "onnx-workbench crc32 "

# Strings and the types narrower than a byte are laid out otherwise, and are never parameters.
_DTYPES: dict[int, DType] = {
    kind.value: kind.numpy()
    for kind in ir.DataType
    if kind not in (ir.DataType.UNDEFINED, ir.DataType.STRING) and kind.bitwidth >= 8
}
_TYPE_NUMBERS = {dtype: number for number, dtype in _DTYPES.items()}


@dataclass
class OrtOptimizerState:
    step: int
    """The number of finished optimizer steps."""
    initial_learning_rate: float
    momentums: dict[str, dict[str, Array]]
    """By parameter name, then "momentum0" and, for AdamW, "momentum1"."""


@dataclass
class OrtCheckpoint:
    """Parameters are in the file's order. In a nominal one they are empty, but have their type."""

    trainable: dict[str, Array]
    frozen: dict[str, Array]
    nominal: bool = False
    optimizer: OrtOptimizerState | None = None
    properties: dict[str, int | float | str] = field(default_factory=dict)
    external: bool = False
    """Whether the values lie in a second file, `<path>.data`."""


def is_ort_checkpoint(content: bytes) -> bool:
    """The first eight bytes are enough to tell."""
    return content[4:8] == _IDENTIFIER


def read_ort_checkpoint(source: PathLike | bytes) -> OrtCheckpoint:
    """Reads a file, or its content. The arrays are the caller's own."""
    if isinstance(source, bytes | bytearray | memoryview):
        path, subject, content = None, "The checkpoint", bytes(source)
    else:
        path = as_path(source)
        if os.path.isdir(path) and any(path.glob("*.pbseq")):  # noqa: PTH112 - never raises
            raise CheckpointError(
                f"'{path}' is a folder of .pbseq files, the format of early ONNX Runtime releases. "
                "Make the artifacts anew with generate_artifacts, from the exported model."
            )
        subject, content = f"'{path}'", read_bytes(path)
    if content[4:8] == _GRAPH_IDENTIFIER:
        raise CheckpointError(
            f"{subject} is a graph in .ort format. Use the file named 'checkpoint' that was "
            "generated with it, and the .onnx versions of the graphs."
        )
    if not is_ort_checkpoint(content):
        raise CheckpointError(
            f"{subject} is not an ONNX Runtime checkpoint, or is cut short. Use a file that "
            "generate_artifacts or CheckpointState.save_checkpoint wrote."
        )
    try:
        root = FlatbuffersFile(content).root(layouts.CHECKPOINT)
        if not 1 <= (version := root.number("version")) <= _VERSION:
            raise CheckpointError(
                f"{subject} has version {version} of ONNX Runtime's format, and this release reads "
                f"1 and {_VERSION}. Upgrade onnx-workbench, or use an earlier copy."
            )
        return _read(root, path, content)
    except Damaged as error:
        raise CheckpointError(f"{subject} is damaged: {error}. Use an earlier copy.") from None


def write_ort_checkpoint(checkpoint: OrtCheckpoint, path: PathLike) -> None:
    """Replaces `path`, and with external data `<path>.data`, only once all is on disk."""
    size = 0 if checkpoint.nominal else sum(array.nbytes for array in _arrays(checkpoint))
    external = not checkpoint.nominal and (checkpoint.external or size >= _EXTERNAL_FROM_BYTES)
    try:
        _check_agreement(checkpoint)
        if external:
            write_pair(as_path(path), partial(_content, checkpoint))
        else:
            write_single(as_path(path), _content(checkpoint, None))
    except (Damaged, UnicodeEncodeError) as error:
        raise CheckpointError(f"Cannot write '{path}': {error}. Correct that first.") from None


def _content(checkpoint: OrtCheckpoint, data_file: BinaryIO | None) -> Pieces:
    writer = TableWriter()
    return writer.finish(_write(checkpoint, writer, data_file), _IDENTIFIER)


def _arrays(checkpoint: OrtCheckpoint) -> Iterator[Array]:
    momentums = checkpoint.optimizer.momentums.values() if checkpoint.optimizer else ()
    for group in (checkpoint.trainable, checkpoint.frozen, *momentums):
        yield from group.values()


def _check_agreement(checkpoint: OrtCheckpoint) -> None:
    if both := checkpoint.trainable.keys() & checkpoint.frozen.keys():
        raise Damaged(f"{quoted(sorted(both))} cannot be both trainable and frozen")
    if checkpoint.optimizer is None:
        return
    if checkpoint.optimizer.step < 0:
        raise Damaged(f"the optimizer's step count is {checkpoint.optimizer.step}")
    parameters = checkpoint.trainable | checkpoint.frozen
    for name, momentums in checkpoint.optimizer.momentums.items():
        if name not in parameters:
            raise Damaged(f"there is optimizer state for {name!r}, which is no parameter")
        shapes = {array.shape for array in momentums.values()}
        misshapen = not checkpoint.nominal and shapes - {parameters[name].shape}
        if misshapen or momentums.keys() - {"momentum0", "momentum1"}:
            raise Damaged(f"the optimizer state of {name!r} does not fit that parameter")


def _read(root: FlatbuffersTable, path: Path | None, content: bytes) -> OrtCheckpoint:
    module = root.table("module_state", layouts.MODULE_STATE)
    nominal, external = (bool(module.number(s)) for s in ("is_nominal_state", "has_external_data"))
    data = data_of(path, content) if path and external else None
    tensors = TensorReader(nominal, external, data)
    checkpoint = OrtCheckpoint(
        trainable=tensors.read(module.tables("requires_grad_params", layouts.TENSOR)),
        frozen=tensors.read(module.tables("frozen_params", layouts.TENSOR)),
        nominal=nominal,
        external=external,
    )
    if root.has("optimizer_groups"):
        for group in root.tables("optimizer_groups", layouts.OPTIMIZER_GROUP):
            if checkpoint.optimizer:
                raise Damaged("it has more than one optimizer group")
            checkpoint.optimizer = _read_optimizer(group, TensorReader(False, external, data))
    if root.has("property_bag"):
        checkpoint.properties = _read_properties(root.table("property_bag", layouts.PROPERTY_BAG))
    _check_agreement(checkpoint)
    return checkpoint


def _read_optimizer(group: FlatbuffersTable, tensors: TensorReader) -> OrtOptimizerState:
    momentums: dict[str, dict[str, Array]] = {}
    for state in group.tables("optimizer_states", layouts.PARAMETER_STATE):
        if (name := state.text("param_name")) in momentums:
            raise Damaged(f"it holds the optimizer state of {name!r} twice")
        momentums[name] = tensors.read(state.tables("momentums", layouts.TENSOR))
    rate = float(group.number("initial_learning_rate"))
    return OrtOptimizerState(group.number("step"), rate, momentums)


def _read_properties(bag: FlatbuffersTable) -> dict[str, int | float | str]:
    properties: dict[str, int | float | str] = {}
    for slot, (kind, layout) in layouts.PROPERTY_KINDS.items():
        for entry in bag.tables(slot, layout) if bag.has(slot) else ():
            value = entry.text("value") if kind is str else entry.number("value")
            properties[entry.text("name")] = kind(value)
    return properties


def _write(checkpoint: OrtCheckpoint, writer: TableWriter, data_file: BinaryIO | None) -> int:
    tensors = TensorWriter(writer, checkpoint.nominal, data_file)
    module = writer.table(
        layouts.MODULE_STATE,
        requires_grad_params=tensors.write(checkpoint.trainable),
        frozen_params=tensors.write(checkpoint.frozen),
        is_nominal_state=checkpoint.nominal,
        has_external_data=data_file is not None,
    )
    optimizer = checkpoint.optimizer
    groups = (
        [_write_optimizer(optimizer, TensorWriter(writer, False, data_file))] if optimizer else []
    )
    return writer.table(
        layouts.CHECKPOINT,
        version=_VERSION,
        module_state=module,
        optimizer_groups=writer.tables(groups),
        property_bag=_write_properties(checkpoint.properties, writer),
    )


def _write_optimizer(optimizer: OrtOptimizerState, tensors: TensorWriter) -> int:
    writer = tensors.writer
    states = [
        writer.table(layouts.PARAMETER_STATE, param_name=name, momentums=tensors.write(momentums))
        for name, momentums in optimizer.momentums.items()
    ]
    return writer.table(
        layouts.OPTIMIZER_GROUP,
        group_name="group0",
        step=optimizer.step,
        initial_learning_rate=_single(optimizer.initial_learning_rate),
        optimizer_states=writer.tables(states),
    )


def _write_properties(properties: Mapping[str, object], writer: TableWriter) -> int:
    stored = {name: _storable(name, value) for name, value in properties.items()}
    vectors = {
        slot: writer.tables(
            [
                writer.table(layout, name=name, value=value)
                for name, value in stored.items()
                if isinstance(value, kind)
            ]
        )
        for slot, (kind, layout) in layouts.PROPERTY_KINDS.items()
    }
    return writer.table(layouts.PROPERTY_BAG, **vectors)


def _storable(name: object, value: object) -> int | float | str:
    if not isinstance(name, str):
        raise Damaged(f"the name of the property {name!r} is no string")
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return _single(value)
    if isinstance(value, str) or (isinstance(value, int) and -(2**63) <= value < 2**63):
        return value
    raise Damaged(f"the property {name!r} is no 64-bit integer, float or string")


def _single(value: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def _stamp(content: Array) -> str:
    """Two files can be parted, so each entry says which data belongs to it."""
    checksum = 0
    for piece in byte_pieces(content):
        checksum = zlib.crc32(piece, checksum)
    return f"{_STAMP}{checksum:08x}"


@dataclass
class TensorReader:
    nominal: bool
    external: bool
    path: Path | None
    """Of the data file."""
    claimed: int = 0
    """The bytes taken from the data file so far."""

    def read(self, tables: Iterable[FlatbuffersTable]) -> dict[str, Array]:
        arrays: dict[str, Array] = {}
        for table in tables:
            if (name := table.text("name")) in arrays:
                raise Damaged(f"it holds {name!r} twice")
            arrays[name] = self._array(table, name)
        return arrays

    def _array(self, table: FlatbuffersTable, name: str) -> Array:
        if (dtype := _DTYPES.get(table.number("data_type"))) is None:
            raise Damaged(f"{name!r} has ONNX type {table.number('data_type')}, which is no number")
        dims = table.vector("dims", "<i8")
        if self.nominal:
            if table.has("raw_data") and table.vector("raw_data", "u1").size:
                raise Damaged(f"it is marked as nominal, but {name!r} has values")
            return np.zeros(0, dtype)
        if len(dims) > MAX_AXES or (dims < 0).any():
            raise Damaged(f"{name!r} has an impossible shape")
        shape = tuple(dims.tolist())
        size = prod(shape) * dtype.itemsize
        if table.has("raw_data") or not self.external:
            content = table.vector("raw_data", "u1").copy()
        else:
            content = self._external(table, name, size)
        try:
            return content.view(dtype).reshape(shape)
        except ValueError:
            raise Damaged(f"{name!r} has {content.size} bytes for {dtype}{list(shape)}") from None

    def _external(self, table: FlatbuffersTable, name: str, size: int) -> Array:
        if self.path is None:
            raise CheckpointError(
                "The checkpoint keeps its values in a .data file beside it, which cannot be found "
                "from its bytes. Give its path instead."
            )
        source, start = self.path, table.number("external_data_offset", -1)
        self.claimed += size
        try:
            if start < 0 or max(start + size, self.claimed) > source.stat().st_size:
                raise Damaged(f"{name!r} does not fit into '{source}'")
            content = np.fromfile(source, np.uint8, size, offset=start)
        except OSError as error:
            raise CheckpointError(
                f"The checkpoint keeps its values in '{source}', which cannot be read: "
                f"{error.strerror}. Keep the two files together."
            ) from None
        note = table.text("doc_string") if table.has("doc_string") else ""
        if note.startswith(_STAMP) and note != _stamp(content):
            raise Damaged(f"'{source}' does not hold the {name!r} that was saved with it")
        return content


@dataclass
class TensorWriter:
    writer: TableWriter
    nominal: bool
    data_file: BinaryIO | None

    def write(self, arrays: Mapping[str, Array]) -> int:
        return self.writer.tables([self._tensor(name, array) for name, array in arrays.items()])

    def _tensor(self, name: str, array: Array) -> int:
        dtype = array.dtype.newbyteorder("=")
        if dtype not in _TYPE_NUMBERS:
            raise CheckpointError(
                f"{name!r} is {array.dtype}, which an ONNX Runtime checkpoint cannot hold. "
                "Convert it to float32."
            )
        content = np.zeros(0, dtype) if self.nominal else array
        raw_data = start = stamp = None
        if self.data_file is None or not content.size:
            raw_data = self.writer.bytes_of(content)
        else:
            self.data_file.write(bytes(-self.data_file.tell() % _DATA_ALIGNMENT))
            start, stamp = self.data_file.tell(), _stamp(content)
            self.data_file.writelines(byte_pieces(content))
        return self.writer.table(
            TENSOR,
            name=name,
            doc_string=stamp,
            dims=self.writer.vector(np.array(() if self.nominal else array.shape, np.int64)),
            data_type=_TYPE_NUMBERS[dtype],
            raw_data=raw_data,
            external_data_offset=start,
        )
