"""Files between the browser and the kernel, in chunks: Jupyter drops a message above 10 MiB.

transfer.js is the other side.
"""

import os
import re
import shutil
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from workbench.data.archives import DAMAGE, zip_members
from workbench.data.pictures import IMAGE_SUFFIXES
from workbench.errors import ArgumentError, FileError, quoted, whole_number
from workbench.limits import format_bytes
from workbench.widgets.shared.panel import Commands, Reply

UPLOADS = Path("uploads")
CHUNK_BYTES = 4 << 20

_FORBIDDEN = re.compile(r'[\x00-\x1f\x7f<>:"|?*\ud800-\udfff]')
_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_NAME_BYTES = 200


def safe_name(name: str) -> str:
    """One part of a path, on any system. An ordinary name stays, since a model may refer to it."""
    last = _FORBIDDEN.sub("_", re.split(r"[/\\]", name)[-1]).strip(" .")
    short = last.encode()[-_NAME_BYTES:].decode(errors="ignore") or "file"
    return f"_{short}" if _DEVICES.match(short) else short


def _safe_path(name: str) -> Path:
    return Path(*(safe_name(part) for part in re.split(r"[/\\]", name) if part.strip(" .")))


def main_of(files: Sequence[Path]) -> Path:
    """The folder of a tree or of images. Among other files the largest, since labels may be one."""
    files = [
        f for f in files if not any(x.startswith((".", "__MACOSX")) for x in f.parts[1:])
    ] or files
    are_images = len(files) > 1 and any(file.suffix.lower() in IMAGE_SUFFIXES for file in files)
    if are_images or len({file.parent for file in files}) > 1:
        return Path(os.path.commonpath(files))
    return max(files, key=lambda file: file.stat().st_size)


def unpacked(path: Path) -> Path:
    """What a .zip file holds, in a new folder of uploads. Any other path stays as it is."""
    if path.suffix.lower() != ".zip" or not path.is_file():
        return path
    names = [name for name in zip_members(path) if not name.endswith("/") and name.strip("./")]
    if not names:
        raise FileError(f"'{path}' is empty. Pack it again.")
    folder = None
    try:
        UPLOADS.mkdir(exist_ok=True)
        folder = _new_folder(safe_name(path.stem))
        with zipfile.ZipFile(path) as archive:
            return main_of([Path(archive.extract(name, folder)) for name in names])
    except (*DAMAGE, RuntimeError) as error:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        raise FileError(f"Cannot unpack '{path}': {error}.") from None


class Upload:
    """Receives one set of files at a time, into a new folder under `uploads`.

    No file has its name before the whole set is there.
    """

    def __init__(self) -> None:
        self._sizes: dict[Path, int] = {}
        self._stem = ""
        self._drafts: TemporaryDirectory[str] | None = None

    def commands(self) -> Commands:
        return {"announce": self._announce, "receive": self._receive, "cancel": self.cancel}

    @property
    def names(self) -> list[str]:
        return [file.name for file in self._sizes]

    def finish(self, beside: Path | None = None) -> list[Path]:
        """Where the files are now. They join an earlier upload if none of their names is taken."""
        with self._giving_up():
            if not self._sizes or any(f.stat().st_size != n for f, n in self._sizes.items()):
                raise FileError("The upload is not complete. Start it again.")
            joins = beside is not None and not any((beside / f.name).exists() for f in self._sizes)
            folder = beside if beside and joins else _new_folder(self._stem)
            assert self._drafts
            files = [folder / file.relative_to(self._drafts.name) for file in self._sizes]
            for entry in list(Path(self._drafts.name).iterdir()):
                entry.rename(folder / entry.name)
        self.cancel()
        return files

    def cancel(self) -> None:
        if self._drafts:
            self._drafts.cleanup()
            with suppress(OSError):
                UPLOADS.rmdir()  # only if it is empty
        self._sizes, self._drafts = {}, None

    def _announce(self, files: Sequence[Mapping[str, Any]]) -> Reply:
        self.cancel()
        names = [
            str(_safe_path(file["path"])) if file.get("path") else safe_name(file["name"])
            for file in files
        ]
        self._stem = Path(Path(names[0]).parts[0]).stem if names else ""
        sizes = [whole_number("size", file["size"], minimum=0) for file in files]
        if len({name.casefold() for name in names}) < len(names):
            raise ArgumentError(f"Some of {quoted(names)} have the same name. Rename them.")
        with self._giving_up():
            UPLOADS.mkdir(exist_ok=True)
            self._drafts = TemporaryDirectory(".part", ".", UPLOADS.absolute())
            if sum(sizes) > (free := shutil.disk_usage(UPLOADS).free):
                raise FileError(
                    f"The upload takes {format_bytes(sum(sizes))}, but the kernel's disk has only "
                    f"{format_bytes(free)} free. Make room, and try again."
                )
            self._sizes = {Path(self._drafts.name, n): s for n, s in zip(names, sizes, strict=True)}
            for file in self._sizes:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.touch()
        return Reply(CHUNK_BYTES)

    def _receive(self, index: int, offset: int, payload: bytes | memoryview) -> None:
        with self._giving_up():
            file = next(islice(self._sizes, max(index, 0), None), None)
            if not file or not file.stat().st_size == offset <= self._sizes[file] - len(payload):
                raise FileError("A part of the upload came out of turn. Start it again.")
            with file.open("ab") as draft:
                draft.write(payload)

    @contextmanager
    def _giving_up(self) -> Iterator[None]:
        try:
            yield
        except FileError:
            self.cancel()
            raise
        except OSError as error:
            self.cancel()
            raise FileError(
                f"Cannot write to '{UPLOADS.absolute()}': {error.strerror}. Start the kernel in a "
                "folder that it may write to."
            ) from error


def _new_folder(stem: str) -> Path:
    for number in count(1):
        folder = UPLOADS / (stem if number == 1 else f"{stem}-{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


class Download:
    """Holds files in a temporary folder while the browser fetches them."""

    def __init__(self) -> None:
        self._files: list[Path] = []
        self._folder: TemporaryDirectory[str] | None = None

    def offer(self, name: str, write: Callable[[Path], None]) -> Reply:
        """Offers all that `write` makes of a path: a very large model is two files."""
        self.withdraw()
        self._folder = TemporaryDirectory()
        write(Path(self._folder.name, safe_name(name)))
        self._files = sorted(Path(self._folder.name).iterdir())
        return Reply([{"name": file.name, "size": file.stat().st_size} for file in self._files])

    def withdraw(self) -> None:
        if self._folder:
            self._folder.cleanup()
        self._files, self._folder = [], None

    def fetch(self, index: int, offset: int) -> Reply:
        if not 0 <= index < len(self._files):
            raise FileError("This download is no longer on offer. Start it again.")
        with self._files[index].open("rb") as file:
            file.seek(offset)
            return Reply(payload=file.read(CHUNK_BYTES))
