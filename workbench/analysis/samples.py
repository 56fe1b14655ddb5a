"""The samples that views and measurements look at: always the same, and bounded in number."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from workbench.analysis.probe import Probe
from workbench.arrays import Array, as_array
from workbench.data.dataset import Dataset
from workbench.errors import ArgumentError, FeedError, quoted, whole_number
from workbench.graph.graph import Graph
from workbench.graph.types import TensorType
from workbench.training.batches import EXHAUSTED, Columns, Data, batches_of
from workbench.training.objective import LABELS, sample_count

MAX_SAMPLES = 2048
_MAX_BYTES = 64 << 20
_BATCH_BYTES, _MAX_BATCH = 1 << 20, 256


class Samples:
    """A copy of up to 2,048 samples or 64 MiB, spread over the data, as the subject takes them.

    For a `Model`, the labels are the feed "labels", and data without them will do.
    """

    def __init__(self, probe: Probe, data: Data | Array) -> None:
        self.class_names = data.class_names if isinstance(data, Dataset) else None
        self.feature_names = data.feature_names if isinstance(data, Dataset) else None
        self.label_name = next(iter(probe.label_names), LABELS)
        self.fixed_size = fixed_batch_size(probe.graph)
        chosen, convert = _source(probe, data)

        self.batches: list[Mapping[str, Array]]
        self.rows: Array
        """Where each sample is in the data."""
        if isinstance(chosen, Mapping):
            self.rows, size = _spread(chosen, self.fixed_size)
            parts = (self.rows[start : start + size] for start in range(0, len(self.rows), size))
            self.batches = [convert({n: x[part] for n, x in chosen.items()}) for part in parts]
        else:
            self.batches = _first(map(convert, chosen))
            self.rows = np.arange(sum(map(sample_count, self.batches)))
        self._starts = np.cumsum([0, *map(sample_count, self.batches)])

    def __len__(self) -> int:
        return len(self.rows)

    def one(self, index: int) -> dict[str, Array]:
        """A batch whose first row is that sample. A model with a fixed batch size gets copies."""
        batch = int(np.searchsorted(self._starts, index, "right")) - 1
        rows = [index - self._starts[batch]] * (self.fixed_size or 1)
        return with_rows(self.batches[batch], rows)

    def around(self, index: int, count: int) -> dict[str, Array]:
        """A batch of up to `count` samples, or of a fixed size, that has this one among them."""
        batch = int(np.searchsorted(self._starts, index, "right")) - 1
        start, stop = self._starts[batch : batch + 2]
        size = self.fixed_size or count
        rows = (index - start) // size * size + np.arange(size)
        rows = np.minimum(rows, stop - start - 1) if self.fixed_size else rows[rows < stop - start]
        return with_rows(self.batches[batch], rows)


def with_rows(batch: Mapping[str, Array], rows: Sequence[int] | Array) -> dict[str, Array]:
    return {name: x[np.asarray(rows)] if x.ndim else x for name, x in batch.items()}


def every_batch(probe: Probe, data: Data | Array) -> Iterator[Mapping[str, Array]]:
    """All of the data, in its own order."""
    source, convert = _source(probe, data)
    if not isinstance(source, Mapping):
        return map(convert, source)
    size = _spread(source, fixed_batch_size(probe.graph))[1]
    starts = range(0, sample_count(source), size)
    return (convert({n: x[start : start + size] for n, x in source.items()}) for start in starts)


def pick_rows(probe: Probe, data: Data | Array, rows: Iterable[int]) -> list[dict[str, Array]]:
    """These samples of the data, each as a batch of one."""
    wanted = [whole_number("A sample's index", row, minimum=0) for row in rows]
    source, convert = _source(probe, data)
    found, start = {}, 0
    for batch in [source] if isinstance(source, Mapping) else map(convert, source):
        stop = start + sample_count(batch)
        found |= {i: convert(with_rows(batch, [i - start])) for i in wanted if start <= i < stop}
        start = stop
    if missing := [row for row in wanted if row not in found]:
        raise ArgumentError(f"There is no sample {missing[0]} among these {start:,}.")
    return [found[row] for row in wanted]


def _source(
    probe: Probe, data: Any
) -> tuple[Mapping[str, Array] | Iterable[Any], Callable[[Any], dict[str, Array]]]:
    """Whole columns or else batches, and what turns a batch into the subject's feeds."""
    if probe.session is None:
        return _named(probe, data), _arrays
    objective = probe.session._trainer.objective
    source = batches_of(data, objective)
    return source._arrays if isinstance(source, Columns) else source, objective.signature.convert


def _spread(columns: Mapping[str, Array], fixed_size: int | None) -> tuple[Array, int]:
    """Rows from all over the data, which often comes sorted by class, and a batch size."""
    total = sample_count(columns)
    row_bytes = max(sum(x[:1].nbytes for x in columns.values()), 1)
    size = fixed_size or int(np.clip(_BATCH_BYTES // row_bytes, 1, _MAX_BATCH))
    most = max(min(MAX_SAMPLES, _MAX_BYTES // row_bytes) // size, 1) * size
    return np.linspace(0, total - 1, min(total, most)).round().astype(int), size


def _first(batches: Iterable[Mapping[str, Array]]) -> list[Mapping[str, Array]]:
    taken, samples, nbytes = [], 0, 0
    for batch in batches:
        taken.append(batch)
        samples += sample_count(batch)
        nbytes += sum(x.nbytes for x in batch.values())
        if samples >= MAX_SAMPLES or nbytes >= _MAX_BYTES:
            break
    if not taken:
        raise FeedError(EXHAUSTED)
    return taken


def fixed_batch_size(graph: Graph) -> int | None:
    shapes = (kind.shape for kind in graph.inputs.values() if isinstance(kind, TensorType))
    return next((shape[0] for shape in shapes if shape and isinstance(shape[0], int)), None)


def _named(probe: Probe, data: Any) -> Mapping[str, Array] | Iterable[Any]:
    if isinstance(data, Dataset):
        data = (data.x, data.y) if data._labelled else data.x
    labels = {}
    if isinstance(data, tuple | list) and len(data) == 2 and not isinstance(data[1], Mapping):
        data, labels = data[0], {LABELS: data[1]}
    elif not isinstance(data, Mapping) and not hasattr(data, "__array__"):
        return data  # type: ignore[no-any-return]
    if not isinstance(data, Mapping):
        if len(inputs := probe.graph.inputs) != 1:
            raise FeedError(f"The model has the inputs {quoted(inputs)}. Pass x as a dict.")
        data = dict.fromkeys(inputs, data)
    columns = _arrays({**data, **labels})
    if len(lengths := {x.shape[:1] for x in columns.values()}) != 1 or lengths & {(), (0,)}:
        raise FeedError("All arrays must have one row per sample, and at least one.")
    return columns


def _arrays(feeds: Any) -> dict[str, Array]:
    return {name: as_array(x, f"Input {name!r}") for name, x in feeds.items()}
