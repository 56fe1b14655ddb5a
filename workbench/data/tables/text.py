"""Reads CSV and its relatives."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

import pandas as pd

from workbench.data.options import Options
from workbench.data.sources import Source
from workbench.data.tables import cells
from workbench.data.tables.encoding import decoded
from workbench.data.tables.header import find_start
from workbench.data.tables.table import Table
from workbench.errors import FileError

_DELIMITERS = "\t;|,"  # a comma may be a decimal mark, so it comes last
_HEAD_ROWS, _HEAD_CELLS = 200, 5_000

csv.field_size_limit(2**31 - 1)  # pandas has no limit either


def read_text(file: Source, options: Options) -> Table:
    """The first rows tell how the file is written; then pandas reads it in one go."""
    (text, as_stored), source = _utf8(file, options.encoding), f"'{file.path}'"
    delimiter = options.delimiter or _delimiter_of(text)
    records = list(_head(text, delimiter, beyond=options.header or 0))
    head = {row: texts for row, (texts, _) in enumerate(records, 1) if any(texts)}
    start = find_start(head, options, source)
    if start.first_row > max(head):
        raise FileError(f"{source} has names but no samples. Check that it is the right file.")
    body = [texts for row, texts in head.items() if row >= start.first_row]
    usual = "," if delimiter == ";" else "."
    decimal = cells.decimal_mark_of((cell for row in body for cell in row), usual)
    decimal = cells.DecimalMark(options.decimal, certain=True) if options.decimal else decimal

    above, offset = start.first_row - 1, records[start.first_row - 1][1]
    width = max(map(len, [start.names or [], *(row for row, _ in records[above:])]))
    spaced_quote = b'"' in text and b' "' in text  # one byte is far quicker to look for
    # pandas parses on several threads, but only from a file. In rows that it skips, it has its own
    # idea of where a quote begins.
    as_stored &= text.count(b"\n", 0, offset) == above and b' "' not in text[:offset]

    def parsed(**how: Any) -> Any:
        return pd.read_csv(
            file.path.absolute() if as_stored else io.BytesIO(text[offset:]),
            skiprows=above if as_stored else 0,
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
        raise _reworded(str(error), 1 if as_stored else start.first_row, source) from None
    frame.index += start.first_row
    again = cache(lambda c: frame[c] if c in worded else parsed(dtype=object, usecols=[c])[c])
    return Table.of(frame, start.names, source, decimal, again)


def _utf8(file: Source, encoding: str | None) -> tuple[bytes, bool]:
    """With plain line ends and no byte-order mark, and whether the file itself is as good."""
    text = decoded(content := file.content(), encoding, file)
    if "\r" in text and re.search(r"\r(?!\n)", text):
        return re.sub(r"\r+\n|\r", "\n", text).encode(errors="replace"), False
    if encoding or b"\0" in content or content.startswith((b"\xff\xfe", b"\xfe\xff")):
        return text.encode(errors="replace"), False
    return content.removeprefix(b"\xef\xbb\xbf"), file.unpacked is None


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


def _head(text: bytes, delimiter: str, beyond: int) -> Iterator[tuple[list[str], int]]:
    """The first rows, each with the offset at which it begins."""
    stream = io.BytesIO(text)
    reader = csv.reader(map(bytes.decode, stream), delimiter=delimiter, skipinitialspace=True)
    offset, rows, count = 0, 0, 0
    for number, record in enumerate(reader, 1):
        yield (texts := [cells.text_of(cell) for cell in record]), offset
        offset = stream.tell()
        if number > beyond and any(texts):
            rows, count = rows + 1, count + len(texts)
        if rows >= _HEAD_ROWS or (count >= _HEAD_CELLS and rows >= 20):
            return


def _delimiter_of(text: bytes) -> str:
    """That which cuts the most values out of rows of one width."""
    lines = islice(filter(bytes.strip, io.BytesIO(text)), 40)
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
