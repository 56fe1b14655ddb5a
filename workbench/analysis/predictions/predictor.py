"""Runs a subject on samples, and reads its output according to the task."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from workbench.analysis.cancellable import last_of
from workbench.analysis.predictions.results import Predictions, class_name
from workbench.analysis.predictions.tasks import task_of
from workbench.analysis.probe import Probe, Subject
from workbench.analysis.samples import Samples, every_batch
from workbench.arrays import Array, is_float, is_integer
from workbench.backends.interface import FlatBuffer
from workbench.compiler.program import Program
from workbench.data.text.feeding import joined
from workbench.engine.call_shapes import free_axes_of
from workbench.engine.function import Function
from workbench.errors import FeedError, ModelError
from workbench.model.forward import signature_for
from workbench.training.loop.batches import Data

Batch = Mapping[str, Array]

_MAX_VERDICT = 1 << 20
_LARGEST_BATCH = 256


class ClassScore(NamedTuple):
    number: int
    name: str
    probability: float


class TokenScores(NamedTuple):
    """Of one sample, at each position."""

    predicted: Array
    chances: Array
    """Of what is predicted."""
    labels: Array
    """-1 where there is none."""
    losses: Array


def predict(subject: Subject, data: Data | Array) -> Predictions:
    """The predictions for all of the data, with their losses and confusions.

    The data need not have labels.

    >>> wb.analysis.predict(session, data)
    """
    predictor, data = predictor_for(subject, data)
    size = (
        predictor.samples.per_batch(_LARGEST_BATCH) if predictor.samples.texts else _LARGEST_BATCH
    )
    return last_of(predictor.predicting(every_batch(predictor.probe, data, size)))


def predictor_for(subject: Subject, data: Data | Array) -> tuple["Predictor", Data | Array]:
    """Also returns the data, in a form that can be read again."""
    probe, data = Probe(subject), list(data) if isinstance(data, Iterator) else data
    predictor = Predictor(probe, Samples(probe, data))
    probe.hold()
    return predictor, data


class Predictor:
    def __init__(self, probe: Probe, samples: Samples) -> None:
        self.probe, self.samples = probe, samples
        first = samples.batches[0]
        needed = probe.graph.needed_for([probe.output])[1]
        self.inputs = [name for name in first if name in needed and name != samples.label_name]
        labels = None
        if samples.label_name in first:
            alike = first[samples.label_name].shape[1:]
            columns = (batch[samples.label_name] for batch in samples.batches)
            labels = np.concatenate([x for x in columns if x.shape[1:] == alike])
            if not _holds_numbers(labels) and labels.dtype != bool:
                raise FeedError("The labels are not numbers. Pass a workbench.data.Dataset.")
        output = self.values(first, probe.output)
        size = samples.fixed_size or samples.axes.count(first)
        whole = samples.axes.take(first, np.arange(size) % samples.axes.count(first))
        self.task = task = task_of(probe, whole, output, labels, samples.texts)
        self.labelled = labels is not None
        self._signature = signature_for(probe.graph, [probe.output], first)
        self._read_scores = Function(
            lambda feeds, parameters=None: Program(
                {"scores": task.read(probe.traced(feeds, parameters)[probe.output])}
            ),
            probe.backend,
            free_axes_of(probe.graph),
        )

    @property
    def classes(self) -> int:
        """As far as the output's shape tells."""
        task = self.task
        return (
            task.shape_of_batch[task.axis] if task.kind == "classes" else 2 * (task.kind == "marks")
        )

    @property
    def positions(self) -> int:
        """How many predictions one sample gets."""
        return prod(self.task.shape) // (self.classes if self.task.kind == "classes" else 1)

    @property
    def class_names(self) -> Sequence[str] | None:
        several_marks = self.task.kind == "marks" and self.positions > 1
        return ["absent", "present"] if several_marks else self.samples.class_names

    def values(self, batch: Batch, name: str, parameters: FlatBuffer | None = None) -> Array:
        """With a row per sample, also where the model's batch size is fixed at another."""
        return self._by_rows(batch, lambda feeds: self.probe.values(feeds, name, parameters))

    def scores(self, batch: Batch, parameters: FlatBuffer | None = None) -> Array:
        """The output as the task reads it."""
        if not self.task.squashed:
            return self.values(batch, self.probe.output, parameters)
        buffers = self.probe.buffers(parameters)
        return self._by_rows(
            batch, lambda x: self._read_scores(self._signature.convert(x), *buffers)
        )

    def _by_rows(self, batch: Batch, run: Callable[[Batch], Batch]) -> Array:
        count = self.samples.axes.count(batch)
        size = self.samples.fixed_size or count
        parts = []
        for start in range(0, count, size):
            rows = np.minimum(np.arange(start, start + size), count - 1)
            feeds = batch if size == count else self.samples.axes.take(batch, rows)
            ((name, x),) = run(feeds).items()
            if not _holds_numbers(x) or x.shape[:1] != (size,):
                raise ModelError(
                    f"{name!r} is not a row of numbers for each sample, so it cannot be read as "
                    "predictions. Choose another output with model.cut(name)."
                )
            parts.append(x)
        return np.concatenate(parts)[:count]

    def predicting(self, batches: Iterable[Batch]) -> Iterator[Predictions | None]:
        """None after each batch, so that the caller can give up, and at last the predictions."""
        parameters = self.probe.parameters()  # a panel may go on with this pass after a step
        parts = []
        for batch in batches:
            values = self.scores(batch, parameters)
            with np.errstate(all="ignore"):
                parts.append(self._read(values, batch))
            yield None
        predicted, labels, losses, confidence = (_joined(part) for part in zip(*parts, strict=True))
        assert predicted is not None
        classes = self.classes
        if self.task.kind == "verdicts":
            classes = max(int(x.max()) + 1 for x in (predicted, labels) if x is not None)
            classes = classes if 0 < classes <= _MAX_VERDICT else 0
        names = None if self.task.follows else self.class_names
        yield Predictions(predicted, labels, losses, confidence, classes, names, self.task.follows)

    def token_scores(self, batch: Batch) -> TokenScores:
        """Of the first sample, for a model that scores each token."""
        (logs,), given = self.logs(self.scores(batch)[:1]), batch.get(self.samples.label_name)
        labels = np.full(len(logs), -1) if given is None else self.task.targets(given)[0]
        losses = -logs[np.arange(len(logs)), labels]
        return TokenScores(logs.argmax(-1), np.exp(logs.max(-1)), labels, losses)

    def best_scores(self, batch: Batch, count: int) -> list[ClassScore]:
        """The likeliest classes or marks of the first sample, if it has one set of scores."""
        task = self.task
        if not self.classes or (task.kind == "classes" and self.positions > 1):
            return []
        chances = np.exp(self.logs(self.scores(batch))[0])
        chances = chances[0] if len(chances) == 1 else chances[:, 1]
        best = np.argsort(-chances, kind="stable")[:count].tolist()
        return [
            ClassScore(i, class_name(i, self.samples.class_names), float(chances[i])) for i in best
        ]

    def logits(self, values: Array) -> Array:
        self._require_one_shape(values)
        return self.task.logits(values)

    def _require_one_shape(self, values: Array) -> None:
        if not self.task.by_token and values[0].size != prod(self.task.shape):
            raise FeedError(
                "The batches' outputs differ in shape, so they cannot be set side by side. Pad "
                "the samples to one length."
            )

    def logs(self, values: Array) -> Array:
        """Of the probabilities, in the shape of `logits`."""
        return self.logits(values) if self.task.are_logs else _log_softmax(self.logits(values))

    def _read(self, values: Array, batch: Batch) -> tuple[Array | None, ...]:
        labels = batch.get(self.samples.label_name)
        targets = None if labels is None else self.task.targets(labels)
        if self.task.kind in ("numbers", "verdicts"):
            self._require_one_shape(values)
            said = values.reshape(len(values), -1)
            if targets is None:
                return said, None, None, None
            if self.task.kind == "verdicts":
                return said, targets, ((said != targets) & (targets >= 0)).mean(1), None
            return said, targets, np.square(targets - said.astype(np.float64)).mean(1), None
        logs = self.logs(values)
        real = self._real(batch, logs.shape[:2])
        said = np.where(real, logs.argmax(-1), -1).astype(np.int32)
        confidence = np.exp(logs.max(-1)).mean(1, where=real)
        if labels is None or targets is None:
            return said, None, None, confidence
        if self.task.kind == "marks":  # whose labels may lie between 0 and 1
            share = labels.reshape(targets.shape).astype(logs.dtype)
            terms = share * logs[..., 1] + (1 - share) * logs[..., 0]
        else:
            terms = np.take_along_axis(logs, np.maximum(targets, 0)[..., None], -1)[..., 0]
        counted = targets >= 0
        losses = 0 - np.where(counted, terms, 0).sum(1) / np.maximum(counted.sum(1), 1)
        return said, targets, losses.astype(logs.dtype), confidence

    def _real(self, batch: Batch, shape: tuple[int, ...]) -> Array:
        """The positions that are no padding."""
        texts = self.samples.texts
        masks = texts.inputs.named("mask") if texts and self.task.by_token else []
        return batch[masks[0]].astype(bool) if masks else np.ones(shape, bool)


def _log_softmax(logits: Array) -> Array:
    with np.errstate(all="ignore"):
        shifted = logits - logits.max(-1, keepdims=True)
        return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def _holds_numbers(x: object) -> bool:
    return isinstance(x, np.ndarray) and (is_float(x.dtype) or is_integer(x.dtype))


def _joined(parts: Sequence[Array | None]) -> Array | None:
    arrays = [part for part in parts if part is not None]
    if not arrays:
        return None
    whole = joined(arrays, -1)
    return whole[:, 0] if whole.shape[1:] == (1,) else whole
