"""Tells whether a column of labels holds classes, and numbers them."""

import re

import numpy as np

from workbench.arrays import Array
from workbench.data.classes import is_number, is_whole, name_of, numbered
from workbench.data.options import Options
from workbench.data.tables.cells import is_no_label, spelled_number
from workbench.data.tables.extras import names_totals
from workbench.data.tables.table import RawTable
from workbench.data.tables.values import holds_names
from workbench.errors import FeedError

_HOLDS_A_ROW = re.compile(r"\n[-+\d.,]+[,;\t]")
_GLANCE, _FEW = 1000, 50  # rows, and different labels among them


def holds_classes(table: RawTable, column: int, options: Options) -> bool:
    if options.classes is not None:
        return bool(options.classes)
    if holds_names(table, column, options):
        return True
    cells = table.columns[column]
    first = cells.take(np.arange(min(_GLANCE, len(table.rows)))).texts()[1]
    if len(first) > _FEW or all(map(is_whole, filter(None, first))):
        return False
    # As numbers, 3.1 and 3.10 would become one.
    codes, texts = cells.spelled().texts()
    seen: dict[float, str] = {}
    for code, text in enumerate(texts):
        number = spelled_number(text, table.decimal.mark)
        if number and number % 1 and (other := seen.setdefault(number, text)) != text:
            if not cells.numeric:
                return True
            raise FeedError(
                f"{table.place(int(np.argmax(codes == code)), column)} has {text!r}, and others "
                f"have {other!r}. Pass classes=True if those are names, or write them alike."
            )
    return False


def classes_in(table: RawTable, column: int, options: Options) -> tuple[Array, list[str]]:
    cells = table.columns[column].spelled()
    codes, texts = cells.texts()
    for code, cell in enumerate(() if cells.codes is None else cells.values):
        if isinstance(cell, str) and _HOLDS_A_ROW.search(cell):
            raise FeedError(
                f"{table.place(int(np.argmax(codes == code)), column)} runs on over the rows "
                "below it. Look for a quote that is not closed there."
            )
    numbers = [spelled_number(text, table.decimal.mark) for text in texts]
    if all(x is not None and x.is_integer() and abs(x) < 2**53 for x in numbers):
        names = [name_of(number) for number in numbers]
    else:
        # A table that we wrote has an apostrophe before what would be a formula.
        names = [re.sub(r"^'(?=[-+=@])", "", text) for text in texts]
        if table.decimal.mark == ",":
            names = [re.sub(r"^([-+]?\d+),(\d+)$", r"\1.\2", name) for name in names]
    return numbered(codes, names, options.classes, lambda row: table.place(row, column))


def is_mistakable(name: str) -> bool:
    """Whether a table in which this is not known as a class would read it as something else."""
    return is_no_label(name) or names_totals(name) or (is_number(name) and not is_whole(name))
