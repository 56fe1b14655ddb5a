"""A list of named bars of any length, in the form that meters.js draws."""

import math
from collections.abc import Sequence
from typing import Any

from workbench.widgets.shared.panel import Content

_MAX_ROWS = 300


def meters(rows: Sequence[tuple[Any, ...]]) -> Content:
    """A row has a name, its bar's value, and any others. Of too many, the longest bars stay."""

    def length(index: int) -> float:
        return math.inf if math.isnan(value := rows[index][1]) else float(value)

    longest = sorted(range(len(rows)), key=length, reverse=True)[:_MAX_ROWS]
    return {"rows": [rows[index] for index in sorted(longest)], "omitted": len(rows) - len(longest)}
