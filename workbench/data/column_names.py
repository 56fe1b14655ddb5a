"""What there is to choose from in a file of data, before it is loaded."""

from typing import NamedTuple

from workbench.data.options import Options
from workbench.data.sources import open_source
from workbench.files import PathLike


class ColumnNames(NamedTuple):
    names: list[str]
    """A table's columns, or the arrays of an .npz file."""
    of_table: bool = False


def column_names(path: PathLike, encoding: str | None = None) -> ColumnNames:
    source = open_source(path)
    if not source.is_table:
        return ColumnNames(list(source.arrays()) if source.kind == "npz" else [])
    from workbench.data.tables.reading import read_table  # pandas takes long to import

    return ColumnNames(read_table(source, Options(encoding=encoding)).names, of_table=True)
