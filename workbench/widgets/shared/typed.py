"""Numbers as people type them."""

import re
from typing import TypeVar

from workbench.errors import ArgumentError

Number = TypeVar("Number", int, float)

_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+")


def typed_number(what: str, text: str, kind: type[Number], *, example: str) -> Number:
    """Commas may group a whole number's digits, as the panels themselves write it.

    In a fraction, a comma is the decimal mark, unless it could be such a grouping.
    """
    bare = text.strip()
    if kind is float and not _GROUPED.fullmatch(bare):
        bare = bare.replace(",", ".")
    try:
        return kind(bare.replace(",", "") if kind is int and _GROUPED.fullmatch(bare) else bare)
    except ValueError:
        whole = "whole " if kind is int else ""
        raise ArgumentError(
            f"{what} must be a {whole}number, such as {example}, not {text!r}."
        ) from None
