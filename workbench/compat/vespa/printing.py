"""Writes the value of a tensor literal as Vespa prints it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.arrays import Array
from workbench.compat.vespa.tokens import BARE_LABEL


def nested(values: Array, cell_type: str) -> str:
    if values.ndim == 1:
        return f"[{', '.join(_number(value, cell_type) for value in values)}]"
    return f"[{', '.join(nested(row, cell_type) for row in values)}]"


def addressed(
    names: Sequence[str], addresses: Sequence[Sequence[str]], values: Array, cell_type: str
) -> str:
    cells = (
        _address(names, labels) + _number(value, cell_type)
        for labels, value in zip(addresses, values.flat, strict=True)
    )
    return f"{{{', '.join(cells)}}}"


def _address(names: Sequence[str], labels: Sequence[str]) -> str:
    if len(names) < 2:
        return "".join(f"{_label(label)}:" for label in labels)
    parts = (f"{name}:{_label(label)}" for name, label in zip(names, labels, strict=True))
    return f"{{{','.join(parts)}}}:"


def _label(label: str) -> str:
    if BARE_LABEL.fullmatch(label):
        return label
    return f'"{label}"' if "'" in label else f"'{label}'"


def _number(value: np.floating[Any], cell_type: str) -> str:
    """In Java's style, with the fewest digits that give the value back."""
    if not np.isfinite(value):
        return "NaN" if np.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if cell_type == "int8":
        return str(int(value))
    if value == 0 or 1e-3 <= abs(value) < 1e7:
        return np.format_float_positional(value, trim="0")
    digits, exponent = np.format_float_scientific(value, trim="0").split("e")
    return f"{digits}E{int(exponent)}"
