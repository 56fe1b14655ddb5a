"""Finds where a table begins, below any titles, and whether it begins with names."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from workbench.data.options import Options
from workbench.data.tables.cells import looks_numeric, says_nothing
from workbench.errors import FileError

Head = Mapping[int, list[str]]
"""The first rows that are not empty, by their number from 1."""


class Start(NamedTuple):
    names: list[str] | None
    first_row: int
    """Where the samples begin."""


def find_start(head: Head, options: Options, source: str) -> Start:
    if not head:
        raise FileError(f"{source} is empty. Check that it is the right file.")
    if options.header == 0:
        return Start(None, min(head))
    header = options.header or _header_row(head, options, source)
    if header is None:
        return Start(None, next(row for row, cells in head.items() if _begins_data(cells)))
    if header not in head:
        raise FileError(f"Row {header} of {source} has no names. Rows count from 1.")
    first, *others = head[header]
    return Start([first.removeprefix("# "), *others], header + 1)  # as numpy.savetxt writes it


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _begins_data(cells: list[str]) -> bool:
    return any(map(looks_numeric, cells)) and not cells[0].startswith("#")


def _header_row(head: Head, options: Options, source: str) -> int | None:
    counts = Counter(map(_filled, head.values()))
    width = max(counts, key=lambda count: (counts[count] * count, count))
    full = [row for row, cells in head.items() if _filled(cells) >= width]
    data = next((row for row in full if _begins_data(head[row])), None)
    if data is None:
        return full[0]
    # A title is narrower than the table. A header may lack a name, or be a comment itself.
    worded = [
        row
        for row, cells in head.items()
        if row < data and 2 * _filled(cells) >= width + (width > 2) and not _begins_data(cells)
    ]
    if width == 2 and (wide := [row for row in worded if len(head[row]) > 1 and head[row][1]]):
        worded = wide
    elif width == 2:
        worded = []
    if worded:
        return min(
            worded, key=lambda row: (-min(_filled(head[row]), width), head[row][0][:1] == "#", row)
        )
    first = next(row for row, cells in head.items() if _begins_data(cells))
    for row in dict.fromkeys([first, data]):
        if _are_names(head[row], options):
            return row
    if word := _alien_word(head[data], [cells for row, cells in head.items() if row > data]):
        raise FileError(
            f"Row {data} of {source} has both numbers and {word!r}, so it could be the names or a "
            f"sample. Pass header={data} if it names the columns, or header=0 if nothing does."
        )
    return None


def _are_names(cells: list[str], options: Options) -> bool:
    """Though some are numbers: the label's name is there, or the 0, 1, 2 that pandas writes."""
    label = options.label
    if isinstance(label, str) and not looks_numeric(label):
        return label.casefold() in map(str.casefold, cells)
    numbers = [cell for cell in cells if looks_numeric(cell)]
    return len(numbers) > 4 and numbers == [str(index) for index in range(len(numbers))]


def _alien_word(cells: list[str], below: list[list[str]]) -> str | None:
    """A text above a column of numbers, or above a column of classes that it is none of."""
    for column, cell in enumerate(cells):
        others = [row[column] for row in below if len(row) > column and row[column]]
        if says_nothing(cell) or looks_numeric(cell) or not others or cell in others:
            continue
        if all(map(looks_numeric, others)) or 3 * len(set(others)) <= len(others):
            return cell
    return None
