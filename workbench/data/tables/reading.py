"""Any kind of table, as a `Table`."""

import pandas as pd

from workbench.data.options import Options
from workbench.data.sources import Source
from workbench.data.tables.table import Table
from workbench.data.tables.text import read_text


def read_table(source: Source | pd.DataFrame, options: Options) -> Table:
    if not isinstance(source, Source):
        return Table.of_frame(source)
    if source.kind == "xlsx":
        from workbench.data.tables.spreadsheet import read_spreadsheet

        return read_spreadsheet(source.path, options)
    return read_text(source, options)
