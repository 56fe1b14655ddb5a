"""Reads and prints tensor literals: nested, flat, hex, and cell by cell."""

import re
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from workbench.arrays import Array, Shape
from workbench.compat.vespa.types import (
    NAME,
    Dimension,
    TensorType,
    is_bound,
    is_sparse,
    names_of,
    read_spec,
    shortened,
)
from workbench.errors import ArgumentError
from workbench.limits import MAX_IMPLIED_CELLS, MAX_LITERAL_RANK

_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|[^\s\[\]{},:'"]+|\S""")
_JAVA_NUMBER = re.compile(
    r"[+-]?(?:NaN|Infinity|(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?[fFdD]?)", re.ASCII
)
_BARE_LABEL = re.compile(r"[\w@$-]+", re.ASCII)
Cells: TypeAlias = dict[tuple[str, ...], float]
"""Values by their labels, which are in the order of the sorted dimensions."""

_HEX_CELLS = {"int8": np.int8, "bfloat16": ml_dtypes.bfloat16, "float": "f4", "double": "f8"}
_HEX = re.compile(r"[0-9a-fA-F]+")
_INDEX = re.compile(r"[0-9]{1,10}")


class Tokens:
    """A cursor. `current` is the token under it, and is empty at the end."""

    def __init__(self, literal: str, start: int) -> None:
        self._literal = literal
        self._matches = _TOKEN.finditer(literal, start)
        self.current = ""
        self.take()

    def take(self) -> str:
        taken, match = self.current, next(self._matches, None)
        self.current = match[0] if match else ""
        self._position = match.start() if match else len(self._literal)
        return taken

    def peek(self) -> str:
        """The token after the current one."""
        match = _TOKEN.search(self._literal, self._position + len(self.current))
        return match[0] if match else ""

    def expect(self, token: str) -> None:
        if self.current != token:
            raise self.unexpected(repr(token) if token else "the end")
        self.take()

    def items(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each item of a list, for the caller to read it."""
        self.expect(opening)
        if self.current != closing:
            yield
            while self.current == ",":
                self.take()
                yield
        self.expect(closing)

    def number(self) -> float:
        if not _JAVA_NUMBER.fullmatch(self.current):
            raise self.unexpected("a number")
        return float(self.take().rstrip("fFdD"))

    def label(self) -> str:
        if len(self.current) > 1 and self.current[0] in "'\"":
            return self.take()[1:-1]
        if not _BARE_LABEL.fullmatch(self.current):
            raise self.unexpected("a label")
        return self.take()

    def unexpected(self, wanted: str) -> ArgumentError:
        found = shortened(self.current) if self.current else "the end"
        return self.refusal(f"expected {wanted} at position {self._position}, but found {found}")

    def refusal(self, fault: str) -> ArgumentError:
        return ArgumentError(f"{shortened(self._literal)} is not a tensor literal: {fault}.")


def read_literal(literal: str) -> tuple[TensorType, Array | Cells]:
    """A dense tensor comes as an array with its axes in sorted order, a sparse one as cells."""
    if not isinstance(literal, str):
        raise ArgumentError(
            f"A tensor literal is text like 'tensor(x[2]):[1, 2]', not a {type(literal).__name__}."
        )
    spec = literal.partition(":")[0] if literal.lstrip().startswith("tensor") else None
    tokens = Tokens(literal, len(spec or ""))
    content = _without_spec(tokens) if spec is None else _with_spec(tokens, spec)
    tokens.expect("")
    return content


def _without_spec(tokens: Tokens) -> tuple[TensorType, Array | Cells]:
    if tokens.current == "[":
        raise tokens.refusal("brackets need a type before them, as in 'tensor(x[2]):[1, 2]'")
    if tokens.current != "{":
        return TensorType("double", ()), np.array(tokens.number())
    names, cells = _cells(tokens, None)
    declared = TensorType("double", [Dimension(name, mapped=True) for name in names])
    return declared, cells if names else np.array(cells.get((), 0.0))


def _with_spec(tokens: Tokens, spec: str) -> tuple[TensorType, Array | Cells]:
    cell_type, written = read_spec(spec)
    declared = TensorType(cell_type, written)
    tokens.expect(":")
    if len(written) > MAX_LITERAL_RANK:
        raise tokens.refusal(
            f"it has {len(written)} dimensions, and the limit is {MAX_LITERAL_RANK}"
        )
    if tokens.current == "{":
        cells = _cells(tokens, declared.dimensions)[1]
        if not is_sparse(written):
            return declared, _filled(tokens, cells, declared.dimensions)
        return declared, cells
    if not written or is_sparse(written):
        raise tokens.unexpected("'{', since a scalar or a sparse tensor is written in braces,")
    if not is_bound(written):
        return declared, _nested(tokens, declared.dimensions)

    shape = tuple(dimension.size or 0 for dimension in written)
    if tokens.current != "[":
        values = _hex(tokens, cell_type, shape)
    elif tokens.peek() == "[":
        values = _nested(tokens, written)
    else:
        values = _nested(tokens, [Dimension("the flat list", prod(shape))]).reshape(shape)
    return declared, values.transpose([written.index(d) for d in declared.dimensions])


def _nested(tokens: Tokens, dimensions: Sequence[Dimension]) -> Array:
    sizes = [dimension.size for dimension in dimensions]
    values: list[float] = []

    def read(axis: int) -> None:
        count = 0
        for _ in tokens.items("[", "]"):
            count += 1
            if axis + 1 < len(sizes):
                read(axis + 1)
            else:
                values.append(tokens.number())
        sizes[axis] = sizes[axis] or count
        if not count or count != sizes[axis]:
            name, wanted = dimensions[axis].name, sizes[axis] or "at least 1"
            raise tokens.refusal(f"{name} must have {wanted} items, but has {count}")

    read(0)
    return np.array(values).reshape(tuple(size or 0 for size in sizes))


def _hex(tokens: Tokens, cell_type: str, shape: Shape) -> Array:
    dtype = np.dtype(_HEX_CELLS[cell_type])
    digits = 2 * dtype.itemsize * prod(shape)
    if not _HEX.fullmatch(tokens.current) or len(tokens.current) != digits:
        raise tokens.unexpected(f"brackets, braces or {digits} hex digits")
    bits = np.frombuffer(bytes.fromhex(tokens.take()), f">u{dtype.itemsize}")
    return np.asarray(bits.astype(f"=u{dtype.itemsize}").view(dtype)).reshape(shape)


def _cells(tokens: Tokens, dimensions: Sequence[Dimension] | None) -> tuple[list[str], Cells]:
    """The names of the dimensions, which the first address gives if no type does, and the cells."""
    names = None if dimensions is None else names_of(dimensions)
    cells: Cells = {}
    for _ in tokens.items("{", "}"):
        address: dict[str, str] = {}
        if tokens.current == "{":
            address = _address(tokens)
            tokens.expect(":")
        elif dimensions:
            if len(dimensions) > 1 or dimensions[0].size:
                raise tokens.unexpected(f"an address like {{{dimensions[0].name}:0}}")
            address[dimensions[0].name] = tokens.label()
            tokens.expect(":")
        names = sorted(address) if names is None else names
        if sorted(address) != names:
            raise tokens.refusal(f"the address {shortened(address)} must name {shortened(names)}")
        for dimension in dimensions or ():
            if not dimension.mapped:
                address[dimension.name] = str(_index(tokens, address[dimension.name], dimension))
        labels = tuple(address[name] for name in names)
        if labels in cells:
            raise tokens.refusal(f"the cell {shortened(address)} comes twice")
        cells[labels] = tokens.number()
    return names or [], cells


def _address(tokens: Tokens) -> dict[str, str]:
    address: dict[str, str] = {}
    for _ in tokens.items("{", "}"):
        if not NAME.fullmatch(tokens.current) or tokens.current in address:
            raise tokens.unexpected("the name of another dimension")
        name = tokens.take()
        tokens.expect(":")
        address[name] = tokens.label()
    return address


def _index(tokens: Tokens, label: str, dimension: Dimension) -> int:
    if not _INDEX.fullmatch(label) or (dimension.size and int(label) >= dimension.size):
        raise tokens.refusal(f"{shortened(label)} is not an index of {dimension}")
    return int(label)


def _filled(tokens: Tokens, cells: Cells, dimensions: Sequence[Dimension]) -> Array:
    indices = [tuple(map(int, labels)) for labels in cells]
    shape = [
        dimension.size or 1 + max((index[axis] for index in indices), default=0)
        for axis, dimension in enumerate(dimensions)
    ]
    size = prod(shape)
    if not is_bound(dimensions) and len(cells) != size:
        raise tokens.refusal(f"an unbound type needs all its {size} cells, but has {len(cells)}")
    if size - len(cells) > MAX_IMPLIED_CELLS:
        raise tokens.refusal(
            f"it leaves out {size - len(cells):,} cells, and the limit is {MAX_IMPLIED_CELLS:,}"
        )
    values = np.zeros(shape)
    for index, value in zip(indices, cells.values(), strict=True):
        values[index] = value
    return values


def print_nested(values: Array, cell_type: str) -> str:
    if values.ndim == 1:
        return f"[{', '.join(_printed_number(value, cell_type) for value in values)}]"
    return f"[{', '.join(print_nested(row, cell_type) for row in values)}]"


def print_addressed(
    names: Sequence[str], addresses: Sequence[Sequence[str]], values: Array, cell_type: str
) -> str:
    cells = (
        _printed_address(names, labels) + _printed_number(value, cell_type)
        for labels, value in zip(addresses, values.flat, strict=True)
    )
    return f"{{{', '.join(cells)}}}"


def _printed_address(names: Sequence[str], labels: Sequence[str]) -> str:
    if len(names) < 2:
        return "".join(f"{_printed_label(label)}:" for label in labels)
    parts = (f"{name}:{_printed_label(label)}" for name, label in zip(names, labels, strict=True))
    return f"{{{','.join(parts)}}}:"


def _printed_label(label: str) -> str:
    if _BARE_LABEL.fullmatch(label):
        return label
    return f'"{label}"' if "'" in label else f"'{label}'"


def _printed_number(value: np.floating[Any], cell_type: str) -> str:
    """In Java's style, with the fewest digits that give the value back."""
    if not np.isfinite(value):
        return "NaN" if np.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if cell_type == "int8":
        return str(int(value))
    if value == 0 or 1e-3 <= abs(value) < 1e7:
        return np.format_float_positional(value, trim="0")
    digits, exponent = np.format_float_scientific(value, trim="0").split("e")
    return f"{digits}E{int(exponent)}"
