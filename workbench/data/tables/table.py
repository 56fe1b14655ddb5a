"""A table's cells, with what is needed to point at one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from workbench.arrays import Array
from workbench.data.classes import ordered_classes
from workbench.data.options import Column
from workbench.data.tables.cells import DecimalMark, decimal_mark_of, number_in, text_of
from workbench.data.tables.times import seconds_of
from workbench.errors import FeedError, unknown_name


class Cells:
    """One column. Either `values` are its numbers, with NaN for an empty cell, or they are its
    distinct cells, and `codes` says which is in each row. Each is then looked at only once, and
    in a column that is left out, never.
    """

    def __init__(
        self,
        column: pd.Series,
        rows: Array | None = None,
        as_text: Callable[[], pd.Series] | None = None,
    ) -> None:
        """`as_text` reads the column again from a text file, without making numbers of it."""
        self._whole, self._rows, self._as_text = column, rows, as_text
        self.dated = column.dtype.kind == "M"
        self.timed = column.dtype.kind in "Mm" and not isinstance(column.dtype, pd.ArrowDtype)
        self.numeric = self.timed or (
            isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf"
        )

    @property
    def _column(self) -> pd.Series:
        """Picked anew each time, which is quicker than finding memory for a second table."""
        if self._rows is None:
            return self._whole
        return pd.Series(self._whole.array[self._rows], dtype=self._whole.dtype, copy=False)

    @cached_property
    def _distinct(self) -> tuple[Array, Array]:
        try:
            codes, distinct = pd.factorize(self._column, use_na_sentinel=False)
        except TypeError:  # a DataFrame's cells may be lists
            codes, distinct = pd.factorize(self._column.map(str))
        cells = np.array(distinct, object)
        cells[pd.isna(cells)] = None
        return codes, cells

    @property
    def values(self) -> Array:
        if self.timed:
            return seconds_of(self._column)
        return self._column.to_numpy() if self.numeric else self._distinct[1]

    @property
    def codes(self) -> Array | None:
        return None if self.numeric else self._distinct[0]

    def objects(self) -> Array:
        """Each row's cell, which may be a list."""
        return self._column.to_numpy(object)

    def take(self, rows: Array) -> Cells:
        """`rows` are indices."""
        return Cells(self._whole, rows if self._rows is None else self._rows[rows], self._as_text)

    def spelled(self) -> Cells:
        """With the zeros that end a fraction in the file."""
        if self._as_text is None or self._whole.dtype.kind in "iu":
            return self
        return Cells(self._as_text(), self._rows)

    @property
    def order(self) -> list[str] | None:
        return ordered_classes(self._whole)

    def numbers(self, decimal: DecimalMark) -> Array:
        """NaN for a cell that is none."""
        if self.numeric:
            return self.values
        return np.array([number_in(cell, decimal) for cell in self.values], float)[self.codes]

    @cached_property
    def _texts(self) -> list[str]:
        return [text_of(cell) for cell in self._distinct[1]]

    def texts(self) -> tuple[Array, list[str]]:
        """The codes, and the texts that they stand for."""
        return self._distinct[0], self._texts

    def text_at(self, row: int) -> str:
        return self.take(np.array([row])).texts()[1][0]

    def blank(self) -> Array:
        if self.numeric:
            return np.isnan(self.values)
        codes, texts = self.texts()
        return np.array([not text for text in texts], bool)[codes]


@dataclass
class RawTable:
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
        cls,
        frame: pd.DataFrame,
        header: Sequence[str] | None,
        source: str,
        decimal: DecimalMark,
        as_text: Callable[[int], pd.Series] | None = None,
    ) -> RawTable:
        """Without the rows and nameless columns that are wholly empty."""
        columns = [
            Cells(column, None, as_text and partial(as_text, index))
            for index, (_, column) in enumerate(frame.items())
        ]
        given = [*(header or ()), *[""] * len(columns)]
        empty = np.arange(len(frame))
        for cells in sorted(columns, key=lambda cells: not cells.numeric):  # the quick ones first
            empty = empty[(cells if len(empty) == len(frame) else cells.take(empty)).blank()]
        if len(empty) == len(frame):
            raise FeedError(f"{source} has no samples. Check that it is the right table.")
        used = [i for i, cells in enumerate(columns) if given[i] or not cells.blank().all()]
        table = cls(
            source,
            [columns[index] for index in used],
            [given[index] or f"column{index + 1}" for index in used],
            [not given[index] for index in used],
            frame.index,
            decimal,
        )
        return table.take(np.delete(np.arange(len(frame)), empty)) if len(empty) else table

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, source: str = "the DataFrame") -> RawTable:
        """Every row stays, since labels may come beside it."""
        names = [text_of(name) for name in frame.columns]
        columns = [Cells(column) for _, column in frame.items()]
        nameless = [False] * len(names)
        first = np.arange(min(len(frame), 200))
        cells = (x for each in columns if not each.numeric for x in each.take(first).values)
        decimal = decimal_mark_of((text_of(x) for x in cells if isinstance(x, str)), ".")
        return cls(source, columns, names, nameless, frame.index, decimal)

    def with_decimal(self, mark: str) -> RawTable:
        same = mark == self.decimal.mark
        columns = self.columns if same else [cells.spelled() for cells in self.columns]
        return replace(self, columns=columns, decimal=DecimalMark(mark, certain=True))

    def take(self, rows: Array) -> RawTable:
        columns = [cells.take(rows) for cells in self.columns]
        return replace(self, columns=columns, rows=self.rows[rows])

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            columns.setdefault(name.casefold(), []).append(column)
        return columns

    def _matches(self, name: str) -> list[int]:
        """Letter case counts only where it tells columns apart."""
        name = text_of(name)
        alike = self._by_name.get(name.casefold(), [])
        return [column for column in alike if self.names[column] == name] or alike

    def has(self, name: str) -> bool:
        return bool(self._matches(name))

    def find(self, column: Column) -> int:
        """By name, or by place from 0."""
        found = self._matches(str(column))
        if len(found) > 1:
            raise FeedError(
                f"In {self.source}, {len(found)} columns are named {column!r}. Rename all but one."
            )
        if not found and isinstance(column, int) and -len(self.names) <= column < len(self.names):
            return column % len(self.names)
        if not found:
            raise unknown_name(f"column of {self.source}", column, self.names)
        return found[0]

    def place(self, row: int, column: int) -> str:
        return f"In {self.source}, row {self.rows[row]}, column {self.names[column]!r}"
