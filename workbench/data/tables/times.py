"""Reads dates as seconds since 1970, and times of day and durations as seconds."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from workbench.arrays import Array

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th|\.)?", r"(?:\d{4}|\d\d)"
_EITHER_ORDER = r"\d\d?[-./]\d\d?[-./]\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_MOMENT = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?P<date>(?P<open>{_EITHER_ORDER})|\d{{4}}[-./]\d\d?[-./]\d\d?|\d{{4}}-(?:0[1-9]|1[0-2])"
    rf"|{_DAY}[- /]{_MONTH},?[- /]{_YEAR}|{_MONTH}[- ]{_DAY},?[- ]{_YEAR}|{_MONTH}[- ]\d{{4}})"
    rf"(?:(?:t|,? )(?P<clock>{_CLOCK}) ?(?:z|utc|gmt|(?P<zone>[-+]\d\d(?::?\d\d)?))?)?",
    re.IGNORECASE,
)
_SPAN = re.compile(
    r"(?:-?\d+ days?,? \+?|-)?\d+:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?|-?\d+ days"
    r"|P(?:\d+D)?T(?=\d)(?:\d+H)?(?:\d+M)?(?:\d+S)?"
)
_OF_DAY = re.compile(_CLOCK, re.IGNORECASE)
_FORMATS: dict[bool | None, list[str]] = {
    None: ["%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y", "%Y %m", "%b %Y"],
    True: ["%d %m %Y", "%d %m %y"],
    False: ["%m %d %Y", "%m %d %y"],
}


def looks_like_time(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in (_MOMENT, _SPAN, _OF_DAY))


def looks_like_date(text: str) -> bool:
    return _MOMENT.fullmatch(text) is not None


def of_serials(numbers: Array, gaps: Array) -> Array:
    """As seconds, if all are days from 1970 to 2099 as a spreadsheet counts them."""
    if not (gaps | (numbers >= 25_569) & (numbers < 73_051)).all():
        return numbers
    return np.asarray(np.round((numbers.astype(float) - 25_569) * 86_400, 3))


def has_day_order(text: str) -> bool:
    """Whether it is spelled like 03/04/2024, whose day may come first or second."""
    return bool((found := _MOMENT.fullmatch(text)) and found["open"])


def seconds_of(times: "pd.Series | pd.Index") -> Array:
    """Of a pandas type for times. A moment without a zone counts as UTC."""
    if times.dtype.kind == "M":
        times = pd.DatetimeIndex(times)
        times = times if times.tz is None else times.tz_convert(None)
        ticks = times.to_numpy() - np.datetime64(0, "s")
    else:
        ticks = times.to_numpy()
    # Nanoseconds since 1970 have more digits than a float.
    return np.asarray(ticks.astype("m8[us]") / np.timedelta64(1, "s"))


def readings(texts: Sequence[str]) -> dict[bool | None, Array]:
    """Seconds, in the one format that suits the first time, and NaN where a text does not fit it.

    The key is whether the day comes first, or None where the spelling does not leave that open.
    """
    first = next(filter(looks_like_time, texts))
    if not looks_like_date(first):
        return {None: _spans(texts, first)}
    parts = [_MOMENT.fullmatch(text) for text in texts]
    alike = has_day_order(first)
    parts = [part if part and bool(part["open"]) == alike else None for part in parts]
    codes, dates = pd.factorize(np.array([part["date"] if part else "" for part in parts], object))
    words = [" ".join(re.findall(r"\d+|\b[a-z]{3}", date.lower())) for date in dates]
    clocks = _clocks(
        [f"{x['clock']}{x['zone'] or ''}" if x and x["clock"] else "0:00" for x in parts]
    )

    def days(formats: list[str]) -> Array:
        tried = (seconds_of(pd.to_datetime(words, format=f, errors="coerce")) for f in formats)
        return min(tried, key=lambda seconds: np.isnan(seconds).sum())

    orders: list[bool | None] = [True, False] if alike else [None]
    return {order: days(_FORMATS[order])[codes] + clocks for order in orders}


def _clocks(texts: Sequence[str]) -> Array:
    codes, distinct = pd.factorize(np.array(texts, object))
    moments = [f"1970-01-01 {text}" for text in distinct]
    # ISO is far quicker, but knows no AM and PM.
    form = "mixed" if any("m" in text.lower() for text in distinct) else "ISO8601"
    return seconds_of(pd.to_datetime(moments, format=form, utc=True, errors="coerce"))[codes]


def _spans(texts: Sequence[str], first: str) -> Array:
    if first[-1] in "mM" and ":" in first:
        return _clocks([text if _OF_DAY.fullmatch(text) else "?" for text in texts])
    # Beside 1:02:10, 59:30 would be minutes. Alone, it is hours.
    short = first.count(":") == 1
    spans = [
        text.replace(", ", " +") + ":00" * short
        if _SPAN.fullmatch(text) and (text.count(":") == 1) == short
        else "NaT"
        for text in texts
    ]
    return seconds_of(pd.to_timedelta(spans, errors="coerce"))
