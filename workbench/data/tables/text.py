"""Reads CSV and its relatives."""

import csv
import io
import re
import shutil
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import pandas as pd

from workbench.data.options import Options
from workbench.data.sources import Source
from workbench.data.tables.cells import (
    NO_VALUE,
    DecimalMark,
    decimal_mark_of,
    looks_numeric,
    text_of,
)
from workbench.data.tables.encoding import PlainText, has_spaced_quote, plain_text
from workbench.data.tables.header import find_start
from workbench.data.tables.table import Table
from workbench.errors import FileError

_DELIMITERS = "\t;|,"  # a comma may be a decimal mark, so it comes last
_HEAD_ROWS, _HEAD_CELLS = 200, 5_000
_WORTH_THREADS = 6 << 20  # bytes


def read_text(file: Source, options: Options) -> Table:
    """The first rows tell how the file is written; then pandas reads it in one go."""
    text, source = plain_text(file, options.encoding), f"'{file.path}'"
    delimiter = options.delimiter or _delimiter_of(text)
    with text.open() as stream:
        records = list(_head(stream, delimiter, source, beyond=options.header or 0))
    head = {row: cells for row, (cells, _) in enumerate(records, 1) if any(cells)}
    start = find_start(head, options, source)
    if start.first_row > max(head):
        raise FileError(f"{source} has names but no samples. Check that it is the right file.")
    body = [cells for row, cells in head.items() if row >= start.first_row]
    cells = (cell for row in body for cell in row)
    decimal = decimal_mark_of(cells, "," if delimiter == ";" else ".")
    decimal = DecimalMark(options.decimal, certain=True) if options.decimal else decimal

    width = max(map(len, [start.names or [], *(row for row, _ in records[start.first_row - 1 :])]))
    worded = _columns_of_words(body, width)
    gaps: Any = dict.fromkeys(range(width), _gap_marks(options)) | dict.fromkeys(worded, ("",))
    try:
        # A column that has text only further down comes as a mix, which `Cells` can take.
        with (
            _for_pandas(text, start.first_row - 1, records[start.first_row - 1][1]) as (rows, skip),
            warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning),
        ):
            frame = pd.read_csv(
                rows,
                skiprows=skip,
                compression=None,
                sep=delimiter,
                decimal=decimal.mark,
                names=range(width),
                dtype=worded or None,
                keep_default_na=False,
                na_values=gaps,
                skip_blank_lines=False,  # so that the index counts the file's rows
                skipinitialspace=delimiter == " " or text.spaced_quote,  # which is slow
            )
    except pd.errors.ParserError as error:
        raise _reworded(str(error), start.first_row - skip, source) from None
    frame.index += start.first_row
    return Table.of(frame, start.names, source, decimal)


@contextmanager
def _for_pandas(text: PlainText, above: int, offset: int) -> Iterator[tuple[Path | BinaryIO, int]]:
    """The text without the rows `above` an offset, or else with how many rows pandas is to skip.

    pandas parses on several threads, but only from a file.
    """
    with ExitStack() as stack:
        stream = stack.enter_context(text.open())
        heading = stream.read(offset - stream.tell())
        # In rows that it skips, pandas has its own idea of where a quote begins.
        skippable = heading.count(b"\n") == above and not has_spaced_quote(heading)
        large = stream.seek(0, io.SEEK_END) >= _WORTH_THREADS
        found: tuple[Path | BinaryIO, int] = stream, 0
        if large and skippable and isinstance(text.content, Path):
            found = text.content.absolute(), above
        elif large:
            with suppress(OSError):  # no room for it
                copy = Path(stack.enter_context(TemporaryDirectory()), "rows.csv")
                with copy.open("wb") as file:
                    stream.seek(offset)
                    shutil.copyfileobj(stream, file)
                found = copy, 0
        stream.seek(offset)
        yield found


def _columns_of_words(body: list[list[str]], width: int) -> dict[int, str]:
    """With the type that keeps their text as it is: "category" is quicker where it repeats."""
    types = {}
    for column in range(width):
        cells = [row[column] for row in body if column < len(row) and row[column]]
        if 2 * sum(map(looks_numeric, cells)) < len(cells):
            types[column] = "category" if 2 * len(set(cells)) < len(cells) else "object"
    return types


def _gap_marks(options: Options) -> tuple[str, ...]:
    """pandas is much quicker at passing over these, but then a message could not quote them."""
    if options.missing is None or options.classes or options.categorical:
        return ("",)
    return ("NaN", *NO_VALUE, *map(str.upper, NO_VALUE))


def _head(
    stream: BinaryIO, delimiter: str, source: str, beyond: int = 0
) -> Iterator[tuple[list[str], int]]:
    """The first rows, each with the offset at which it begins."""
    reader = csv.reader(map(bytes.decode, stream), delimiter=delimiter, skipinitialspace=True)
    offset, number, rows, cells = stream.tell(), 0, 0, 0
    try:
        for number, record in enumerate(reader, 1):
            yield (texts := [text_of(cell) for cell in record]), offset
            offset = stream.tell()
            if number > beyond and any(texts):
                rows, cells = rows + 1, cells + len(texts)
            if rows >= _HEAD_ROWS or (cells >= _HEAD_CELLS and rows >= 20):
                return
    except csv.Error:
        raise FileError(
            f"In {source}, a cell in row {number + 1} does not end. "
            "Look for a quote that is never closed."
        ) from None


def _delimiter_of(text: PlainText) -> str:
    """That which cuts the most numbers out of rows of one width."""
    with text.open() as stream:
        lines = list(islice(filter(bytes.strip, stream), 40))
    sample = [line[:2000].decode(errors="ignore").rstrip("\r\n") for line in lines]

    def merit(delimiter: str) -> tuple[bool, int, int]:
        rows = [next(csv.reader([x], delimiter=delimiter, skipinitialspace=True)) for x in sample]
        divided = [row for row in rows if len(row) > 1]
        numbers = sum(looks_numeric(text_of(cell)) for row in divided for cell in row)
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
