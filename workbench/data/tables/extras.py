"""Finds what people add to a table that is no data: row numbers, notes and a row of totals."""

import re
from collections.abc import Collection

import numpy as np

from workbench.arrays import Array
from workbench.data.tables.cells import looks_like_value, number_in
from workbench.data.tables.table import RawTable

_TOTAL = re.compile(
    r"(grand |overall )?totals?|sum|summe|gesamt|totale|totaal|suma|somme|итого|合计|总计|合計",
    re.IGNORECASE,
)
_IDENTIFIES = re.compile(
    r"(?i:(.*[-_. ])?id|index|idx|nr\.?|#|row([-_. ]?(id|no|num|number))?|unnamed: \d+)"
    r"|[Nn]o\.?|.*[a-z]I[dD]"  # NO is a gas
)
_COUNTS_RECORDS = re.compile(
    r"(.*[-_. ])?(no|nr)\.?|num|number|sno|serial|key|line|record|entry|item|sample|obs"
    r"|observation|case|subject|patient|participant|respondent|customer|user|person|student",
    re.IGNORECASE,
)
_NOTES = re.compile("remarks?|comments?|notes", re.IGNORECASE)
_LONG, _LONG_WITHOUT_NAMES = 10, 100  # rows, beyond which counting is no accident
_FIRST_ROWS = 20


def names_totals(text: str) -> bool:
    return _TOTAL.fullmatch(text.rstrip(": ")) is not None


def ends_in_totals(table: RawTable, values: Collection[str]) -> bool:
    """`values` are known as classes or categories, so they announce nothing."""
    if len(table.rows) < 3:
        return False
    for cells in table.columns:
        if not cells.numeric and names_totals(word := cells.text_at(-1)) and word not in values:
            codes, texts = cells.texts()
            if np.array([text.casefold() == word.casefold() for text in texts])[codes].sum() == 1:
                return True
    ends = table.take(np.r_[: min(_FIRST_ROWS, len(table.rows) - 1), -1])
    glances = {column: _numbers(ends, column) for column in range(len(table.columns))}
    filled = {column: x for column, x in glances.items() if np.isfinite(x[-1])}
    large = [column for column, x in filled.items() if not (abs(x[:-1]) >= abs(x[-1])).any()]
    if 2 * len(large) < len(filled):
        return False
    terms = [count for column in large if (count := _terms_of_sum(_numbers(table, column)))]
    return 2 * len(terms) >= len(filled) and sum(terms) >= 8


def _terms_of_sum(numbers: Array) -> int:
    """How many numbers add up to the last, if they do. Fractions seldom do so by chance."""
    terms = numbers[:-1][np.isfinite(numbers[:-1]) & (numbers[:-1] != 0)].astype(float)
    if len(terms) < 3 or not np.isclose(terms.sum(), numbers[-1], rtol=1e-6, atol=0):
        return 0
    doubles = terms[:-1].sum() == terms[-1]
    return 0 if doubles else len(terms) + int((terms % 1 != 0).sum())


def numbers_the_rows(table: RawTable, column: int) -> bool:
    """Counting is not enough, since sizes, years and steps count too. The name must agree."""
    name, first, rows = table.names[column], column == 0, len(table.rows)
    if all(table.nameless):
        identifies, may_count = (
            False,
            first and rows >= _LONG_WITHOUT_NAMES and len(table.names) > 3,
        )
    else:
        identifies = bool(_IDENTIFIES.fullmatch(name)) or (first and table.nameless[0])
        may_count = first and rows >= _LONG and bool(_COUNTS_RECORDS.fullmatch(name))
    if (
        not (identifies or may_count)
        or number_in(table.columns[column].text_at(0), table.decimal) is None
    ):
        return False
    numbers = _numbers(table, column)
    if identifies:
        whole = np.isfinite(numbers).all() and (numbers == np.rint(numbers)).all()
        return bool(whole and np.diff(np.sort(numbers)).all())
    return numbers[0] in (0, 1) and np.array_equal(numbers, numbers[0] + np.arange(rows))


def holds_notes(table: RawTable, column: int) -> bool:
    cells = table.columns[column]
    if not _NOTES.fullmatch(table.names[column]):
        return False
    return bool(cells.blank().all()) or not (
        cells.numeric
        or any(map(looks_like_value, cells.texts()[1]))
        or np.isfinite(_numbers(table, column)).any()
    )


def _numbers(table: RawTable, column: int) -> Array:
    return table.columns[column].numbers(table.decimal)
