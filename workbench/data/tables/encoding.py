"""Any text file as UTF-8 with plain line ends. One that is so already is left where it lies."""

import codecs
import io
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from workbench.data.sources import Source
from workbench.errors import FileError
from workbench.limits import require_memory

_BLOCK_BYTES = 1 << 16
_LONE_RETURN = re.compile(rb"\r(?!\n)")


class PlainText(NamedTuple):
    content: Path | bytes
    spaced_quote: bool
    """Whether a quote follows a space anywhere."""

    def open(self) -> BinaryIO:
        """Past any byte-order mark."""
        content = self.content
        stream = content.open("rb") if isinstance(content, Path) else io.BytesIO(content)
        if stream.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            stream.seek(0)
        return stream


def plain_text(source: Source, encoding: str | None) -> PlainText:
    if source.unpacked is None and not encoding:
        with suppress(OSError, UnicodeDecodeError):  # the other way has words for these
            require_memory(2 * source.path.stat().st_size, f"Reading '{source.path}'")
            if text := _as_it_is(source.path):
                return text
    content = _as_utf8(source.content(), encoding, f"'{source.path}'")
    if _has_lone_return(content):
        content = re.sub(rb"\r+\n|\r", b"\n", content)
    return PlainText(content, has_spaced_quote(content))


def _as_it_is(path: Path) -> PlainText | None:
    spaced_quote = False
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES) + file.readline():
            if b"\0" in block or _has_lone_return(block):
                return None
            block.decode()
            spaced_quote = spaced_quote or has_spaced_quote(block)
    return PlainText(path, spaced_quote)


def has_spaced_quote(content: bytes) -> bool:
    return b'"' in content and b' "' in content  # one byte is far quicker to look for


def _has_lone_return(content: bytes) -> bool:
    return b"\r" in content and _LONE_RETURN.search(content) is not None


def _as_utf8(content: bytes, encoding: str | None, source: str) -> bytes:
    """What is no Unicode is taken as Windows-1252."""
    if encoding or not content.isascii() or b"\0" in content:
        try:
            try:
                text = content.decode(used := encoding or json.detect_encoding(content))
            except UnicodeDecodeError:
                text = content.decode(used := encoding or "cp1252")
        except UnicodeError:
            raise FileError(
                f"{source} is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}, nor a "
                "known kind of data. If it is a table, name its encoding, as in encoding='gbk'."
            ) from None
        if (nul := text.find("\0")) >= 0:
            row = text.count("\n", 0, nul) + 1
            raise FileError(
                f"{source} has a NUL character in row {row}, so it is no plain text, nor a known "
                "kind of data. If it is a table, remove those, or save it again as CSV."
            )
        content = content if used == "utf-8" else text.encode(errors="replace")
    return content
