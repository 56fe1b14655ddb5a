"""Any kind of table, as a `RawTable`."""

import json
from typing import Any

import pandas as pd

from workbench.data.archives import damaged
from workbench.data.options import Options
from workbench.data.sources import Source
from workbench.data.tables.table import RawTable
from workbench.data.tables.text import decoded, read_text
from workbench.errors import FileError
from workbench.limits import require_memory


def read_table(source: Source | pd.DataFrame, options: Options) -> RawTable:
    if not isinstance(source, Source):
        table = RawTable.of_frame(source)
    elif source.kind == "xlsx":
        from workbench.data.tables.spreadsheet import read_spreadsheet

        table = read_spreadsheet(source.path, options)
    elif source.kind == "text":
        table = read_text(source, options)
    else:
        table = _read_json(source, options) if source.kind == "json" else _read_parquet(source)
    return table.with_decimal(options.decimal) if options.decimal else table


def _read_json(file: Source, options: Options) -> RawTable:
    text = decoded(file.content(), options.encoding, file)
    if text.lstrip().startswith("["):
        records = dict(enumerate(_parsed(text, 1, file), 1))
    else:
        lines = enumerate(text.split("\n"), 1)
        records = {row: _parsed(line, row, file) for row, line in lines if line.strip()}
    rows = list(records.values())
    if not all(isinstance(row, dict) for row in rows) or (
        len(rows) == 1 and any(isinstance(cell, dict | list) for cell in rows[0].values())
    ):
        raise _no_records(file, "it holds something else")
    return RawTable.of_frame(pd.json_normalize(rows).set_axis(list(records)), f"'{file.path}'")


def _parsed(text: str, first_line: int, file: Source) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise _no_records(file, f"line {line}: {getattr(error, 'msg', error)}") from None


def _no_records(file: Source, reason: str) -> FileError:
    return FileError(
        f"'{file.path}' is neither a JSON list of records nor one record to a line ({reason}). "
        "Save it as DataFrame.to_json(orient='records') does."
    )


def _read_parquet(file: Source) -> RawTable:
    import pyarrow
    import pyarrow.parquet

    try:
        parquet = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(file.content()))
        sizes = parquet.metadata
        unpacked = sum(sizes.row_group(i).total_byte_size for i in range(sizes.num_row_groups))
        require_memory(unpacked + 16 * sizes.num_rows * sizes.num_columns, f"'{file.path}'")
        frame = parquet.read().to_pandas()
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise damaged(file.path, error) from None
    frame = frame.reset_index(drop=not all(frame.index.names), allow_duplicates=True)
    frame.index += 1
    return RawTable.of_frame(frame, f"'{file.path}'")
