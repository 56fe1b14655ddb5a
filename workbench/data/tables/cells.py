"""What one cell says."""

import re
from collections.abc import Iterable
from functools import lru_cache
from numbers import Real
from typing import NamedTuple

import numpy as np

from workbench.data.classes import name_of

NO_VALUE = {"", "-", "--", "?", ".", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none"}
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


@lru_cache(1 << 14)  # the first rows are looked at for several questions
def spelled_number(text: str, mark: str) -> float | None:
    text = text.replace("−", "-")
    if not _SPELLINGS[mark].fullmatch(text):
        return None
    return float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(mark, "."))


def looks_numeric(text: str) -> bool:
    return any(spelled_number(text, mark) is not None for mark in ".,")


def number_in(cell: object, decimal: DecimalMark) -> float | None:
    """None for text. True and false are 1 and 0."""
    if isinstance(cell, Real | np.bool_):
        return float(cell)
    text = text_of(cell)
    if not decimal.certain and decimal.mark not in text and _ONE_GROUP.fullmatch(text):
        return None
    return _TRUTH.get(text.casefold(), spelled_number(text, decimal.mark))


def decimal_mark_of(cells: Iterable[str], usual: str) -> DecimalMark:
    """That of most numbers which can be read only one way."""
    votes = dict.fromkeys(".,", 0)
    for text in cells:
        marks = [mark for mark in votes if spelled_number(text, mark) is not None]
        if len(marks) == 1:
            votes[marks[0]] += 1
    if votes["."] == votes[","]:
        return DecimalMark(usual)
    return DecimalMark(max(votes, key=votes.__getitem__), certain=True)
