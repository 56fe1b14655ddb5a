"""Any kind of table, as a `RawTable`."""

import pandas as pd

from workbench.data.options import Options
from workbench.data.sources import Source
from workbench.data.tables.records import read_json, read_parquet
from workbench.data.tables.table import RawTable
from workbench.data.tables.text import read_text


def read_table(source: Source | pd.DataFrame, options: Options) -> RawTable:
    if not isinstance(source, Source):
        table = RawTable.of_frame(source)
    elif source.kind == "xlsx":
        from workbench.data.tables.spreadsheet import read_spreadsheet

        table = read_spreadsheet(source.path, options)
    elif source.kind == "text":
        table = read_text(source, options)
    else:
        table = read_json(source, options) if source.kind == "json" else read_parquet(source)
    return table.with_decimal(options.decimal) if options.decimal else table
