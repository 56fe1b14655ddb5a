"""Reads .xlsx workbooks. A formula counts as the value that was last saved for it."""

import warnings
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd

from workbench.data.archives import damaged
from workbench.data.options import Options
from workbench.data.tables.cells import decimal_mark_of, looks_like_value, text_of
from workbench.data.tables.header import find_start
from workbench.data.tables.table import RawTable
from workbench.errors import FileError, WorkbenchError, quoted, unknown_name
from workbench.limits import require_memory

MAX_ROWS = 1_048_576  # Excel's own limit
_HEAD_ROWS = 200
_BYTES_PER_CELL = 64

Sheet = dict[int, dict[int, Any]]
"""The cells that are not empty, by row from 1 and column from 0."""


def read_spreadsheet(path: Path, options: Options) -> RawTable:
    source = f"'{path}'"
    try:
        with (
            warnings.catch_warnings(action="ignore", category=UserWarning),  # all about styles
            path.open("rb") as file,
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as workbook,
        ):
            sheet = _cells(_chosen(workbook.worksheets, options.sheet, source), source)
    except WorkbenchError:
        raise
    except Exception as error:  # openpyxl lets through whatever its parsers raise
        raise damaged(path, error) from None

    width = max((max(cells) + 1 for cells in sheet.values()), default=0)
    require_memory(len(sheet) * width * _BYTES_PER_CELL, f"The sheet of {source}")
    head = {
        row: [text_of(cells.get(column)) for column in range(width)]
        for row, cells in islice(sheet.items(), _HEAD_ROWS + (options.header or 0))
    }
    start = find_start(head, options, source)
    body = {row: cells for row, cells in sheet.items() if row >= start.first_row}
    typed = (x for cells in islice(body.values(), _HEAD_ROWS) for x in cells.values())
    decimal = decimal_mark_of((text_of(x) for x in typed if isinstance(x, str)), ".")
    frame = pd.DataFrame(list(body.values()), list(body), range(width))
    return RawTable.of(frame, start.names, source, decimal)


def _cells(worksheet: Any, source: str, *, rows: int | None = None) -> Sheet:
    worksheet.reset_dimensions()  # some programs declare them wrongly
    sheet: Sheet = {}
    for number, row in enumerate(worksheet.iter_rows(values_only=True), 1):
        if number > MAX_ROWS:
            raise FileError(f"{source} has more than the limit of {MAX_ROWS:,} rows. Use CSV.")
        cells = {column: cell for column, cell in enumerate(row) if cell is not None}
        if any(map(text_of, cells.values())):
            require_memory(len(row) * _BYTES_PER_CELL, f"The sheet of {source}")
            sheet[number] = cells
        if len(sheet) == rows:
            break
    return sheet


def _chosen(worksheets: list[Any], name: str | None, source: str) -> Any:
    """Unless one is named: the only visible sheet that has a table of numbers."""
    if name is not None:
        named = [each for each in worksheets if each.title.casefold() == str(name).casefold()]
        if not named:
            raise unknown_name(f"sheet of {source}", name, [each.title for each in worksheets])
        return named[0]

    def has_table(worksheet: Any) -> bool:
        rows = [row.values() for row in _cells(worksheet, source, rows=30).values() if len(row) > 1]
        return len(rows) > 1 and any(looks_like_value(text_of(x)) for row in rows for x in row)

    visible = [each for each in worksheets if each.sheet_state == "visible"] or worksheets
    tables = [each for each in visible if len(visible) > 1 and has_table(each)] or visible[:1]
    if len(tables) > 1:
        raise FileError(
            f"{source} has tables on the sheets {quoted(each.title for each in tables)}. Choose "
            f"one, as in sheet={tables[0].title!r}."
        )
    return tables[0]
