"""Finds the bytes of a tensor that is stored outside its model's file."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath

import onnx_ir as ir

from workbench.arrays import Array
from workbench.errors import FileError, ModelError
from workbench.graph.io.inline import read_aligned
from workbench.graph.io.mapped import MappedFile

_SHARED_BLOBS_MARKER = ".huggingface-shared-blobs"


class ExternalData:
    """The files in a model's folder."""

    def __init__(self, folder: Path | None, *, mapped: bool) -> None:
        self._folder, self._mapped = folder, mapped
        self.mapped_files: dict[Path, MappedFile] = {}

    def read(self, tensor: ir.ExternalTensor) -> Array:
        """The tensor's bytes, read-only."""
        path = _locate(tensor, self._folder)
        offset, length = tensor.offset or 0, tensor.nbytes
        if tensor.length not in (None, length):
            raise ModelError(
                f"Tensor {tensor.name!r} declares a length of {tensor.length} bytes in "
                f"'{path.name}', but its type and shape {tensor.shape} need {length}. Export the "
                "model again."
            )
        try:
            size = path.stat().st_size
            if not 0 <= offset <= size - length:
                raise ModelError(
                    f"Tensor {tensor.name!r} has offset {offset} and length {length} in '{path}', "
                    f"which has only {size} bytes. The file is cut short, or is another model's."
                )
            return self._bytes(path, offset, length)
        except OSError as error:
            raise FileError(f"Cannot read '{path}': {error.strerror}.") from error

    def _bytes(self, path: Path, offset: int, length: int) -> Array:
        if self._mapped and length:
            if path not in self.mapped_files:
                self.mapped_files[path] = MappedFile(path)
            return self.mapped_files[path].bytes_at(offset, length)
        with path.open("rb") as file:
            return read_aligned(file, offset, length, f"'{path}'")


def inside_folder(location: str) -> PurePosixPath | None:
    """None for a location that leaves its folder, on any system."""
    relative = PurePosixPath(location.replace("\\", "/"))
    leaves = "\0" in location or PureWindowsPath(location).anchor or ".." in relative.parts
    return None if leaves else relative


def _locate(tensor: ir.ExternalTensor, folder: Path | None) -> Path:
    location = str(tensor.location)
    lies = f"Tensor {tensor.name!r} lies in the external file {location!r}"
    if folder is None:
        raise FileError(
            f"{lies}, but the model did not come from a folder. Pass its folder as data_dir."
        )
    if not folder.is_dir():
        raise FileError(f"{lies}, but there is no folder '{folder}'. Check data_dir.")
    if (relative := inside_folder(location)) is None:
        raise ModelError(
            f"{lies}, outside the model's folder. Export the model with its data beside it."
        )
    folder = folder.resolve()
    path = _real(folder / relative)
    if not any(path.is_relative_to(root) for root in _allowed_roots(folder, folder / relative)):
        raise ModelError(
            f"{lies}, a link that leaves the model's folder. Copy the file there, or pass the "
            "folder that really holds it as data_dir."
        )
    if not path.is_file():
        raise FileError(
            f"{lies}, which is missing from '{folder}'. Copy it there, or pass its folder as "
            "data_dir."
        )
    return path


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike `resolve`, it takes a loop of links


def _allowed_roots(folder: Path, link: Path) -> Iterator[Path]:
    """In the Hugging Face cache, `<repository>/snapshots/...` links into `<repository>/blobs`.

    From there a link may lead on into `<cache>/blobs`. That holds other repositories' files too,
    so no other way into it counts.
    """
    yield folder
    for repository in (parent.parent for parent in folder.parents if parent.name == "snapshots"):
        own, shared = repository / "blobs", repository.parent / "blobs"
        yield own
        through_own = link.is_symlink() and _real((link.parent / link.readlink()).parent) == own
        if through_own and (shared / _SHARED_BLOBS_MARKER).is_file():
            yield shared
