"""Reads CSV and its relatives."""

import csv
import io
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any, BinaryIO

import pandas as pd

from workbench.data.options import Options
from workbench.data.sources import Source
from workbench.data.tables import cells
from workbench.data.tables.header import find_start
from workbench.data.tables.table import RawTable
from workbench.errors import FileError
from workbench.limits import require_memory

_DELIMITERS = "\t;|,"  # a comma may be a decimal mark, so it comes last
_HEAD_ROWS, _HEAD_CELLS = 200, 5_000
_BLOCK = 1 << 16
_LONE_RETURN = re.compile(r"\r(?!\n)")


csv.field_size_limit(2**31 - 1)  # pandas has no limit either


def read_text(file: Source, options: Options) -> RawTable:
    """The first rows tell how the file is written; then pandas reads it in one go."""
    source = f"'{file.path}'"
    stored = not options.encoding and file.unpacked is None and _is_plain_utf8(file)
    text = b"" if stored else _as_utf8(file, options.encoding)
    with file.path.open("rb") if stored else io.BytesIO(text) as stream:
        delimiter = options.delimiter or _delimiter_of(_from_start(stream))
        records = list(_head(_from_start(stream), delimiter, beyond=options.header or 0))
        stream.seek(0)
        blocks = iter(lambda: stream.read(_BLOCK) + stream.readline(), b"")
        spaced_quote = any(b'"' in x and b' "' in x for x in blocks)  # one byte is quicker to find
    head = {row: texts for row, (texts, *_) in enumerate(records, 1) if any(texts)}
    start = find_start(head, options, source)
    if start.first_row > max(head):
        raise FileError(f"{source} has names but no samples. Check that it is the right file.")
    body = [texts for row, texts in head.items() if row >= start.first_row]
    usual = "," if delimiter == ";" else "."
    decimal = cells.decimal_mark_of((cell for row in body for cell in row), usual)
    decimal = cells.DecimalMark(options.decimal, certain=True) if options.decimal else decimal

    above, offset = start.first_row - 1, records[start.first_row - 1][1]
    width = max(map(len, [start.names or [], *(row for row, *_ in records[above:])]))
    # pandas parses on several threads, but only from a file. In rows that it skips, it has its own
    # idea of where a quote begins.
    if stored and (spaced_quote or records[above][2] != above):
        stored, text = False, file.content()

    def parsed(**how: Any) -> Any:
        return pd.read_csv(
            file.path.absolute() if stored else io.BytesIO(text[offset:]),
            skiprows=above if stored else 0,
            compression=None,
            sep=delimiter,
            keep_default_na=False,
            skip_blank_lines=False,  # so that the index counts the file's rows
            skipinitialspace=delimiter == " " or spaced_quote,  # which is slow
            names=range(width),
            **how,
        )

    worded = _columns_of_words(body, width)
    gaps = dict.fromkeys(range(width), _gap_marks(options)) | dict.fromkeys(worded, ("",))
    try:
        # A column that has text only further down comes as a mix, which `Cells` can take.
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = parsed(decimal=decimal.mark, dtype=worded or None, na_values=gaps)
    except pd.errors.ParserError as error:
        raise _reworded(str(error), 1 if stored else start.first_row, source) from None
    frame.index += start.first_row
    again = cache(lambda c: frame[c] if c in worded else parsed(dtype=object, usecols=[c])[c])
    return RawTable.of(frame, start.names, source, decimal, again)


def _is_plain_utf8(file: Source) -> bool:
    """Then it needs no copy, which would take half as long again as parsing it."""
    require_memory(2 * file.path.stat().st_size, f"Reading '{file.path}'")
    with file.path.open("rb") as stream, suppress(UnicodeDecodeError):
        blocks = iter(lambda: (stream.read(_BLOCK) + stream.readline()).decode(), "")
        return not any("\0" in x or ("\r" in x and _LONE_RETURN.search(x)) for x in blocks)
    return False


def _as_utf8(file: Source, encoding: str | None) -> bytes:
    text = decoded(file.content(), encoding, file)
    text = re.sub(r"\r+\n|\r", "\n", text) if _LONE_RETURN.search(text) else text
    return text.encode(errors="replace")


def _from_start(stream: BinaryIO) -> BinaryIO:
    stream.seek(0)
    stream.seek(3 if stream.read(3) == b"\xef\xbb\xbf" else 0)
    return stream


def _columns_of_words(body: list[list[str]], width: int) -> dict[int, str]:
    """With the type that keeps their text as it is: "category" is quicker where it repeats."""
    types = {}
    for column in range(width):
        texts = [row[column] for row in body if column < len(row) and row[column]]
        if 2 * sum(map(cells.looks_numeric, texts)) < len(texts):
            types[column] = "category" if 2 * len(set(texts)) < len(texts) else "object"
    return types


def _gap_marks(options: Options) -> tuple[str, ...]:
    """pandas is much quicker at passing over these, but then a message could not quote them."""
    if options.missing is None or options.classes or options.categorical:
        return ("",)
    return ("NaN", *cells.NO_VALUE, *map(str.upper, cells.NO_VALUE))


def _head(stream: BinaryIO, delimiter: str, beyond: int) -> Iterator[tuple[list[str], int, int]]:
    """The first rows, each with the bytes and the lines above it."""
    reader = csv.reader(map(bytes.decode, stream), delimiter=delimiter, skipinitialspace=True)
    offset, lines, rows, count = stream.tell(), 0, 0, 0
    for number, record in enumerate(reader, 1):
        yield (texts := [cells.text_of(cell) for cell in record]), offset, lines
        offset, lines = stream.tell(), reader.line_num
        if number > beyond and any(texts):
            rows, count = rows + 1, count + len(texts)
        if rows >= _HEAD_ROWS or (count >= _HEAD_CELLS and rows >= 20):
            return


def _delimiter_of(stream: BinaryIO) -> str:
    """That which cuts the most values out of rows of one width."""
    lines = islice(filter(bytes.strip, stream), 40)
    sample = [line[:2000].decode(errors="ignore").strip("\r\n") for line in lines]
    # One name above nothing but numbers such as 1,5, or above times: they are one column.
    whole = [
        cells.spelled_number(cells.amount_in(x)[0], ",") is not None or cells.kind_of(x) == "time"
        for x in map(cells.text_of, sample)
    ]
    if (top := [*whole, True].index(True)) and not re.search(r"^#|[,;|\t]", sample[top - 1]):
        below = [x for x, one in zip(sample[top:], whole[top:], strict=True) if not one]
        if all(map(cells.says_nothing, below)) and any(
            re.fullmatch(r'[^"]*,[^"]*', x) or cells.kind_of(x) == "time" for x in sample[top:]
        ):
            return ";"

    def merit(delimiter: str) -> tuple[bool, int, int]:
        rows = [next(csv.reader([x], delimiter=delimiter, skipinitialspace=True)) for x in sample]
        divided = [row for row in rows if len(row) > 1]
        numbers = sum(
            cells.looks_like_value(cells.text_of(cell)) for row in divided for cell in row
        )
        alike = max(Counter(map(len, divided)).values(), default=0)
        return 2 * len(divided) >= len(rows) and numbers > 0, numbers, alike

    best = max(_DELIMITERS, key=merit)
    return " " if not merit(best)[0] and merit(" ")[0] and merit(best)[2] < len(sample) else best


def _reworded(message: str, first_row: int, source: str) -> FileError:
    if found := re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", message):
        expected, line, seen = map(int, found.groups())
        return FileError(
            f"In {source}, row {first_row + line - 1} has {seen} cells, but the rows above have "
            f"{expected}. Correct it; a cell that holds the delimiter needs quotes around it."
        )
    if found := re.search(r"EOF inside string starting at row (\d+)", message):
        return FileError(
            f"In {source}, row {first_row + int(found[1])} opens a quote that is never closed. "
            "Close it, or remove it."
        )
    return FileError(f"{source} cannot be read as a table: {message.strip()}")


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
