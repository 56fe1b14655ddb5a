"""The bytes of a golden file: records of a count and that many floats, and nothing else."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from math import prod
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from workbench.arrays import FLOAT32, Array, DType, Shape
from workbench.compat.nntrainer.spelling import spell_shape
from workbench.errors import ArgumentError, FileError
from workbench.file_kinds import Kind
from workbench.files import replacing


@dataclass(frozen=True)
class Golden:
    """The sections of a file, in order. Each holds four-dimensional float32 arrays by name."""

    initial_weights: dict[str, Array]
    inputs: dict[str, Array]
    outputs: dict[str, Array]
    weight_gradients: dict[str, Array]
    final_weights: dict[str, Array]
    input_derivatives: dict[str, Array]


SECTIONS = [section.name for section in fields(Golden)]
Layout = Mapping[str, Mapping[str, Shape]]
"""The shapes of each section's records."""


def stored_type(path: Path, section: str) -> DType:
    """Nothing in a file tells its precision: nntrainer puts that in the name."""
    if path.name.startswith("embedding_mixed_"):
        half = section not in ("inputs", "input_derivatives")
    else:
        half = "w16a16" in path.name or "fp16" in path.name
    return np.dtype("<f2" if half else "<f4")


class _Record(NamedTuple):
    number: int
    section: str
    name: str
    shape: Shape
    dtype: DType
    """The count is an unsigned integer of the same width."""

    def __str__(self) -> str:
        return f"record {self.number} ({self.section.replace('_', ' ')}, {self.name!r})"


def _records(path: Path, layout: Layout) -> Iterator[_Record]:
    listed = [(section, *item) for section in SECTIONS for item in layout[section].items()]
    for number, (section, name, shape) in enumerate(listed, 1):
        yield _Record(number, section, name, shape, stored_type(path, section))


def read_records(path: Path, layout: Layout) -> Golden:
    sections: dict[str, dict[str, Array]] = {section: {} for section in SECTIONS}
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            raise FileError(f"There is no file '{path.absolute()}'. Check the path.")
        with path.open("rb") as file:
            for record in _records(path, layout):
                sections[record.section][record.name] = _read(file, path, record)
            if extra := path.stat().st_size - file.tell():
                raise FileError(
                    f"'{path}' goes on for {extra:,} bytes after its last record. Check that the "
                    "layer, properties and input shapes are those that it was recorded with."
                )
    except OSError as error:
        raise FileError(f"Cannot read '{path}': {error.strerror}.") from error
    return Golden(**sections)


def _read(file: BinaryIO, path: Path, record: _Record) -> Array:
    """Never reads more than the layer needs, whatever the file claims."""
    width, size = record.dtype.itemsize, prod(record.shape)
    header = file.read(width)
    if len(header) == width and (count := int.from_bytes(header, "little")) != size:
        raise FileError(
            f"In '{path}', {record} has {count:,} elements, but its shape "
            f"{spell_shape(record.shape)} has {size:,}. Check the layer, properties and input "
            "shapes, and that the name holds 'fp16' or 'w16a16' just if the file is float16."
        )
    content = file.read(min(size * width, path.stat().st_size))
    if len(content) < size * width:
        raise FileError(
            f"'{path}' ends before the end of {record}. It is cut short, or was recorded with "
            "other properties."
        )
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return np.frombuffer(content, record.dtype).astype(FLOAT32).reshape(record.shape)


def write_records(path: Path, layout: Layout, golden: Golden) -> None:
    with replacing(path, Kind.RAW) as file:
        for record in _records(path, layout):
            width, size = record.dtype.itemsize, prod(record.shape)
            if size >= 256**width:
                raise ArgumentError(
                    f"For '{path}', {record} has {size:,} elements, but a count of {width} bytes "
                    f"reaches only {256**width - 1:,}. Use smaller shapes."
                )
            with np.errstate(over="ignore"):
                values = getattr(golden, record.section)[record.name].astype(record.dtype)
            if not np.isfinite(values).all():
                raise ArgumentError(
                    f"For '{path}', {record} is not finite as {record.dtype.name}, so no check "
                    "could pass. Use smaller weights or inputs."
                )
            file.write(size.to_bytes(width, "little") + values.tobytes())
