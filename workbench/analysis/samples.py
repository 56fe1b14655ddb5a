"""The samples that views and measurements look at: always the same, and bounded in number."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from workbench.analysis.nodes.costs import node_flops
from workbench.analysis.probe import Probe
from workbench.analysis.text.samples import TextSamples
from workbench.arrays import Array, as_array
from workbench.data.alignment import (
    as_feeds,
    frame_with_labels,
    has_raw_samples,
    labels_for,
    with_classes_aligned,
    with_inputs_aligned,
    with_numbers_as_scored,
)
from workbench.data.dataset import Dataset, is_frame, is_labelled
from workbench.data.in_model import input_of
from workbench.data.loading import read
from workbench.data.options import Options
from workbench.data.pictures import ImageFiles
from workbench.data.scaling import Scaling
from workbench.data.schema import Schema
from workbench.data.text.feeding import as_texts, text_feeds
from workbench.data.text.language_models import is_language_model
from workbench.data.text.texts import has_words
from workbench.errors import ArgumentError, FeedError, WorkbenchError, quoted, whole_number
from workbench.graph.batching import BatchAxes
from workbench.graph.graph import Graph
from workbench.graph.tokens import TokenInputs, logits_of
from workbench.model.feeds import ClassLabels
from workbench.training.loop.batches import EXHAUSTED, Columns, Data, batches_of
from workbench.training.step.objective import LABELS

MAX_SAMPLES = 2048
_MAX_UNLABELLED = 1 << 20  # nothing is scored on these at each step, and each row is an answer
_MAX_BYTES = 64 << 20
_BATCH_BYTES, _MAX_BATCH = 1 << 20, 256
_PASS_FLOPS, _FEWEST = 5e10, 128
_BATCH_FLOPS, _SMALLEST_BATCH = 3e9, 8
# One text may cost a language model as much as a whole pass, and its logits 100 MB.
_TEXT_PASS_FLOPS, _FEWEST_TEXTS, _MAX_TEXT_BATCH = 2e11, 16, 16


class Samples:
    """A copy of up to 2,048 samples or 64 MiB, spread over the data, as the subject takes them.

    There are fewer where a pass over them would take over 50 GFLOP, but 128 even then; of
    texts, 200 GFLOP and 16. Each batch of texts is as wide as its longest.
    For a `Model`, the labels are the feed "labels", and data without them will do.
    """

    def __init__(self, probe: Probe, data: Data | Array) -> None:
        self.label_name = next(iter(probe.label_names), LABELS)
        self.axes = probe.graph.batch_axes
        self.fixed_size = self.axes.size
        self._probe, self._data = probe, data
        self.rows: Array
        """Where each sample is in the data."""
        self._included: int | None = None
        self._take()

    @property
    def batches(self) -> list[Mapping[str, Array]]:
        """Taken anew once a checkpoint has changed what the subject expects."""
        if self._own is not None and self._probe.schema != self._taken_for:
            self._take()
        return self._batches

    @property
    def feature_names(self) -> Sequence[str] | None:
        return self.schema.features

    @property
    def class_names(self) -> Sequence[str] | None:
        return self.schema.classes

    @property
    def schema(self) -> Schema:
        known = self._probe.schema
        return known.completed_by(self._own) if self._own else known

    def _take(self) -> None:
        probe, axes, schema = self._probe, self.axes, self._probe.schema
        chosen, convert, self._own, self.texts = _source(probe, self._data)
        self._batches: list[Mapping[str, Array]]
        if isinstance(chosen, Mapping):
            self._read: Callable[[Array], dict[str, Array]] = lambda rows: convert(
                axes.take(chosen, rows)
            )
            # A batch is padded to its longest text, so a rather long one stands for them all.
            order = np.argsort(self.texts.lengths) if self.texts else [0]
            typical = self._read(np.full(self.fixed_size or 1, order[3 * len(order) // 4]))
            self._flops = _flops_per_sample(probe.graph, typical)
            self.rows, size = self._spread(chosen)
            self._total: int | None = axes.count(chosen)
            parts = (self.rows[start : start + size] for start in range(0, len(self.rows), size))
            self._batches = [self._read(part) for part in parts]
        else:
            batches = map(convert, chosen)
            if (batch := next(batches, None)) is None:
                raise FeedError(EXHAUSTED)
            self._flops = _flops_per_sample(probe.graph, batch)
            self._batches = _first(chain([batch], batches), axes, self.per_pass(MAX_SAMPLES))
            self.rows = np.arange(sum(map(axes.count, self._batches)))
            self._total = len(self.rows) if next(batches, None) is None else None
        self._starts = np.cumsum([0, *map(axes.count, self._batches)])
        self._taken_for = schema

    def __len__(self) -> int:
        return len(self.rows)

    def origin(self, index: int) -> str:
        """The sample's file, or its row in its table, if it has one."""
        data, row = self._data, self.rows[index]
        if isinstance(data, ImageFiles):
            return str(data.paths[row].name)
        origins = data.provenance.table_rows if isinstance(data, Dataset) else None
        return "" if origins is None else f"row {origins[row]}"

    def coverage(self, noun: str) -> str:
        """As in "2,048 of 5,000 samples"."""
        if self._total is None:
            return f"the first {len(self):,} {noun}"
        return f"{len(self):,}{f' of {self._total:,}' * (self._total > len(self))} {noun}"

    def include(self, row: int) -> int | None:
        """That row's index. It takes its nearest sample's place, unless the data is in batches."""
        if row not in self.rows and self._total is not None:
            self._included = row
            self._take()
            self._probe.outdate()
        return int(np.searchsorted(self.rows, row)) if row in self.rows else None

    @property
    def scaling(self) -> Scaling | None:
        return self.schema.feed_scaling

    def unscaled(self, x: Array) -> Array:
        """A batch of the input, as it was before any standardizing."""
        scaling = self.scaling
        return scaling.undone(x) if scaling and scaling.fits(x.shape) else x

    def per_pass(self, most: int) -> int:
        """How many rows one picture or one measurement can afford to run."""
        flops, fewest = (_TEXT_PASS_FLOPS, _FEWEST_TEXTS) if self.texts else (_PASS_FLOPS, _FEWEST)
        return min(max(int(flops / self._flops), fewest), most)

    def per_batch(self, most: int) -> int:
        """How many rows to run at once, so that a click need not wait long."""
        rows = max(int(_BATCH_FLOPS / self._flops), 1 if self.texts else _SMALLEST_BATCH)
        return min(1 << rows.bit_length() - 1, most)

    def _spread(self, columns: Mapping[str, Array]) -> tuple[Array, int]:
        """Rows from all over the data, which often comes sorted by class, and a batch size."""
        total, row_bytes = self.axes.count(columns), _row_bytes(columns, self.axes)
        size = self.fixed_size or self.per_batch(_batch_size(row_bytes))
        is_scored = self.label_name in columns or self._probe.session
        most = min(
            self.per_pass(MAX_SAMPLES if is_scored else _MAX_UNLABELLED), _MAX_BYTES // row_bytes
        )
        count = min(total, max(most // size, 1) * size)
        rows = np.linspace(0, total - 1, count).round().astype(int)
        if self._included is not None:
            rows[abs(rows - self._included).argmin()] = self._included
        return rows, size

    def one(self, index: int) -> dict[str, Array]:
        """A batch whose first row is that sample. A model with a fixed batch size gets copies."""
        if self.texts and self.batches:  # without the padding that its neighbours would give it
            return self._read(np.full(self.fixed_size or 1, self.rows[index]))
        batch = int(np.searchsorted(self._starts, index, "right")) - 1
        rows = [index - self._starts[batch]] * (self.fixed_size or 1)
        return self.axes.take(self.batches[batch], rows)

    def around(self, index: int, count: int) -> dict[str, Array]:
        """A batch of up to `count` samples, or of a fixed size, that has this one among them."""
        batch = int(np.searchsorted(self._starts, index, "right")) - 1
        start, stop = self._starts[batch : batch + 2]
        size = self.fixed_size or count
        rows = (index - start) // size * size + np.arange(size)
        rows = np.minimum(rows, stop - start - 1) if self.fixed_size else rows[rows < stop - start]
        return self.axes.take(self.batches[batch], rows)


def every_batch(
    probe: Probe, data: Data | Array, most: int = _MAX_BATCH
) -> Iterator[Mapping[str, Array]]:
    """All of the data, in its own order. Unless it is in batches, `most` rows at a time."""
    source, convert, _, texts = _source(probe, data)
    if not isinstance(source, Mapping):
        return map(convert, source)
    axes = probe.graph.batch_axes
    most = min(most, _MAX_TEXT_BATCH) if texts else most
    size = axes.size or min(_batch_size(_row_bytes(source, axes)), most)
    starts = range(0, axes.count(source), size)
    return (convert(axes.take(source, slice(start, start + size))) for start in starts)


def pick_rows(probe: Probe, data: Data | Array, rows: Iterable[int]) -> list[dict[str, Array]]:
    """These samples of the data, each as a batch of one."""
    wanted = [whole_number("A sample's index", row, minimum=0) for row in rows]
    source, convert, *_ = _source(probe, data)
    found, start, axes = dict[int, dict[str, Array]](), 0, probe.graph.batch_axes
    for batch in [source] if isinstance(source, Mapping) else map(convert, source):
        stop = start + axes.count(batch)
        found |= {i: convert(axes.take(batch, [i - start])) for i in wanted if start <= i < stop}
        start = stop
    if missing := [row for row in wanted if row not in found]:
        raise ArgumentError(f"There is no sample {missing[0]} among these {start:,}.")
    return [found[row] for row in wanted]


class _Source(NamedTuple):
    samples: Mapping[str, Array] | Iterable[Any]
    """Whole columns, or else batches."""
    convert: Callable[[Any], dict[str, Array]]
    """Turns a batch into the subject's feeds."""
    schema: Schema | None
    """Of a dataset, once it is in line with the subject's."""
    texts: TextSamples | None = None


def _source(probe: Probe, data: Any) -> _Source:
    known, graph = probe.schema, probe.graph
    if known.text and is_frame(data):
        data = read(data, Options(), known, None)
    elif known.text and not isinstance(data, tuple):
        data = as_texts(data, graph, known)
    if not (isinstance(data, Dataset) and data.text_format):
        return _source_of_feeds(probe, data)
    needed = probe.trainer.objective.signature.required if probe.trainer else {}
    can_score = probe.trainer and (is_labelled(data) or needed.keys().isdisjoint(probe.label_names))
    source = (_source_of_feeds if can_score else _source_of_texts)(probe, data)
    assert isinstance(source.samples, Mapping)
    inputs = TokenInputs.of(graph, [probe.output])
    return source._replace(texts=TextSamples(data, inputs, source.samples))


def _source_of_texts(probe: Probe, data: Dataset) -> _Source:
    """Where no loss says what their labels are."""
    known, graph = probe.schema, probe.graph
    data = data if known.classes else with_numbers_as_scored(data, graph, probe.output)
    data = with_classes_aligned(data, known)
    feeds, by_token = text_feeds(data, graph, graph.outputs, known)
    assert data.text_format
    if is_labelled(data):
        feeds[LABELS] = by_token if has_words(data) else data.y
    elif probe.output == logits_of(graph) and is_language_model(graph, data.text_format.tokenizer):
        feeds[LABELS] = by_token
    return _Source(feeds, _arrays, Schema.of(data))


def _source_of_feeds(probe: Probe, data: Any) -> _Source:
    known = probe.schema
    if probe.trainer is not None:
        objective = probe.trainer.objective
        source = batches_of(data, objective, known)
        if isinstance(source, Columns):
            return _Source(source.arrays, objective.signature.convert, source.schema)
        return _Source(source, objective.signature.convert, None)
    declared = found[1] if (found := input_of(probe.graph)) else None
    if is_frame(data) and known.labels and set(known.labels) <= set(map(str, data)):
        data = read(data, Options(), known, declared)
    elif declared and isinstance(data, tuple | list) and len(data) == 2 and is_frame(data[0]):
        data = frame_with_labels(data[0], data[1], known, declared)
    if not isinstance(data, Dataset):
        return _Source(_named(probe, data), _arrays, None)
    data = with_classes_aligned(with_inputs_aligned(data, known, declared), known)
    return _Source(_named(probe, data), _arrays, Schema.of(data))


def _flops_per_sample(graph: Graph, batch: dict[str, Array]) -> float:
    try:
        return max(sum(node_flops(graph, batch).values()) / graph.batch_axes.count(batch), 1)
    except WorkbenchError:  # whoever runs the model will tell
        return 1


def _row_bytes(columns: Mapping[str, Array], axes: BatchAxes) -> int:
    return max(sum(x.nbytes for x in axes.take(columns, slice(1)).values()), 1)


def _batch_size(row_bytes: int) -> int:
    return int(np.clip(_BATCH_BYTES // row_bytes, 1, _MAX_BATCH))


def _first(
    batches: Iterable[Mapping[str, Array]], axes: BatchAxes, most: int
) -> list[Mapping[str, Array]]:
    taken, samples, nbytes = [], 0, 0
    for batch in batches:
        taken.append(batch)
        samples += axes.count(batch)
        nbytes += sum(x.nbytes for x in batch.values())
        if samples >= most or nbytes >= _MAX_BYTES:
            break
    return taken


def _named(probe: Probe, data: Any) -> Mapping[str, Array] | Iterable[Any]:
    classes = probe.graph.classifier.labels
    if isinstance(data, Dataset):
        data = (data.x, labels_for(classes, data)) if is_labelled(data) else data.x
    labels = {}
    if isinstance(data, tuple | list) and len(data) == 2 and not isinstance(data[1], Mapping):
        data, labels = data[0], {LABELS: data[1]}
    elif not isinstance(data, Mapping) and not hasattr(data, "__array__"):
        batches = data() if callable(data) else data
        return (_named(probe, x) if isinstance(x, tuple | list) else x for x in batches)
    if has_raw_samples(data):
        data = as_feeds(data, probe.graph, probe.schema)
    if not isinstance(data, Mapping):
        if len(inputs := probe.graph.inputs) != 1:
            raise FeedError(f"The model has the inputs {quoted(inputs)}. Pass x as a dict.")
        data = dict.fromkeys(inputs, data)
    columns = _arrays({**data, **labels})
    if classes and LABELS in columns:
        columns[LABELS] = ClassLabels(classes).converted(columns[LABELS], "The labels")
    if len(lengths := set(probe.graph.batch_axes.lengths(columns).values())) != 1 or 0 in lengths:
        raise FeedError("All arrays must have one row per sample, and at least one.")
    return columns


def _arrays(feeds: Any) -> dict[str, Array]:
    return {name: as_array(x, f"Input {name!r}") for name, x in feeds.items()}
