"""The kernel's folders, as the Open form lists them."""

import os
from contextlib import suppress
from pathlib import Path

from workbench.errors import FileError
from workbench.files import as_path
from workbench.limits import format_bytes
from workbench.training.io.artifacts.files import find_artifacts
from workbench.widgets.shared.panel import Content

_MAX_ENTRIES = 500


def listing(path: str) -> Content:
    """Of the folder nearest to `path`, without what is hidden. A relative path stays so."""
    place = Path(os.path.normpath(as_path(path)))
    folder = next(filter(os.path.isdir, (place, *place.parents)), Path())
    try:
        with os.scandir(folder) as scan:
            entries = [entry for entry in scan if _is_listed(entry)]
    except OSError as error:
        raise FileError(f"Cannot list '{folder}': {error.strerror}. Choose another.") from None
    entries.sort(key=lambda entry: (not entry.is_dir(), entry.name.casefold()))
    at_root = (whole := folder.resolve()).parent == whole
    return {
        "path": str(folder),
        "title": str(whole),
        "parent": None if at_root else os.path.normpath(folder / os.pardir),
        "entries": [
            {
                "name": entry.name,
                "path": str(folder / entry.name),
                "size": None if entry.is_dir() else format_bytes(entry.stat().st_size),
            }
            for entry in entries[:_MAX_ENTRIES]
        ],
        "more": max(len(entries) - _MAX_ENTRIES, 0),
    }


def _is_listed(entry: os.DirEntry[str]) -> bool:
    # A name that is not valid text cannot be sent, and reading a pipe would never end.
    with suppress(UnicodeError, OSError):
        return not entry.name.encode().startswith(b".") and (entry.is_dir() or entry.is_file())
    return False


def artifacts_around(path: Path) -> Path | None:
    """The folder, if this file is one of a set of training artifacts."""
    with suppress(FileError):
        return path.parent if path in find_artifacts(path.parent) else None
    return None
