"""Losses on logits. Where a model gives probabilities, they go back to what made those."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workbench.arrays import FLOAT32, INT64, Array, convert, first_position, is_float
from workbench.data.rows import chunks
from workbench.errors import ArgumentError, FeedError, LabelRangeError, ModelError
from workbench.primitives import elementwise as ew
from workbench.primitives.checks import CheckProbability, CheckRange
from workbench.primitives.indexing import gather
from workbench.primitives.movement import reshape
from workbench.primitives.reading.scores import Scores, read_scores
from workbench.primitives.reductions import ArgMax, Sum, mean
from workbench.primitives.softmax import checked_labels, cross_entropy, log_softmax
from workbench.primitives.tensor import Tensor, constant
from workbench.training.losses.loss import (
    Decisions,
    Loss,
    Mean,
    Named,
    aligned,
    weighted,
    without_ones,
)

OF_DECISIONS = ("precision", "recall", "f1")

_WHOLE = range(99, 102)  # percent; probabilities are often stored rounded
_NOT_SOFT = (
    "Labels in the shape of the scores are taken as probabilities of the classes. For amounts, "
    "pass loss='mse', and for classes that do not exclude each other, loss='bce_with_logits'."
)


def _weights(name: str, values: object) -> tuple[float, ...] | None:
    if values is None:
        return None
    array = convert(values, FLOAT32, name).ravel()
    if not (np.isfinite(array) & (array >= 0)).all():
        raise ArgumentError(f"{name} must be finite and not negative, but is {values!r}.")
    return tuple(array.tolist())


def first_outside(labels: Array, highest: int, ignored: int | None = None) -> str | None:
    """A sentence on the first label that is not from 0 to `highest`."""
    for start, chunk in chunks(labels):
        if (outside := ((chunk < 0) | (chunk > highest)) & (chunk != ignored)).any():
            row, *within = position = first_position(outside)
            return (
                f"Label {chunk[position]:g} at position {[start + row, *within]} is outside the "
                f"range 0 to {highest}."
            )
    return None


def _is_soft(labels: Tensor, output: Tensor) -> bool:
    return without_ones(labels.shape) == without_ones(output.shape)


def _probabilities(labels: Tensor, axis: int) -> Tensor:
    """Checked, or a regression that forgot its loss would train on nonsense."""
    percent = ew.cast(ew.round_even(100 * Sum.of(labels, [axis], keepdims=True)), INT64)
    percent = CheckRange(_WHOLE, "The labels' percentage", _NOT_SOFT)(percent)
    return CheckProbability()(ew.where(percent > 0, labels, 0))


def _require_probabilities(labels: Array, sample: tuple[int, ...], axis: int) -> None:
    for start, chunk in chunks(labels):
        sums = chunk.reshape(len(chunk), *sample).sum(axis, np.float64)
        if (wrong := ~np.isin(np.rint(100 * sums), _WHOLE)).any():
            position = first_position(wrong)
            raise FeedError(
                f"The labels of sample {start + position[0]} add up to {sums[position]:.4g}, and "
                f"not to 1. {_NOT_SOFT}"
            )
    if outlier := first_outside(labels, 1):
        raise FeedError(f"{outlier} {_NOT_SOFT}")


def _weighted_mean(terms: Tensor, weights: Tensor | None) -> Mean:
    """`terms` are weighted already. With nothing to count, the mean is zero."""
    if weights is None:
        return Mean.of(terms)
    total = Sum.of(weights)
    return Mean(Sum.of(terms) / ew.where(total > 0, total, 1), ew.cast(total, FLOAT32))


@dataclass(frozen=True, kw_only=True)
class CrossEntropy(Loss):
    """The loss for a class per sample, token or pixel, or for soft labels. It has PyTorch's
    formula.

    `axis` holds the classes. By default it is that of the model's softmax, or else the labels'
    shape tells whether it is axis 1 or the last. `weight` has one number per class. Labels
    equal to `ignore_index` do not count.
    """

    axis: int | None = None
    weight: Sequence[float] | None = None
    ignore_index: int | None = None
    label_smoothing: float = 0.0
    labels_dtype = INT64
    metric_names = ("accuracy", *OF_DECISIONS)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._numbers("label_smoothing", below=1)
        object.__setattr__(self, "weight", _weights("weight", self.weight))
        for name in ("axis", "ignore_index"):
            if getattr(self, name) is not None:
                self._whole_number(name, minimum=-(2**63))

    @property
    def has_own_weights(self) -> bool:
        return self.weight is not None or self.ignore_index is not None

    def _class_axis(self, scores: Scores, labels: Tensor) -> int:
        shape, rank = scores.values.shape, scores.values.ndim
        if len(without_ones(shape)) < 2:
            raise ModelError(
                f"cross_entropy needs scores for at least two classes, but the model gives "
                f"{shape}. For one score per sample, pass loss='bce_with_logits' or 'mse'."
            )
        if self.axis is not None and not -rank <= self.axis < rank:
            raise ArgumentError(f"The scores have shape {shape}, so there is no axis {self.axis}.")
        known = scores.axis if self.axis is None else self.axis
        axes = {1, rank - 1} if known is None else {known % rank}
        wanted = {
            axis: shape[:axis] + shape[axis + 1 :] for axis in sorted(axes) if shape[axis] > 1
        }
        fitting = [
            axis
            for axis, rest in wanted.items()
            if labels.shape in (rest, without_ones(rest)) or _is_soft(labels, scores.values)
        ]
        if len(fitting) > 1:
            raise FeedError(
                f"In scores of shape {shape}, the classes could lie on axis 1 or on the last. Say "
                "which, as in loss=workbench.losses.CrossEntropy(axis=-1)."
            )
        if is_float(labels.dtype) and not _is_soft(labels, scores.values):
            raise FeedError(
                f"'labels' has fractions, and shape {labels.shape}. Soft labels have the shape of "
                f"the scores, {shape}. If they are amounts, not classes, pass loss='mse'."
            )
        if not fitting:
            advice = (
                "Drop the second axis: labels.ravel()."
                if labels.shape == (shape[0], 1)
                else "Give one class number per sample, token or pixel."
            )
            options = " or ".join(map(str, wanted.values()))
            raise FeedError(f"'labels' has shape {labels.shape}, but must have {options}. {advice}")
        return fitting[0]

    def _counted(self, labels: Tensor) -> tuple[Tensor, Tensor | None]:
        """The labels with the ignored ones set to 0, and which ones count."""
        if self.ignore_index is None:
            return labels, None
        counts = ew.logical_not(ew.equal(labels, self.ignore_index))
        return ew.where(counts, labels, 0), counts

    def check_labels(self, output: Tensor, labels: Tensor, all_labels: Array) -> None:
        classes = output.shape[axis := self._class_axis(read_scores(output), labels)]
        if _is_soft(labels, output):
            _require_probabilities(all_labels, output.shape[1:], axis)
            return
        if is_float(all_labels.dtype):
            for start, chunk in chunks(all_labels):
                convert(chunk, INT64, f"Input 'labels', from row {start} on,")
        if not (outlier := first_outside(all_labels, classes - 1, self.ignore_index)):
            return
        counted = (convert(x, INT64, "labels") for _, x in chunks(all_labels))
        ends = [(x.min(), x.max()) for y in counted if (x := y[y != self.ignore_index]).size]
        low, high = min(low for low, _ in ends), max(high for _, high in ends)
        if (low, high) == (1, classes):
            advice = "They seem to count from 1. Subtract 1, or load them with classes=True."
        elif low < 0:
            advice = "Number them from 0: load them with classes=True, or set ignore_index."
        else:
            advice = (
                f"If there are {high + 1} classes, use model.replace_head({high + 1}). If the "
                "numbers are only names, load them with classes=True. If they are amounts, pass "
                "loss='mse'."
            )
        raise LabelRangeError(
            f"{outlier} The model scores {classes} classes, and the labels go from {low} to "
            f"{high}. {advice}"
        )

    def value(self, output: Tensor, labels: Tensor, named: Named) -> Mean:
        axis = self._class_axis(scores := read_scores(output), labels)
        (output, are_logs), classes = scores.along(axis), output.shape[axis]
        if self.weight is not None and len(self.weight) != classes:
            raise ArgumentError(f"weight has {len(self.weight)} numbers for {classes} classes.")
        by_class = constant(self.weight or np.ones(classes), output.dtype)
        along_axis = reshape(by_class, (classes, *[1] * (output.ndim - axis - 1)))
        if _is_soft(labels, output):
            logs = output if are_logs else log_softmax(output, axis)
            targets = self._smoothed(_probabilities(aligned(labels, output), axis), classes)
            # A class that the model masks with minus infinity would give 0 * infinity.
            terms = ew.where(targets > 0, -logs, 0) * targets * along_axis
            return Mean.of(weighted(Sum.of(terms, [axis]), named))
        labels, counts = self._counted(
            reshape(labels, output.shape[:axis] + output.shape[axis + 1 :])
        )
        terms, weights = cross_entropy(output, labels, axis), None
        if are_logs:  # they need not add up to 1, as when they are only some of the classes
            terms = terms - ew.log(Sum.of(ew.exp(output), [axis]))
        if self.weight is not None:
            weights = gather(by_class, checked_labels(labels, classes), 0)
            terms = terms * weights
        if self.label_smoothing:
            uniform = -mean(
                (output if are_logs else log_softmax(output, axis)) * along_axis, [axis]
            )
            terms = (1 - self.label_smoothing) * terms + self.label_smoothing * uniform
        if counts is not None:
            terms = ew.where(counts, terms, 0)
            weights = (
                ew.cast(counts, terms.dtype) if weights is None else ew.where(counts, weights, 0)
            )
        return _weighted_mean(weighted(terms, named), weights)

    def _smoothed(self, targets: Tensor, classes: int) -> Tensor:
        if self.ignore_index is not None:
            raise FeedError(
                "Soft labels have no class number to ignore. Drop ignore_index, and feed a "
                "'sample_weight' of 0 for what does not count."
            )
        return (1 - self.label_smoothing) * targets + self.label_smoothing / classes

    def _guesses(self, output: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, int]:
        """With the labels as class numbers, and the number of classes."""
        axis = self._class_axis(scores := read_scores(output), labels)
        labels = ArgMax.of(aligned(labels, output), [axis]) if _is_soft(labels, output) else labels
        guesses = reshape(ArgMax.of(scores.along(axis)[0], [axis]), labels.shape)
        return guesses, labels, output.shape[axis]

    def decisions(self, output: Tensor, labels: Tensor) -> Decisions:
        guesses, labels, classes = self._guesses(output, labels)
        if (counts := self._counted(labels)[1]) is not None:
            labels = ew.where(counts, labels, -1)
        return Decisions(guesses, labels, constant(classes, INT64))

    def metrics(self, output: Tensor, labels: Tensor) -> dict[str, Mean]:
        guesses, labels, _ = self._guesses(output, labels)
        right, counts = ew.equal(guesses, labels), self._counted(labels)[1]
        if counts is None:
            return {"accuracy": Mean.of(ew.cast(right, np.float64))}
        hits, weights = (ew.cast(x, np.float64) for x in (ew.logical_and(right, counts), counts))
        return {"accuracy": _weighted_mean(hits, weights)}


def _odds(output: Tensor) -> Tensor:
    scores = read_scores(output)
    if scores.axis is not None and output.shape[scores.axis] > 1:
        raise ModelError(
            "The model ends in a softmax, so its classes exclude each other. Pass "
            "loss='cross_entropy'."
        )
    return scores.odds()


@dataclass(frozen=True, kw_only=True)
class BCEWithLogits(Loss):
    """Binary cross-entropy, for labels from 0 to 1 in the output's shape.

    `pos_weight` weighs the positive ones, by one number or by one per entry of the last axis.
    """

    pos_weight: float | Sequence[float] | None = None
    metric_names = ("accuracy", *OF_DECISIONS)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "pos_weight", _weights("pos_weight", self.pos_weight))

    def check_labels(self, output: Tensor, labels: Tensor, all_labels: Array) -> None:
        if outlier := first_outside(all_labels, 1):
            raise LabelRangeError(
                f"{outlier} Mark absent with 0 and present with 1, or load two other numbers with "
                "classes=True. More than two classes need an output for each."
            )

    def value(self, output: Tensor, labels: Tensor, named: Named) -> Mean:
        output = _odds(output)
        labels = aligned(CheckProbability()(labels), output)
        positive = labels * ew.softplus(-output)
        if isinstance(self.pos_weight, tuple):
            if len(self.pos_weight) not in (1, output.shape[-1]):
                raise ArgumentError(f"pos_weight does not fit the last axis of {output.shape}.")
            positive = positive * constant(self.pos_weight, output.dtype)
        return Mean.of(weighted(positive + (1 - labels) * ew.softplus(output), named))

    def decisions(self, output: Tensor, labels: Tensor) -> Decisions:
        columns = output.shape[1] if output.ndim == 2 else 1
        answers = _odds(output) > 0, aligned(labels, output) > 0.5
        guesses, truths = (reshape(x, (-1, columns)) for x in answers)
        return Decisions(guesses, truths, constant(columns, INT64))

    def metrics(self, output: Tensor, labels: Tensor) -> dict[str, Mean]:
        right = ew.equal(_odds(output) > 0, aligned(labels, output) > 0.5)
        return {"accuracy": Mean.of(ew.cast(right, np.float64))}
