"""Tells what kind of data a path holds, by its content."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

from workbench.arrays import Array
from workbench.data.archives import decompressed, zip_members
from workbench.data.array_files import Npz, is_idx, read_idx, read_npy
from workbench.data.pictures import IMAGE_SUFFIXES
from workbench.errors import FileError
from workbench.files import PathLike, as_path, read_bytes
from workbench.limits import require_memory

Kind = Literal["images", "npy", "npz", "idx", "xlsx", "text", "json", "parquet"]

_MAGIC: dict[bytes, Kind] = {b"\x93NUMPY": "npy", b"PAR1\x15": "parquet"}
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old .xls file, or has a password. Save it as plain .xlsx or as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it, and load that",
    b"ARROW1\0": "a Feather file. Pass the result of pandas.read_feather, or save it as Parquet",
    b"\x89HDF": "an HDF5 file. Save its arrays with numpy.savez",
}


class Source(NamedTuple):
    path: Path
    kind: Kind
    unpacked: bytes | None = None

    @property
    def is_table(self) -> bool:
        return self.kind in ("text", "xlsx", "json", "parquet")

    def content(self) -> bytes:
        if self.unpacked is not None:
            return self.unpacked
        require_memory(2 * self.path.stat().st_size, f"Reading '{self.path}'")
        return read_bytes(self.path)

    def array(self) -> Array:
        if self.kind not in ("idx", "npy"):
            raise FileError(f"'{self.path}' is no .npy or IDX file. Save it with numpy.save.")
        if self.kind == "idx":
            return read_idx(self.path, self.content())
        return read_npy(self.path, self.unpacked)

    def arrays(self) -> Npz:
        return Npz(self.path, zip_members(self.path))


def open_source(source: PathLike) -> Source:
    path = as_path(source)
    try:
        if path.is_dir() or (path.suffix.lower() in IMAGE_SUFFIXES and path.is_file()):
            return Source(path, "images")
        # A pipe can be read only once, and a missing file gets its message here too.
        unpacked = None if path.is_file() else read_bytes(path)
        if unpacked is None:
            with path.open("rb") as file:
                head = file.read(64)
    except OSError as error:
        raise FileError(f"Cannot read '{path}': {error.strerror}.") from None
    if unpacked is None and head.startswith((b"PK\3\4", b"PK\5\6")):
        return Source(path, _kind_of_zip(path))
    unpacked = decompressed(path, head) if unpacked is None else unpacked
    head = head if unpacked is None else unpacked[:64]
    for magic, what in _UNSUPPORTED.items():
        if head.startswith(magic):
            raise FileError(f"'{path}' is {what}.")
    kind = next((kind for magic, kind in _MAGIC.items() if head.startswith(magic)), None)
    is_json = _JSON.match(head) or path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    kind = kind or ("idx" if is_idx(head) else "json" if is_json else "text")
    if kind == "text" and path.suffix.lower() in (".npy", ".npz", ".xlsx", ".parquet"):
        raise FileError(f"'{path}' is not what its name says. Copy or save it again.")
    return Source(path, kind, unpacked)


def _kind_of_zip(path: Path) -> Kind:
    members = zip_members(path)
    if any(name.startswith("xl/") for name in members):
        return "xlsx"
    if members and all(name.endswith(".npy") for name in members):
        return "npz"
    way_out = "Save it as .xlsx or CSV" if path.suffix == ".ods" else "Unpack it, and load that"
    raise FileError(f"'{path}' is a zip archive, but neither .npz nor .xlsx. {way_out}.")
