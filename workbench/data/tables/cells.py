"""What one cell says."""

import re
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import NamedTuple

import numpy as np

from workbench.data.classes import name_of
from workbench.data.tables.times import looks_like_time

NO_VALUE = {"", "-", "--", "?", ".", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none"}
_MAY_BE_NAMES = {"-", "--", ".", "nat", "none"}
_UNIT = re.compile(
    r" ?(%|(?:US|CA|AU|NZ|HK|MX|[ACRS])?\$|[£¥\u20a0-\u20c0]|(?<![A-Za-z])(?:kr\.?|zł|Kč|USD|EUR"
    r"|GBP|JPY|CNY|CHF|CAD|AUD|NZD|HKD|SGD|INR|KRW|SEK|NOK|DKK|PLN|CZK|HUF|RON|RUB|UAH|TRY|BRL"
    r"|MXN|ZAR|AED|SAR|ILS|THB|IDR|MYR|TWD|NGN)(?![A-Za-z])) ?"
)
_NARROW = {0xFF00 + i: 0x20 + i for i in range(1, 95)} | {ord("−"): ord("-"), ord("￥"): ord("¥")}
_TRUTH = {"false": 0.0, "true": 1.0}
_INVISIBLE = re.compile("[\u200b-\u200f\u202a-\u202e\u2060\ufeff\x1a]")
_ONE_GROUP = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1.234 reads either way


def _spelling(point: str, group: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}([{group} '\u2019])\d{{3}}(\1\d{{3}})*|\d+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][-+]?\d+)?")


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}


class DecimalMark(NamedTuple):
    mark: str = "."
    certain: bool = False
    """If not, the other mark is not taken to group thousands."""


def text_of(cell: object) -> str:
    """Without stray spaces, and without the quotes that a space before them kept in."""
    text = _INVISIBLE.sub("", name_of(cell)).strip()
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] == '"' else text


def says_nothing(text: str) -> bool:
    return text.casefold() in NO_VALUE


def is_no_label(text: str) -> bool:
    """None is a common class, as are + and -, and Na is sodium."""
    return says_nothing(text) and text.casefold() not in _MAY_BE_NAMES and text != "Na"


@lru_cache(1 << 14)
def amount_in(text: str) -> tuple[str, str]:
    """What may be a plain number, and the % or currency that stood before or after it."""
    before, *rest = _UNIT.split(text := text.translate(_NARROW))
    parts = [before, *rest[1::2]]
    if sum(any(map(str.isdigit, part)) for part in parts) != 1:
        return text, ""
    number = "".join(parts)
    if number[0] + number[-1] == "()" or number[-1] == "-":  # as accountants write a loss
        number = "-" + (number[:-1] if number[-1] == "-" else number[1:-1]).strip()
    return number, " ".join(rest[::2])


@lru_cache(1 << 14)  # the first rows are looked at for several questions
def spelled_number(text: str, mark: str) -> float | None:
    text = text.translate(_NARROW)
    if not _SPELLINGS[mark].fullmatch(text):
        return None
    return float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(mark, "."))


def looks_numeric(text: str) -> bool:
    return any(spelled_number(text, mark) is not None for mark in ".,")


def kind_of(text: str) -> str:
    """Of a value that is no plain number: "time", "%" or its currency. Otherwise empty."""
    number, unit = amount_in(text)
    return "time" if looks_like_time(text) else unit if looks_numeric(number) else ""


def looks_like_value(text: str) -> bool:
    return looks_numeric(amount_in(text)[0]) or looks_like_time(text)


def number_in(cell: object, decimal: DecimalMark) -> float | None:
    """None for text. True and false are 1 and 0, and 12% is 0.12."""
    if isinstance(cell, Real | np.bool_):
        return float(cell)
    text, unit = amount_in(text_of(cell))
    # Money seldom has three decimals, so there the doubt is the other way round.
    money = unit not in ("", "%")
    if not decimal.certain and (decimal.mark in text) == money and _ONE_GROUP.fullmatch(text):
        return None
    number = _TRUTH.get(text.casefold(), spelled_number(text, decimal.mark))
    return float(Decimal(repr(number)) / 100) if number and unit == "%" else number


def decimal_mark_of(cells: Iterable[str], usual: str) -> DecimalMark:
    """That of most numbers which can be read only one way."""
    votes = dict.fromkeys(".,", 0)
    for text in cells:
        marks = [mark for mark in votes if spelled_number(amount_in(text)[0], mark) is not None]
        if len(marks) == 1:
            votes[marks[0]] += 1
    if votes["."] == votes[","]:
        return DecimalMark(usual)
    return DecimalMark(max(votes, key=votes.__getitem__), certain=True)
