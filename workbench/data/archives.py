"""Opens compressed files, unless they expand beyond reason."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable
from io import BufferedIOBase
from pathlib import Path

from workbench.errors import FileError
from workbench.limits import format_bytes, require_memory

# Real data shrinks by a factor of 2 to 100. Deflate reaches 1,030 on nothing but zeros.
MAX_EXPANSION = 500
ALWAYS_ALLOWED = 256 << 20

DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, NotImplementedError)
_BLOCK = 16 << 20
_OPENERS: dict[bytes, Callable[[Path], BufferedIOBase]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
}


def _require_modest(path: Path, expanded: int) -> None:
    packed = path.stat().st_size
    if expanded > max(ALWAYS_ALLOWED, MAX_EXPANSION * packed):
        raise FileError(
            f"'{path}' expands from {format_bytes(packed)} to {format_bytes(expanded)} or more. "
            f"Above {format_bytes(ALWAYS_ALLOWED)}, the limit is {MAX_EXPANSION} times a file's "
            "size. If you trust it, unpack it yourself."
        )


def damaged(path: Path, error: Exception) -> FileError:
    return FileError(f"'{path}' is damaged or cut short ({error}). Copy or save it again.")


def decompressed(path: Path, head: bytes) -> bytes | None:
    """Unless it is plain. No size is declared reliably, so a first pass measures it."""
    opener = next((each for magic, each in _OPENERS.items() if head.startswith(magic)), None)
    if opener is None:
        return None
    try:
        with opener(path) as file:
            while file.read(_BLOCK):
                _require_modest(path, file.tell())
            require_memory(size := file.tell(), f"Unpacking '{path}'")
            file.seek(0)
            return file.read(size)
    except DAMAGE as error:
        raise damaged(path, error) from None


def zip_members(path: Path) -> list[str]:
    """Python reads no more of a member than it declares, so the declared sizes are bounds."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except (*DAMAGE, ValueError) as error:
        raise damaged(path, error) from None
    _require_modest(path, sum(member.file_size for member in members))
    return [member.filename for member in members]
