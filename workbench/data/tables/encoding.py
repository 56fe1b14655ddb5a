"""A file's bytes as text."""

import json

from workbench.data.sources import Source
from workbench.errors import FileError


def decoded(content: bytes, encoding: str | None, file: Source) -> str:
    """Only Unicode tells its own encoding. A guess at any other garbles names in silence."""
    try:
        text = content.decode(used := encoding or json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = len((error.object[: error.start].decode(used, "replace") + ".").splitlines())
        raise FileError(
            f"'{file.path}' is not text in {used.upper().removesuffix('-SIG')}: line {line} has "
            f"the byte 0x{error.object[error.start]:02X}. If it is a table, save it as UTF-8, or "
            "name its encoding, as in encoding='cp1252' for Western European Windows."
        ) from None
    if (nul := text.find("\0")) >= 0:
        row = text.count("\n", 0, nul) + 1
        raise FileError(
            f"'{file.path}' has a NUL character in row {row}, so it is no plain text, nor a known "
            "kind of data. If it is a table, remove those, or save it again as CSV."
        )
    return text.removeprefix("\ufeff")
