"""Reads one column as numbers or as classes, and words what is wrong with a cell."""

import re
from collections.abc import Collection, Iterable

import numpy as np

from workbench.arrays import Array, DType, is_float
from workbench.data.classes import is_number, is_whole, name_of, numbered
from workbench.data.options import Options
from workbench.data.tables.cells import (
    amount_in,
    is_no_label,
    looks_like_value,
    number_in,
    says_nothing,
    spelled_number,
)
from workbench.data.tables.extras import names_totals
from workbench.data.tables.table import RawTable
from workbench.data.tables.times import (
    has_day_order,
    looks_like_date,
    looks_like_time,
    of_serials,
    readings,
)
from workbench.errors import FeedError, quoted

_SIGNS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
_HOLDS_A_ROW = re.compile(r"\n[-+\d.,]+[,;\t]")
_GLANCE, _FEW = 1000, 50  # rows, and different labels among them


def _is_marked(text: str, options: Options) -> bool:
    return not text or text.casefold() in map(str.casefold, options.na_values)


def gaps_in(table: RawTable, column: int, options: Options, *, of_names: bool) -> Array:
    """The rows without a value. Among names, "None" and "NA" may well be names."""
    cells = table.columns[column]
    if cells.codes is None:
        marks = [number_in(text, table.decimal) for text in options.na_values]
        gaps, numbers = cells.blank(), [x for x in marks if x is not None]
        return gaps | np.isin(cells.values, numbers) if numbers else gaps
    texts = cells.texts()[1]
    empty = [_is_marked(x, options) or (not of_names and says_nothing(x)) for x in texts]
    return np.array(empty)[cells.codes]


def unlabelled(table: RawTable, column: int, classes: Collection[str]) -> Array:
    """The rows with a mark such as NA for a class, unless it is one of the `classes`."""
    codes, texts = table.columns[column].texts()
    return np.array([is_no_label(text) and text not in classes for text in texts])[codes]


def gap_error(
    table: RawTable, row: int, column: int, *, fillable: bool, of_classes: bool
) -> FeedError:
    text = table.columns[column].text_at(row)
    fill = ", or missing=0 to fill in that number" if fillable else ""
    if of_classes and text and is_no_label(text):
        fill = ", or list all classes with classes=[...] if it is one"
    remark = _on_a_row_of_words(table, row)
    return FeedError(
        f"{table.place(row, column)} {f'has {text!r} for no value' if text else 'is empty'}."
        f"{remark} Pass missing='drop' to leave such rows out{'' if remark else fill}."
    )


def _on_a_row_of_words(table: RawTable, row: int) -> str:
    texts = [text for cells in table.columns if (text := cells.text_at(row))]
    if len(table.columns) < 3 or not texts or any(map(looks_like_value, texts)):
        return ""
    return f" That row has only {quoted(texts, limit=3)}, so it may hold units or a note."


def holds_names(table: RawTable, column: int, options: Options) -> bool:
    """Whether most of its cells are words. A few among numbers are mistakes."""
    cells = table.columns[column]
    if cells.codes is None:
        return False
    texts = cells.texts()[1]
    numbers = np.array([looks_like_value(text) for text in texts])
    words = ~numbers & np.array([not (_is_marked(x, options) or says_nothing(x)) for x in texts])
    counts = np.bincount(cells.codes, minlength=len(texts))
    return bool(counts[words].sum() > counts[numbers].sum())


def _first_value(table: RawTable, column: int, gaps: Array) -> str:
    cells = table.columns[column]
    return "" if cells.numeric or gaps.all() else cells.text_at(int(gaps.argmin()))


def holds_dates(table: RawTable, column: int, gaps: Array) -> bool:
    return table.columns[column].dated or looks_like_date(_first_value(table, column, gaps))


def day_order(table: RawTable, columns: Iterable[int], gaps: dict[int, Array]) -> set[bool | None]:
    """Whether the day comes first, by each column of dates that can be read only one way."""
    orders = set()
    for column in columns:
        if has_day_order(_first_value(table, column, gaps[column])):
            found = readings(table.columns[column].texts()[1])
            misfits = {order: np.isnan(seconds).sum() for order, seconds in found.items()}
            if misfits[True] != misfits[False]:
                orders.add(min(misfits, key=misfits.__getitem__))
    return orders


def _seconds_in(table: RawTable, column: int, gaps: Array, dayfirst: bool | None) -> Array:
    codes, texts = table.columns[column].texts()
    found = {order: seconds[codes] for order, seconds in readings(texts).items()}
    if dayfirst in found:
        found = {dayfirst: found[dayfirst]}
    order = min(found, key=lambda order: np.isnan(found[order]).sum())
    first = _first_value(table, column, gaps)
    if (bad := np.isnan(found[order]) & ~gaps).any():
        text = texts[codes[row := int(bad.argmax())]]
        how = {None: "", True: ", with the day first", False: ", with the month first"}[order]
        raise FeedError(
            f"{table.place(row, column)} has {text[:60]!r}, which is no date or time in that "
            f"column's form{how}. Correct it, or pass {f'dayfirst={not order}, or ' * bool(how)}"
            f"na_values={text[:60]!r} and missing='drop' to leave such rows out."
        )
    # Nobody writes the month first between points.
    both_fit = len(found) > 1 and not np.isnan(found[not order][~gaps]).any()
    if (
        both_fit
        and "." not in first[:3]
        and (differ := (found[True] != found[False]) & ~gaps).any()
    ):
        raise FeedError(
            f"{table.place(row := int(differ.argmax()), column)} has {texts[codes[row]]!r}, "
            "and no date there tells whether the day or the month comes first. Pass "
            "dayfirst=True or dayfirst=False."
        )
    return found[order]


def unit_of(table: RawTable, column: int, gaps: Array) -> str:
    """The % or the currency of its first value."""
    text = _first_value(table, column, gaps)
    unit = amount_in(text)[1] if text else ""
    return _SIGNS.get(unit, unit)


def require_unit(table: RawTable, column: int, gaps: Array, trained: str) -> None:
    """Plain numbers are taken to be in that unit, or fractions where it is %."""
    unit, row = unit_of(table, column, gaps), int(gaps.argmin())
    if not unit and trained == "%" and not gaps.all():
        numbers = table.columns[column].numbers(table.decimal)[~gaps]
        unit = "whole percents" * bool(np.median(np.abs(numbers)) > 1.5)
    if unit and unit != trained:
        raise FeedError(
            f"{table.place(row, column)} has {table.columns[column].text_at(row)!r}, but in "
            f"training that column was in {trained}. Write it in that unit."
        )


def _require_one_unit(table: RawTable, column: int, values: Array, gaps: Array) -> None:
    """Beside percentages, a plain 15 may be one too. A fraction is what they are read as."""
    codes, texts = table.columns[column].texts()
    if not any(units := [amount_in(text)[1] for text in texts]):
        return
    unit, read = np.array(units)[codes], np.isfinite(values) & ~gaps
    if not (marked := read & (unit != "")).any():
        return
    first = int(marked.argmax())
    other = read & (unit != unit[first]) & (marked | ((unit[first] == "%") & (abs(values) > 1)))
    if other.any():
        raise FeedError(
            f"{table.place(row := int(other.argmax()), column)} has {texts[codes[row]]!r}, but "
            f"row {table.rows[first]} has {texts[codes[first]]!r}. Bring the column to one unit."
        )


def numbers_in(
    table: RawTable, column: int, gaps: Array, options: Options, *, label: bool, dated: bool = False
) -> Array:
    """With the number that `missing` gives in the gaps. `dated` if training had dates here."""
    cells = table.columns[column]
    if looks_like_time(_first_value(table, column, gaps)):
        values = _seconds_in(table, column, gaps, options.dayfirst)
    else:
        values = cells.numbers(table.decimal)
        if not cells.numeric:
            _require_one_unit(table, column, values, gaps)
        if dated and not cells.timed:  # in a spreadsheet, the dates may have lost their format
            values = of_serials(values, gaps)
    if options.missing is not None and options.missing != "drop":
        values = np.where(gaps, options.missing, values)
    if (bad := ~np.isfinite(values) & ~gaps).any():
        row = int(bad.argmax())
        text = cells.text_at(row)
        advice = _advice(table, column, text, options, label)
        raise FeedError(
            f"{table.place(row, column)} has {text[:60]!r}, which {advice}"
            + _on_a_row_of_words(table, row)
        )
    return values


def _advice(table: RawTable, column: int, text: str, options: Options, label: bool) -> str:
    name = table.names[column]
    point, comma = (spelled_number(amount_in(text)[0], mark) for mark in ".,")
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
        ) + (f" For a model of texts, pass text={name!r}." if len(text.split()) > 2 else "")
    otherwise = "classes=True if the labels are names, or " if label else ""
    return (
        f"is no {'finite ' if 'inf' in text.lower() else ''}number. Correct it, or pass "
        f"{otherwise}na_values={text[:60]!r} and missing='drop' to leave such rows out."
    )


def narrowed(table: RawTable, column: int, values: Array, dtype: DType) -> Array:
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
