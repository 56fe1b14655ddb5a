"""Looks for NaN and infinity, and for the huge values that come before them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from workbench.analysis.cancellable import Cancellable, last_of
from workbench.analysis.probe import Probe, Subject
from workbench.analysis.samples import every_batch
from workbench.analysis.stepping import Stepper
from workbench.arrays import Array, is_float, widened
from workbench.display.tables import Table
from workbench.engine.walk import walk
from workbench.errors import ModelError
from workbench.model.feeds import Feeds
from workbench.primitives.tensor import Tensor
from workbench.training.loop.batches import Data
from workbench.training.step.diagnosis import Fault, Sources


class Extent(NamedTuple):
    """Of a node's results."""

    node: str
    operator: str
    peak: float
    """The largest finite magnitude."""
    nan: int
    infinite: int


class NonFinite(Table[Extent]):
    """A row per node that gives floats. It is true if a NaN or infinity does harm."""

    headings = ("Node", "Operator", "Largest", "NaN", "Infinite")
    numeric_columns = 3

    def __init__(self, rows: Sequence[Extent], fault: Fault | None) -> None:
        super().__init__(rows)
        self._fault = fault
        self.node = fault.node if fault else None
        """Where it began: a node, or "loss"."""
        self.cause, self.advice = (fault.cause, fault.advice) if fault else ("", "")

    @classmethod
    def joined(cls, checks: Sequence[NonFinite]) -> NonFinite:
        """Of several batches in which nothing was found."""
        rows: dict[str, Extent] = {}
        for row in (row for check in checks for row in check):
            old = rows.get(row.node, row._replace(infinite=0))
            rows[row.node] = row._replace(
                peak=max(old.peak, row.peak), infinite=old.infinite + row.infinite
            )
        return cls(list(rows.values()), None)

    def __bool__(self) -> bool:
        return self._fault is not None

    def _cells(self, row: Extent) -> tuple[str, ...]:
        return row.node, row.operator, f"{row.peak:.3g}", f"{row.nan:,}", f"{row.infinite:,}"

    def footer(self) -> str:
        if self:
            return f"{self.cause} {self.advice}"
        if any(row.infinite for row in self.rows):
            return "No NaN. Some inner values are infinite, as masks are, but no output is."
        return "No NaN and no infinity."


def find_non_finite(subject: Subject, feeds: Feeds) -> NonFinite:
    """Where a NaN or infinity begins for one batch. It also tells how large each node's results
    are.

    For a session and feeds with labels, it also follows the loss and the gradients of a training
    step, without taking it.

    >>> wb.analysis.find_non_finite(session, feeds)
    """
    return last_of(searching(Probe(subject), feeds))


def searching(probe: Probe, feeds: Feeds, *, training: bool = True) -> Iterator[NonFinite | None]:
    """None after each node, so that the caller can give up."""
    stepper, rows = Stepper(probe), list[Extent]()
    bad_outputs, with_nan = list[str](), list[str]()
    for node, results in stepper.steps(feeds):
        floats = {name: _extent(x) for name, x in results.items() if is_float(x.dtype)}
        with_nan += [name for name, (_, nan, _) in floats.items() if nan]
        bad_outputs += [n for n, (_, *bad) in floats.items() if any(bad) and n in stepper.outputs]
        if floats:
            peaks, nans, infinities = zip(*floats.values(), strict=True)
            name = probe.graph.node_ids[node]
            rows.append(Extent(name, node.op_type, max(peaks), sum(nans), sum(infinities)))
        yield None
    fault = _in_training(probe, feeds) if training else None
    # A NaN may also hide behind an ArgMax or a comparison.
    if fault is None and (suspects := bad_outputs or with_nan):
        fault = _behind(stepper, feeds, suspects[0])
    yield NonFinite(rows, fault)


def _extent(result: Array) -> tuple[float, int, int]:
    x = widened(result)
    peak = float(np.abs(x).max(where=np.isfinite(x), initial=0))
    return peak, int(np.isnan(x).sum()), int(np.isinf(x).sum())


def _in_training(probe: Probe, feeds: Feeds) -> Fault | None:
    if probe.trainer is None or not isinstance(feeds, Mapping):
        return None
    trainer, parameters = probe.trainer, probe.parameters()
    assert parameters is not None
    if not feeds.keys() >= trainer.objective.signature.required.keys():
        return None
    with trainer.lock:
        buffers = (parameters, *trainer.state.buffers[1:-1], trainer.state.progress.copy())
    try:
        return trainer.explain(trainer.objective.signature.convert(feeds), buffers)
    except ModelError:  # it takes no step, so only its forward pass can be at fault
        return None


def _behind(stepper: Stepper, feeds: Feeds, name: str) -> Fault | None:
    inputs, parameters = stepper.tensors(feeds)
    sources = Sources({n: x for n, x in inputs.items() if isinstance(x, Tensor)}, parameters)
    with stepper.evaluating():
        given = {**sources.parameters, **inputs, **sources.feeds}
        return sources.fault_behind(walk(stepper.graph, given, [name]).values())


class CheckedSamples(NamedTuple):
    found: NonFinite
    rows: range
    """All so far, or else the one at fault, or its batch if none fails alone."""


def checking_rows(
    probe: Probe, data: Data | Array, batch_size: int
) -> Iterator[CheckedSamples | None]:
    """What is known after each batch, up to the first fault. None where the caller can give up."""
    clean, start = NonFinite([], None), 0
    for batch in every_batch(probe, data, batch_size):
        count = probe.graph.batch_axes.count(batch)
        if found := (yield from _search(probe, batch, range(count))):
            for row in range(count):
                if alone := (yield from _search(probe, batch, range(row, row + 1))):
                    yield CheckedSamples(alone, range(start + row, start + row + 1))
                    return
            yield CheckedSamples(found, range(start, start + count))
            return
        clean, start = NonFinite.joined([clean, found]), start + count
        yield CheckedSamples(clean, range(start))


def _search(probe: Probe, batch: Mapping[str, Array], rows: range) -> Cancellable[NonFinite]:
    """Copies fill a batch of a fixed size."""
    axes = probe.graph.batch_axes
    for found in searching(probe, axes.take(batch, np.resize(rows, axes.size or len(rows)))):
        if found is None:
            yield
    assert found is not None
    return found
