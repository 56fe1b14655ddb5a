"""Files between the browser and the kernel, in chunks: Jupyter drops a message above 10 MiB.

static/transfer.js is the other side.
"""

import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from workbench.errors import ArgumentError, FileError, quoted, whole_number
from workbench.limits import format_bytes
from workbench.widgets.panel import Commands, Reply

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


class Upload:
    """Receives one set of files at a time, into a new folder under `uploads`.

    No file has its name before the whole set is there.
    """

    def __init__(self) -> None:
        self._sizes: dict[Path, int] = {}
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
            folder = beside if beside and joins else _new_folder(next(iter(self._sizes)).stem)
            files = [file.rename(folder / file.name) for file in self._sizes]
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
        names = [safe_name(file["name"]) for file in files]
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
                file.touch()
        return Reply(CHUNK_BYTES)

    def _receive(self, index: int, offset: int, payload: bytes | memoryview) -> None:
        with self._giving_up():
            file = next(iter([*self._sizes][index:]), None)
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

    def commands(self) -> Commands:
        return {"fetch": self._fetch}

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

    def _fetch(self, index: int, offset: int) -> Reply:
        if not 0 <= index < len(self._files):
            raise FileError("This download is no longer on offer. Start it again.")
        with self._files[index].open("rb") as file:
            file.seek(offset)
            return Reply(payload=file.read(CHUNK_BYTES))
