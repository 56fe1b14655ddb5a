"""Shortens the names that exporters make, which differ in their numbers and at their ends."""

import re
from bisect import bisect_right
from itertools import accumulate

_STEP = re.compile(r"[/.]*[^/.]+[/.]?|[/.]+")
_UNIT = re.compile(r"\d+|.", re.DOTALL)


def shorten(name: str, longest: int = 24) -> str:
    """Steps without a number give way, from the middle. No number is ever cut.

    What cannot be printed would break an SVG file.
    """
    steps = _STEP.findall(name) if len(name) > longest else [name]
    plain = [i for i, step in enumerate(steps[:-1]) if not any(map(str.isdigit, step))]
    # The step before the last says which layer it is, and so stays longest.
    for index in sorted(plain, key=lambda i: (i == len(steps) - 2, i == 0)):
        if len(name) > longest:
            steps[index] = "…"
            name = re.sub("…+", "…", "".join(steps))
    if len(name) > longest:
        name = _without_middle(name, longest)
    return "".join(letter if letter.isprintable() else "\ufffd" for letter in name)


def _without_middle(name: str, longest: int) -> str:
    units = _UNIT.findall(name)
    head = _within(units, longest // 3)
    tail = _within(units[::-1], longest - 1 - len("".join(head)))[::-1]
    return re.sub("…+", "…", "".join([*head, "…", *tail]))


def _within(units: list[str], room: int) -> list[str]:
    return units[: bisect_right(list(accumulate(map(len, units))), room)]
