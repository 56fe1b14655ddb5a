"""Rows that show as aligned text in a terminal, and as a table in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy
from html import escape
from typing import ClassVar, Generic, Self, TypeVar

from workbench.errors import ArgumentError, whole_number

Row = TypeVar("Row")

PAGE_ROWS = 200


class Table(ABC, Generic[Row]):
    headings: ClassVar[tuple[str, ...]]
    numeric_columns: ClassVar[int]
    """How many of the last columns are aligned to the right."""
    _page: int | None = 1
    """None shows all rows."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = list(rows)

    @abstractmethod
    def _cells(self, row: Row) -> tuple[str, ...]: ...

    @abstractmethod
    def footer(self) -> str: ...

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def _pages(self) -> int:
        return max(-(-len(self.rows) // PAGE_ROWS), 1)

    def page(self, number: int) -> Self:
        """The table, showing its `number`th 200 rows. The first page is 1."""
        if whole_number("number", number, minimum=1) > self._pages:
            raise ArgumentError(f"There is no page {number}. The last is {self._pages:,}.")
        return self._showing(number)

    def _showing(self, page: int | None) -> Self:
        other = copy(self)
        other._page = page  # noqa: SLF001 - a copy of itself
        return other

    def _shown(self) -> tuple[list[tuple[str, ...]], str]:
        rows, note = self.rows, ""
        if self._page and self._pages > 1:
            rows = rows[(self._page - 1) * PAGE_ROWS :][:PAGE_ROWS]
            note = (
                f" This is page {self._page:,} of {self._pages:,}: .page(n) shows another, and "
                "print() all rows."
            )
        return [self.headings, *map(self._cells, rows)], self.footer() + note

    def __str__(self) -> str:
        return repr(self._showing(None))

    def _is_numeric(self, column: int) -> bool:
        return column >= len(self.headings) - self.numeric_columns

    def __repr__(self) -> str:
        lines, footer = self._shown()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligned = (
            "  ".join(
                cell.rjust(widths[i]) if self._is_numeric(i) else cell.ljust(widths[i])
                for i, cell in enumerate(line)
            ).rstrip()
            for line in lines
        )
        return "\n".join([*aligned, footer])

    def _repr_html_(self) -> str:
        (headings, *lines), footer = self._shown()

        def html_row(cells: Sequence[str], tag: str) -> str:
            sides = ("right" if self._is_numeric(i) else "left" for i in range(len(cells)))
            return "<tr>{}</tr>".format(
                "".join(
                    f'<{tag} style="text-align:{side}">{escape(cell)}</{tag}>'
                    for cell, side in zip(cells, sides, strict=True)
                )
            )

        body = "".join(html_row(line, "td") for line in lines)
        # The classes keep MathJax from reading a name with two dollar signs as a formula.
        return (
            '<div class="tex2jax_ignore mathjax_ignore"><table style="margin-left:0">'
            f"<thead>{html_row(headings, 'th')}</thead><tbody>{body}</tbody></table>"
            f"<p>{escape(footer)}</p></div>"
        )
