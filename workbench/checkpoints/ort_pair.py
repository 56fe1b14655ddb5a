"""Replaces an ONNX Runtime checkpoint together with its data file.

The format fixes that file's name, and two files cannot be renamed at once. So new data waits under
a name that follows from the new main file's content. Renaming the main file decides for both.
"""

import glob
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO, TypeAlias

from workbench.checkpoints.outline import outline_of
from workbench.errors import FileError
from workbench.file_kinds import Kind
from workbench.files import (
    commit_both,
    drafting,
    read_bytes,
    replacing,
    require_replaceable,
    writing,
)
from workbench.interrupts import deferring_interrupts

Pieces: TypeAlias = Iterable[bytes | memoryview]


def data_path(checkpoint: Path) -> Path:
    return checkpoint.with_name(f"{checkpoint.name}.data")


def data_of(checkpoint: Path, content: bytes) -> Path:
    """Where the values of the main file with this content are."""
    waiting = _waiting_path(checkpoint, content)
    return waiting if waiting.exists() else data_path(checkpoint)


def _waiting_path(checkpoint: Path, content: bytes) -> Path:
    return checkpoint.with_name(f"{checkpoint.name}.{zlib.crc32(content):08x}.data")


def finish_pair(path: Path) -> None:
    """Makes the last rename of a save that was killed before it."""
    if any(path.parent.glob(f"{glob.escape(path.name)}.*.data")) and _has_data(path):
        with writing(path):
            if (waiting := _waiting_path(path, read_bytes(path))).exists():
                waiting.replace(data_path(path).resolve())


def _has_data(path: Path) -> bool:
    return (outline := outline_of(path)) is not None and outline.external


def write_single(path: Path, content: Pieces) -> None:
    require_replaceable(path, Kind.ORT_CHECKPOINT)
    finish_pair(path)
    if had_data := _has_data(path):
        require_replaceable(data_path(path), None)
    with replacing(path, Kind.ORT_CHECKPOINT) as file:
        file.writelines(content)
    if had_data:
        with writing(path):
            data_path(path).unlink(missing_ok=True)


def write_pair(path: Path, write: Callable[[BinaryIO], Pieces]) -> None:
    """`write` fills the data file, and returns the main file's content."""
    data = data_path(path)
    with drafting(path, Kind.ORT_CHECKPOINT) as main, drafting(data, None) as values:
        if data.exists() and data.stat().st_size and not _has_data(path):
            raise FileError(
                f"Saving '{path}' needs the name '{data}', but that file belongs to no checkpoint "
                "here. Move or delete it, or choose another path."
            )
        finish_pair(path)
        content = b"".join(write(values.file))
        main.file.write(content)
        main.sync()
        values.sync()
        with deferring_interrupts():
            former = _set_data_aside(path, values.target)
            waiting = _waiting_path(path, content)
            try:
                commit_both(values, waiting, main)
            finally:
                finish_pair(path)
            if former:
                former.unlink(missing_ok=True)


def _set_data_aside(path: Path, data: Path) -> Path | None:
    """ONNX Runtime then finds no data after a kill, rather than the old with the new main file."""
    if data.exists() and _has_data(path):
        return data.replace(_waiting_path(path, read_bytes(path)))
    return None
