"""Vespa's tensor types, such as `tensor<float>(d0[],d1[3])`."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Iterable
from typing import NamedTuple

from workbench.errors import ArgumentError, quoted

CELL_TYPES = ("double", "float", "bfloat16", "int8")
NAME = re.compile(r"\w+", re.ASCII)

_MAX_SIZE = 2**31 - 1
_SPEC = re.compile(r"tensor(?:<([^<>]*)>)?\(([^()]*)\)")
_DIMENSION = re.compile(r"(\w+)(?:\[(\d{0,20})\]|(\{\}))", re.ASCII)

_short = reprlib.Repr()
_short.maxstring = 80
shortened = _short.repr


class Dimension(NamedTuple):
    """Without a size it is unbound, `x[]`, or mapped, `x{}`."""

    name: str
    size: int | None = None
    mapped: bool = False

    def __str__(self) -> str:
        return f"{self.name}{{}}" if self.mapped else f"{self.name}[{self.size or ''}]"


class TensorType:
    """A cell type, and dimensions that are always sorted by name."""

    def __init__(self, cell_type: str, dimensions: Iterable[Dimension]) -> None:
        self._cell_type = cell_type
        self._dimensions = tuple(sorted(dimensions, key=lambda dimension: dimension.name))

    @classmethod
    def parse(cls, spec: str) -> TensorType:
        """Reads a type such as `tensor<float>(x[2],y[2])`."""
        return cls(*read_spec(spec))

    @property
    def cell_type(self) -> str:
        """The type of the cells, such as "float"."""
        return self._cell_type

    @property
    def dimensions(self) -> tuple[Dimension, ...]:
        """The dimensions, sorted by name."""
        return self._dimensions

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorType):
            return NotImplemented
        same_cells = self.cell_type == other.cell_type or not self.dimensions
        return same_cells and self.dimensions == other.dimensions

    def __hash__(self) -> int:
        return hash(self.dimensions)

    def __repr__(self) -> str:
        cells = "" if self.cell_type == "double" else f"<{self.cell_type}>"
        return f"tensor{cells}({','.join(map(str, self.dimensions))})"


def names_of(dimensions: Iterable[Dimension]) -> list[str]:
    return [dimension.name for dimension in dimensions]


def is_bound(dimensions: Iterable[Dimension]) -> bool:
    return all(dimension.size for dimension in dimensions)


def is_sparse(dimensions: Iterable[Dimension]) -> bool:
    return any(dimension.mapped for dimension in dimensions)


def read_spec(spec: str) -> tuple[str, list[Dimension]]:
    """The cell type, and the dimensions in the order in which they are written."""

    def refusal(fault: str) -> ArgumentError:
        return ArgumentError(f"{shortened(spec)} is not a tensor type: {fault}.")

    match = _SPEC.fullmatch(spec.strip()) if isinstance(spec, str) else None
    if not match:
        raise refusal("write one like 'tensor<float>(x[],y[3])'")
    cell_type = "double" if match[1] is None else match[1]
    if cell_type not in CELL_TYPES:
        raise refusal(f"the cell type must be one of {quoted(CELL_TYPES)}")
    dimensions: dict[str, Dimension] = {}
    for text in match[2].split(",") if match[2].strip() else ():
        parts = _DIMENSION.fullmatch(text.strip())
        if not parts:
            raise refusal(f"{shortened(text)} must be a dimension like x[3], x[] or x{{}}")
        name, size = parts[1], int(parts[2]) if parts[2] else None
        if size is not None and not 1 <= size <= _MAX_SIZE:
            raise refusal(f"a size must be from 1 to {_MAX_SIZE}, not {size}")
        if name in dimensions:
            raise refusal(f"the dimension {shortened(name)} comes twice")
        dimensions[name] = Dimension(name, size, bool(parts[3]))
    return cell_type, list(dimensions.values())
