"""Reading and atomically writing whole files, with errors that name the way out."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from workbench.errors import ArgumentError, FileError
from workbench.limits import require_memory

PathLike: TypeAlias = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    """A user's path, with `~` expanded."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"Expected the path of a file, not a {type(path).__name__}.")
    if "\0" in str(path):
        raise ArgumentError(f"{path!r} is not a path: it holds a NUL character.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 - leaves an unknown ~name as it is


def read_bytes(path: PathLike) -> bytes:
    """The content of a file."""
    source = as_path(path)
    try:
        require_memory(source.stat().st_size, f"Reading '{source}'")
        return source.read_bytes()
    except FileNotFoundError:
        raise FileError(f"There is no file '{source.absolute()}'. Check the path.") from None
    except IsADirectoryError:
        raise FileError(f"'{source}' is a folder. Give the path of a file in it.") from None
    except OSError as error:
        raise FileError(f"Cannot read '{source}': {error.strerror}.") from error


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only once it is whole and on disk."""
    target = Path(os.path.realpath(as_path(path)))  # write through a link, not over it
    draft = target.parent / f".{secrets.token_hex(8)}.part"
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    except FileNotFoundError:
        raise FileError(
            f"Cannot write '{path}': there is no folder '{target.parent}'. Create it first."
        ) from None
    except OSError as error:
        raise FileError(
            f"Cannot write '{path}': {error.strerror}. Nothing was overwritten; try another path."
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()
