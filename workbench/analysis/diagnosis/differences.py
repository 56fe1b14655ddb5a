"""The tables of a comparison."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import inf
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.analysis.buffers.mixing import pieces
from workbench.analysis.stepping import Stepper
from workbench.analysis.tensors.masks import masked
from workbench.arrays import Array
from workbench.display.tables import Table
from workbench.graph.nodes import plain_value


class Difference(NamedTuple):
    name: str
    node: str
    """In the first model."""
    relative: float
    """The norm of the difference, over that of the larger of the two."""
    largest: float
    note: str = ""


class Change(NamedTuple):
    what: str
    first: str
    second: str
    node: str | None = None
    """In the first model."""


class Differences(Table[Difference]):
    headings = ("Name", "Node", "Note", "Relative", "Largest")
    numeric_columns = 2

    def _cells(self, row: Difference) -> tuple[str, ...]:
        return row.name, row.node, row.note, f"{row.relative:.3g}", f"{row.largest:.3g}"

    def footer(self) -> str:
        return f"{sum(row.relative > 0 for row in self.rows):,} of {len(self):,} differ."


class Changes(Table[Change]):
    headings = ("", "First", "Second")
    numeric_columns = 0

    def _cells(self, row: Change) -> tuple[str, ...]:
        return row.what, row.first, row.second

    def footer(self) -> str:
        return f"The graphs differ in {len(self):,} ways." if self.rows else "The graphs are alike."


def distance(a: Array, b: Array) -> tuple[float, float]:
    """Relative, and largest. NaN, infinity or a mask in the same place of both does not count."""
    squares, largest = np.zeros(3), 0.0
    for x, y in pieces(a, b):
        if not (finite := np.isfinite(x) & np.isfinite(y)).all():
            if not np.array_equal(x[~finite], y[~finite], equal_nan=True):
                return inf, inf
            x, y = x[finite], y[finite]
        if (shared := masked(x) & (x == y)).any():
            x, y = x[~shared], y[~shared]
        gap = x - y
        squares += [np.square(part).sum() for part in (gap, x, y)]
        largest = max(largest, float(np.abs(gap).max(initial=0)))
    return float(np.sqrt(squares[0] / (squares[1:].max() or 1))), largest


def graph_changes(first: Stepper, second: Stepper) -> Iterator[Change]:
    """Declarations, then the number of each operator, and then single nodes."""
    own, other = _declared(first), _declared(second)
    for what in own | other:
        a, b = own.get(what, "none"), other.get(what, "none")
        if a != b and "?" not in (a, b):
            yield Change(what, a, b)
    counts = [Counter(node.op_type for node in side.nodes) for side in (first, second)]
    for operator in sorted(counts[0] | counts[1]):
        if counts[0][operator] != counts[1][operator]:
            yield Change(f"{operator} nodes", *(f"{count[operator]:,}" for count in counts))

    by_result = {node.outputs[0].name: node for node in second.nodes}
    by_name = {node.name: node for node in second.nodes if node.name}
    for node in first.nodes:
        name = first.graph.node_ids[node]
        twin = by_name.get(node.name or "") or by_result.get(node.outputs[0].name)
        if twin is None or twin.op_type != node.op_type:
            yield Change(f"node {name}", node.op_type, twin.op_type if twin else "none", name)
            continue
        for attribute in {**node.attributes, **twin.attributes}:
            x, y = (_setting(side.attributes.get(attribute)) for side in (node, twin))
            if not np.array_equal(x, y):
                yield Change(f"{attribute} of {name}", _brief(x), _brief(y), name)


def _declared(side: Stepper) -> dict[str, str]:
    inputs = {f"input {name}": str(kind) for name, kind in side.signature.required.items()}
    return inputs | {f"output {n}": str(side.graph.outputs.get(n, "?")) for n in side.outputs}


def _setting(attribute: ir.Attr | None) -> Array:
    if attribute is None:
        return np.array("default")
    value = plain_value(attribute)
    plain = isinstance(value, int | float | str | bytes | np.ndarray | Sequence)
    return np.asarray(value if plain and not isinstance(value, ir.Graph) else attribute.type.name)


def _brief(value: Array) -> str:
    if value.size > 8:
        return f"{value.size:,} values"
    return f"{value:.6g}" if not value.ndim and value.dtype.kind == "f" else str(value.tolist())
