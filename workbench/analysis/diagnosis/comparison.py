"""Two models side by side: their graphs, their weights, and what they compute."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from html import escape
from math import inf, prod
from numbers import Real

import numpy as np

from workbench.analysis.cancellable import last_of
from workbench.analysis.diagnosis.dequantized import Weight, weights_of
from workbench.analysis.diagnosis.differences import (
    Change,
    Changes,
    Difference,
    Differences,
    distance,
    graph_changes,
)
from workbench.analysis.diagnosis.matching import paired_inputs, paired_values, paired_weights
from workbench.analysis.nodes.costs import example_feeds
from workbench.analysis.probe import Probe, Subject
from workbench.analysis.stepping import Stepper
from workbench.arrays import Array
from workbench.errors import ArgumentError, WorkbenchError
from workbench.files import PathLike
from workbench.graph.types import format_shape
from workbench.model.feeds import Feeds
from workbench.model.model import load

TOLERANCE = 1e-3


@dataclass(frozen=True, repr=False)
class Comparison:
    graph: Changes
    weights: Differences
    """Dequantised, where they are quantised."""
    activations: Differences
    """In the order of the first model."""
    tolerance: float
    remark: str = ""
    """What limits the comparison of the activations, if anything does."""
    samples: int = 0
    """How many both ran on. A fixed batch size may leave some of the feeds out."""

    @property
    def first_divergence(self) -> Difference | None:
        """The first activation whose relative difference exceeds the tolerance."""
        return next((row for row in self.activations if row.relative > self.tolerance), None)

    @property
    def verdict(self) -> str:
        if row := self.first_divergence:
            amount = row.note if row.relative == inf and row.note else f"by {row.relative:.3g}"
            found = (
                f"The first activation to diverge is {row.name!r}, of node {row.node!r}: {amount}."
            )
        elif self.activations:
            found = f"All {len(self.activations):,} activations agree within {self.tolerance:g}."
        else:
            found = "No activations could be compared."
        return f"{found} {self.remark}".rstrip()

    def _parts(self) -> dict[str, Changes | Differences]:
        return {"Graph": self.graph, "Weights": self.weights, "Activations": self.activations}

    def _text(self, written: Callable[[object], str]) -> str:
        parts = (f"{title}\n{written(table)}" for title, table in self._parts().items() if table)
        return "\n\n".join([*parts, self.verdict])

    def __repr__(self) -> str:
        return self._text(repr)

    def __str__(self) -> str:
        return self._text(str)

    def _repr_html_(self) -> str:
        parts = (
            f"<details><summary>{title}: {escape(table.footer())}</summary>"
            f"{table._repr_html_() if table else ''}</details>"
            for title, table in self._parts().items()
        )
        return (
            f'<p class="tex2jax_ignore mathjax_ignore">{escape(self.verdict)}</p>{"".join(parts)}'
        )


def compare(
    first: Subject | PathLike,
    second: Subject | PathLike | None = None,
    feeds: Feeds | None = None,
    *,
    tolerance: float = TOLERANCE,
) -> Comparison:
    """How two models differ in their graphs, weights and activations.

    It takes two models, sessions or files, or compares a session with the parameters it started
    with.

    `feeds` is one batch for the first. Without it, both run on a made-up sample.

    >>> wb.analysis.compare(model, session)
    """
    own, other = probe_of(first), None if second is None else probe_of(second)
    return last_of(comparing(own, other, feeds, tolerance))


def probe_of(subject: Subject | PathLike) -> Probe:
    return Probe(load(subject) if isinstance(subject, str | os.PathLike) else subject)


def checked_tolerance(tolerance: object) -> float:
    if isinstance(tolerance, Real) and 0 <= float(tolerance) < inf:
        return float(tolerance)
    raise ArgumentError(f"The tolerance must be a number such as 0.001, not {tolerance!r}.")


def comparing(
    own: Probe, other: Probe | None, feeds: Feeds | None, tolerance: float
) -> Iterator[Comparison | None]:
    """None wherever the caller can give up."""
    tolerance = checked_tolerance(tolerance)
    if other is None and own.session is None:
        raise ArgumentError("A Model never changes. Give a second one to compare it with.")
    first, second = Stepper(own), Stepper(other or own, at_start=other is None)
    files = Stepper(own, declared=True), Stepper(other or own, declared=True)
    changes, weights, activations = list(graph_changes(*files)), [], []
    for row in _weights(first, second):
        if isinstance(row, Change):
            changes.append(row)
        else:
            weights.append(row)
        yield None
    remark = "The input was made up, for want of data." if feeds is None else ""
    given = None if feeds is None else first.signature.convert(feeds)
    samples = 0
    try:
        batch, samples = _batch_for_both(first, second, given or example_feeds(first.graph))
        for found in _activations(first, second, batch):
            activations += found
            yield None
    except WorkbenchError as error:  # the graphs and weights are still worth seeing
        remark = f"They could not both run to the end. {error}"
    yield Comparison(
        Changes(changes), Differences(weights), Differences(activations), tolerance, remark, samples
    )


def _weights(first: Stepper, second: Stepper) -> Iterator[Difference | Change]:
    own, other = weights_of(first), weights_of(second)
    pairs = paired_weights(own, other)
    for name, a in own.items():
        node, b = first.graph.node_ids.get(a.node, ""), other.get(pairs.get(name, ""))
        if b is None or not _fits(a, b):
            yield Change(
                f"weight {a.alias or name}",
                format_shape(a.shape),
                format_shape(b.shape) if b else "none",
                node,
            )
            continue
        notes = [" against ".join(dict.fromkeys(filter(None, [a.storage, b.storage])))]
        notes += [f"as {pairs[name]}"] * (pairs[name] != name)
        note = "; ".join(filter(None, notes))
        twin = b.read().transpose(_axes_like(a, b))
        yield Difference(a.alias or name, node, *distance(a.read(), twin), note)
    for name in (name for name in other if name not in pairs.values()):
        yield Change(f"weight {other[name].alias or name}", "none", format_shape(other[name].shape))


def _axes_like(a: Weight, b: Weight) -> list[int]:
    """The order that lays `b` out as `a` is."""
    axes = list(range(len(b.shape)))
    return axes[:-2] + axes[:-3:-1] if a.transposed != b.transposed else axes


def _fits(a: Weight, b: Weight) -> bool:
    """Axes of length 1 do not count."""
    twin = tuple(b.shape[axis] for axis in _axes_like(a, b))
    return prod(twin) == prod(a.shape) and _squeezed(twin) == _squeezed(a.shape)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _batch_for_both(
    first: Stepper, second: Stepper, feeds: Mapping[str, Array]
) -> tuple[Mapping[str, Array], int]:
    """With the number of different samples in it."""
    axes = first.graph.batch_axes
    count = axes.count(feeds)
    size = axes.size or second.graph.batch_axes.size or count
    return feeds if size == count else axes.take(feeds, np.arange(size) % count), min(size, count)


def _activations(
    first: Stepper, second: Stepper, feeds: Mapping[str, Array]
) -> Iterator[list[Difference]]:
    """The second model runs only as far ahead as it must, so that few values wait."""
    inputs = paired_inputs(first, second)
    pairs = paired_values(first, second, inputs)
    ahead = second.steps({inputs.get(name, name): x for name, x in feeds.items()})
    due: dict[str, list[str]] = {}
    for name, (a, _) in pairs.items():
        due.setdefault(a.source, []).append(name)
    last_use = {pairs[name][1].source: name for names in due.values() for name in names}
    waiting: dict[str, Array] = {}
    seen = set[tuple[str, str]]()
    for _, results in first.steps(feeds):
        found = []
        for name in (name for source in results for name in due.get(source, ())):
            a, b = pairs[name]
            while b.source not in waiting and (step := next(ahead, None)):
                waiting.update((n, x) for n, x in step[1].items() if n in last_use)
            if b.source in waiting and (a.source, b.source) not in seen:
                seen.add((a.source, b.source))
                x, y = a.convert(results[a.source]), b.convert(waiting[b.source])
                note = "dequantised" if a.quantized or b.quantized else ""
                found.append(_difference(name, first.graph.node_ids[a.node], x, y, note))
            if last_use[b.source] == name:
                waiting.pop(b.source, None)
        yield found


def _difference(name: str, node: str, x: Array, y: Array, note: str) -> Difference:
    if _squeezed(x.shape) != _squeezed(y.shape):
        return Difference(name, node, inf, inf, f"shape {x.shape} against {y.shape}")
    if x.dtype.hasobject or y.dtype.hasobject:
        share = float(np.mean(x.ravel() != y.ravel())) if x.size else 0.0
        return Difference(name, node, share, float(share > 0), "text")
    relative, largest = distance(x, y)
    return Difference(name, node, relative, largest, "NaN or infinity" if largest == inf else note)
