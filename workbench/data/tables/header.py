"""Finds where a table begins, below any titles, and whether it begins with names."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from workbench.data.options import Options
from workbench.data.tables.cells import kind_of, looks_numeric, says_nothing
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
    below = [cells for row, cells in head.items() if row > header]
    if not options.header and below and _is_a_sample(head[header], below):
        return Start(None, header)
    first, *others = head[header]
    return Start([first.removeprefix("# "), *others], header + 1)  # as numpy.savetxt writes it


def _is_a_sample(cells: list[str], below: list[list[str]]) -> bool:
    """Though it has no plain number: a date or an amount stands above another."""
    alike = any(kind_of(x) == kind_of(y) != "" for x, y in zip(cells, below[0], strict=False))
    return alike and not _alien_word(["" if kind_of(x) else x for x in cells], below)


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _is_wide(cells: list[str], width: int) -> bool:
    return 2 * _filled(cells) > width or (width == 2 and not cells[0])


def _begins_data(cells: list[str]) -> bool:
    return any(map(looks_numeric, cells)) and not cells[0].startswith("#")


def _header_row(head: Head, options: Options, source: str) -> int | None:
    counts = Counter(map(_filled, head.values()))
    width = max(counts, key=lambda count: (counts[count] * count, count))
    full = [row for row, cells in head.items() if _filled(cells) >= width]
    samples = (
        row
        for row, following in zip(full, [*full[1:], full[-1]], strict=True)
        if _begins_data(head[row]) and not _is_a_detail(head[row], head[following])
    )
    if (data := next(samples, None)) is None:
        return full[0]
    # A title is narrower than the table. A header may lack a name, or be a comment itself.
    worded = [
        row
        for row, cells in head.items()
        if row < data and _is_wide(cells, width) and not _begins_data(cells)
    ]
    if worded:
        return min(
            worded, key=lambda row: (-min(_filled(head[row]), width), head[row][0][:1] == "#", row)
        )
    first = next(row for row, cells in head.items() if _begins_data(cells))
    below = [cells for row, cells in head.items() if row > data]
    for row in (first, data):
        if _are_names(head[row], below, options):
            return row
    word = _alien_word(head[data], below)
    if word or _counts_from_zero(head[data]) > 4:
        found = f"both numbers and {word!r}" if word else "the numbers 0, 1, 2 and so on"
        raise FileError(
            f"Row {data} of {source} has {found}, so it could be the names or a sample. Pass "
            f"header={data} if it names the columns, or header=0 if nothing does."
        )
    return None


def _is_a_detail(cells: list[str], following: list[str]) -> bool:
    """Such as "Year, 2024" above the names of a narrow table."""
    return not any(looks_numeric(x) or (x and says_nothing(x)) for x in [cells[0], *following])


def _counts_from_zero(cells: list[str]) -> int:
    """How far, if it does. pandas names an array's columns so."""
    numbers = [cell for cell in cells if looks_numeric(cell)]
    return len(numbers) if numbers == [str(index) for index in range(len(numbers))] else 0


def _are_names(cells: list[str], below: list[list[str]], options: Options) -> bool:
    """Though some are numbers: the label's name is there, or 0, 1, 2 stand above fractions."""
    label = options.label
    if isinstance(label, str) and not looks_numeric(label):
        return label.casefold() in map(str.casefold, cells)
    fractions = [looks_numeric(row[0]) and not row[0].lstrip("-").isdigit() for row in below]
    return _counts_from_zero(cells) > 2 and 2 * sum(fractions) > len(fractions)


def _alien_word(cells: list[str], below: list[list[str]]) -> str | None:
    """A text above a column of numbers, or above a column of classes that it is none of."""
    for column, cell in enumerate(cells):
        others = [row[column] for row in below if len(row) > column and row[column]]
        if says_nothing(cell) or looks_numeric(cell) or not others or cell in others:
            continue
        if all(map(looks_numeric, others)) or 3 * len(set(others)) <= len(others):
            return cell
    return None
