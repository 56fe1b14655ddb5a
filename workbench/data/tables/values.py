"""Reads one column as numbers or as names, and words what is wrong with a cell."""

import numpy as np

from workbench.arrays import Array, DType, is_float
from workbench.data.options import Options
from workbench.data.tables.cells import (
    looks_numeric,
    number_in,
    says_nothing,
    spelled_number,
    text_of,
)
from workbench.data.tables.table import Table
from workbench.errors import FeedError, quoted


def _is_marked(text: str, options: Options) -> bool:
    return not text or text.casefold() in map(str.casefold, options.na_values)


def gaps_in(table: Table, column: int, options: Options, *, of_names: bool) -> Array:
    """The rows without a value. Among names, "None" and "NA" may well be names."""
    cells = table.columns[column]
    if cells.codes is None:
        marks = [number_in(text, table.decimal) for text in options.na_values]
        gaps, numbers = cells.blank(), [x for x in marks if x is not None]
        return gaps | np.isin(cells.values, numbers) if numbers else gaps
    texts = map(text_of, cells.values)
    empty = [_is_marked(x, options) or (not of_names and says_nothing(x)) for x in texts]
    return np.array(empty)[cells.codes]


def gap_error(table: Table, row: int, column: int, *, fillable: bool) -> FeedError:
    text = table.columns[column].text_at(row)
    fill = ", or missing=0 to fill in that number" if fillable else ""
    remark = _on_a_row_of_words(table, row)
    return FeedError(
        f"{table.place(row, column)} {f'has {text!r} for no value' if text else 'is empty'}."
        f"{remark} Pass missing='drop' to leave such rows out{'' if remark else fill}."
    )


def _on_a_row_of_words(table: Table, row: int) -> str:
    texts = [text for cells in table.columns if (text := cells.text_at(row))]
    if len(table.columns) < 3 or not texts or any(map(looks_numeric, texts)):
        return ""
    return f" That row has only {quoted(texts, limit=3)}, so it may hold units or a note."


def holds_names(table: Table, column: int, options: Options) -> bool:
    """Whether most of its cells are words. A few among numbers are mistakes."""
    cells = table.columns[column]
    if cells.codes is None:
        return False
    texts = [text_of(value) for value in cells.values]
    numbers = np.array([looks_numeric(text) for text in texts])
    words = ~numbers & np.array([not (_is_marked(x, options) or says_nothing(x)) for x in texts])
    counts = np.bincount(cells.codes, minlength=len(texts))
    return bool(counts[words].sum() > counts[numbers].sum())


def numbers_in(table: Table, column: int, gaps: Array, options: Options, *, label: bool) -> Array:
    """With the number that `missing` gives in the gaps."""
    cells = table.columns[column]
    values = cells.values
    if cells.codes is not None:
        values = np.array([number_in(x, table.decimal) for x in values], float)[cells.codes]
    if options.missing is not None and options.missing != "drop":
        values = np.where(gaps, options.missing, values)
    if (bad := ~np.isfinite(values)).any():
        row = int(bad.argmax())
        text = cells.text_at(row)
        advice = _advice(table, column, text, options, label)
        raise FeedError(
            f"{table.place(row, column)} has {text[:60]!r}, which {advice}"
            + _on_a_row_of_words(table, row)
        )
    return values


def _advice(table: Table, column: int, text: str, options: Options, label: bool) -> str:
    name = table.names[column]
    point, comma = (spelled_number(text, mark) for mark in ".,")
    if point is not None and comma is not None and point != comma:
        return f"could be {point:g} or {comma:g}. Pass decimal='.' or decimal=','."
    if (point is None) != (comma is None):
        return (
            f"is no number with {table.decimal.mark!r} as the decimal mark. Correct it, or pass "
            f"decimal={'.' if comma is None else ','!r} if that is the mark throughout."
        )
    if holds_names(table, column, options) and not label:
        return (
            f"is no number, like most of that column. Pass ignore={name!r} to leave it out, "
            f"categorical={name!r} for one feature per value, or label={name!r} if it is the label."
        )
    otherwise = "classes=True if the labels are names, or " if label else ""
    return (
        f"is no {'finite ' if 'inf' in text.lower() else ''}number. Correct it, or pass "
        f"{otherwise}na_values={text[:60]!r} and missing='drop' to leave such rows out."
    )


def narrowed(table: Table, column: int, values: Array, dtype: DType) -> Array:
    """Floats may round, but nothing else may change."""
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
    if (changed := np.isinf(converted) if is_float(dtype) else converted != values).any():
        row = int(changed.argmax())
        raise FeedError(
            f"{table.place(row, column)} has {values[row]:g}, which {dtype} cannot hold. Correct "
            f"it, or leave the column out with ignore={table.names[column]!r}."
        )
    return converted
