"""Reading and atomically writing whole files, with errors that name the way out."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeAlias

from workbench.errors import ArgumentError, FileError
from workbench.file_kinds import Kind, kind_of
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
    with reading(path) as file:
        return file.read()


@contextmanager
def reading(path: PathLike) -> Iterator[BinaryIO]:
    """A file whose content fits into memory."""
    source = as_path(path)
    try:
        require_memory(source.stat().st_size, f"Reading '{source}'")
        with source.open("rb") as file:
            yield file
    except FileNotFoundError:
        raise FileError(f"There is no file '{source.absolute()}'. Check the path.") from None
    except IsADirectoryError:
        raise FileError(f"'{source}' is a folder. Give the path of a file in it.") from None
    except OSError as error:
        raise FileError(f"Cannot read '{source}': {error.strerror}.") from error


def kind_at(path: PathLike) -> Kind | None:
    """None where there is no file, an empty one, or one that cannot be read."""
    with suppress(OSError):
        if as_path(path).is_file():
            with as_path(path).open("rb") as file:
                return kind_of(file)
    return None


def require_replaceable(path: PathLike, kind: Kind | None) -> None:
    """Renaming asks only the folder, so the file is asked here. With no `kind`, any will do."""
    target = as_path(path)
    with writing(path):
        if not target.exists():
            return
        mode = target.stat().st_mode
        if not stat.S_ISREG(mode):
            what = "a folder" if stat.S_ISDIR(mode) else "a pipe, a socket or a device"
            raise FileError(f"Cannot write '{path}': it is {what}. Give the path of a file.")
        if not mode & 0o222:  # root could open it all the same
            raise FileError(
                f"Cannot write '{path}': it is read-only. Make it writable, or choose another path."
            )
        with target.open("r+b") as file:
            found = kind_of(file)
    if kind and found and found is not kind:
        raise FileError(
            f"'{path}' is another kind of file ({found}), which saving {kind} would destroy. "
            "Choose another path, or delete the file first."
        )


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Words what the system refuses."""
    try:
        yield
    except FileNotFoundError:
        folder = Path(os.path.realpath(as_path(path))).parent
        raise FileError(
            f"Cannot write '{path}': there is no folder '{folder}'. Create it first."
        ) from None
    except OSError as error:
        raise FileError(
            f"Cannot write '{path}': {error.strerror}. Nothing was overwritten; try another path."
        ) from error


@dataclass(frozen=True)
class Draft:
    """A hidden file beside the one that it is to become."""

    file: BinaryIO
    target: Path

    def sync(self) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())

    def commit(self, name: Path | None = None) -> None:
        """Renames it, once it is synced: to its target, or to another name."""
        self.file.close()
        if self.target.is_file():
            shutil.copymode(self.target, self.file.name)
        Path(self.file.name).replace(name or self.target)


@contextmanager
def drafting(path: PathLike, kind: Kind | None) -> Iterator[Draft]:
    """A draft that is not committed is deleted."""
    require_replaceable(path, kind)
    target = Path(os.path.realpath(as_path(path)))  # write through a link, not over it
    hidden = target.parent / f".{secrets.token_hex(8)}.part"
    try:
        with writing(path), hidden.open("xb") as file:
            yield Draft(file, target)
    finally:
        with suppress(OSError):
            hidden.unlink()


def commit_both(data: Draft, name: Path, main: Draft) -> None:
    """Gives `data` a free name, to which `main` refers. Renaming that one replaces the pair."""
    main.sync()
    data.sync()
    data.commit(name)
    try:
        main.commit()
    except OSError:
        name.unlink()
        raise


@contextmanager
def replacing(path: PathLike, kind: Kind | None) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only once it is whole and on disk."""
    with drafting(path, kind) as draft:
        yield draft.file
        draft.sync()
        draft.commit()
