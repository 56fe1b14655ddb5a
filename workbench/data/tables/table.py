"""A table's cells, with what is needed to point at one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from workbench.arrays import Array
from workbench.data.options import Column
from workbench.data.tables.cells import DecimalMark, text_of
from workbench.errors import FeedError, unknown_name


class Cells(NamedTuple):
    """One column. Either `values` are its numbers, with NaN for an empty cell, or they are its
    distinct cells, and `codes` says which is in each row. Each is then looked at only once.
    """

    values: Array
    codes: Array | None = None

    @classmethod
    def of(cls, column: pd.Series) -> Cells:
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
            return cls(column.to_numpy())
        codes, distinct = pd.factorize(column)
        values = np.full(len(distinct) + 1, None, object)  # the code of a missing value is -1
        values[:-1] = np.asarray(distinct, object)
        return cls(values, codes % len(values))

    def take(self, rows: Array) -> Cells:
        if self.codes is None:
            return Cells(self.values[rows])
        return Cells(self.values, self.codes[rows])

    def texts(self) -> tuple[Array, list[str]]:
        """The codes, and the texts that they stand for. Each text is in use."""
        codes, used = pd.factorize(
            self.values if self.codes is None else self.codes, use_na_sentinel=False
        )
        return codes, [text_of(x) for x in (used if self.codes is None else self.values[used])]

    def text_at(self, row: int) -> str:
        return text_of(self.values[row if self.codes is None else self.codes[row]])

    def blank(self) -> Array:
        if self.codes is None:
            return np.isnan(self.values)
        return np.array([not text_of(value) for value in self.values])[self.codes]


@dataclass
class Table:
    source: str
    """For messages, as in "'iris.csv'"."""
    columns: list[Cells]
    names: list[str]
    """A column that has none is called "column3", by its place from 1."""
    nameless: list[bool]
    rows: Array | pd.Index
    """As the user counts them: lines of the file, or a DataFrame's index."""
    decimal: DecimalMark

    @classmethod
    def of(
        cls, frame: pd.DataFrame, header: Sequence[str] | None, source: str, decimal: DecimalMark
    ) -> Table:
        """Without the rows and nameless columns that are wholly empty."""
        columns = [Cells.of(column) for _, column in frame.items()]
        given = [*(header or ()), *[""] * len(columns)]
        used, blank_rows = [], np.ones(len(frame), bool)
        for index, cells in enumerate(columns):
            blank_rows &= (blank := cells.blank())
            if given[index] or not blank.all():
                used.append(index)
        if blank_rows.all():
            raise FeedError(f"{source} has no samples. Check that it is the right table.")
        table = cls(
            source,
            [columns[index] for index in used],
            [given[index] or f"column{index + 1}" for index in used],
            [not given[index] for index in used],
            frame.index,
            decimal,
        )
        return table.take(~blank_rows) if blank_rows.any() else table

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> Table:
        """Every row stays, since labels may come beside it."""
        names = [text_of(name) for name in frame.columns]
        columns = [Cells.of(column) for _, column in frame.items()]
        nameless = [False] * len(names)
        return cls("the DataFrame", columns, names, nameless, frame.index, DecimalMark())

    def take(self, rows: Array) -> Table:
        columns = [cells.take(rows) for cells in self.columns]
        return Table(self.source, columns, self.names, self.nameless, self.rows[rows], self.decimal)

    def _matches(self, name: str) -> list[int]:
        """Letter case counts only where it tells columns apart."""
        name = text_of(name)
        return [i for i, own in enumerate(self.names) if own == name] or [
            i for i, own in enumerate(self.names) if own.casefold() == name.casefold()
        ]

    def has(self, name: str) -> bool:
        return bool(self._matches(name))

    def find(self, column: Column) -> int:
        """By name, or by place from 0."""
        found = self._matches(str(column))
        if len(found) > 1:
            raise FeedError(
                f"{self.source} has {len(found)} columns named {column!r}. Rename all but one."
            )
        if not found and isinstance(column, int) and -len(self.names) <= column < len(self.names):
            return column % len(self.names)
        if not found:
            raise unknown_name(f"column of {self.source}", column, self.names)
        return found[0]

    def place(self, row: int, column: int) -> str:
        return f"In {self.source}, row {self.rows[row]}, column {self.names[column]!r}"
