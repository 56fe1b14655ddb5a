"""What a model says about each sample, and how wrong that is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from workbench.arrays import Array
from workbench.display.tables import Table
from workbench.errors import ArgumentError, unknown_name, whole_number

OTHERS = -1
"""Stands for all classes that a confusion matrix has no room for."""

_NO_LABELS = "This needs labels. Pass a Dataset or a pair (x, y)."


class Confusion(NamedTuple):
    """`counts[i, j]` is how often `classes[i]` was taken for `classes[j]`."""

    classes: list[int]
    names: list[str]
    counts: Array


class Residuals(NamedTuple):
    """Of one output. A residual is the label less the prediction."""

    predicted: Array
    values: Array
    mean_absolute: float
    root_mean_square: float
    r_squared: float | None
    """None if all labels are the same."""


@dataclass(frozen=True, repr=False)
class Predictions:
    """Each array has a row per sample. `predicted` and `labels` hold class numbers, or else the
    numbers of a regression, with a second axis if a sample has several: tokens, pixels or outputs.
    Texts are padded with -1.
    """

    predicted: Array
    labels: Array | None
    losses: Array | None
    """Plain cross-entropy, or the mean squared error. Without scores, the share that is wrong."""
    confidence: Array | None
    """The probability of the predicted class, as a mean if there are several."""
    classes: int
    """How many there are. 0 for a regression."""
    class_names: Sequence[str] | None = None
    of_next_tokens: bool = False
    """Whether the classes are a vocabulary, and each label is the token after its position."""

    def __len__(self) -> int:
        return len(self.predicted)

    def name_of(self, number: int) -> str:
        return "others" if number == OTHERS else class_name(number, self.class_names)

    @cached_property
    def _pairs(self) -> tuple[Array, Array]:
        """The labels and predictions, each as (samples, positions)."""
        if self.labels is None:
            raise ArgumentError(_NO_LABELS)
        return self.labels.reshape(len(self), -1), self.predicted.reshape(len(self), -1)

    def _class_pairs(self) -> tuple[Array, Array]:
        if not self.classes:
            raise ArgumentError("This model predicts numbers, not classes. Look at its residuals.")
        return self._pairs

    @property
    def accuracy(self) -> float | None:
        if not self.classes or self.labels is None:
            return None
        right, counted = _tally(self.predicted, self.labels)
        return right / max(counted, 1)

    @property
    def perplexity(self) -> float | None:
        """Of a language model."""
        if not self.of_next_tokens or self.labels is None or self.losses is None:
            return None
        counts = (self.labels >= 0).sum(1)
        with np.errstate(over="ignore"):
            return float(np.exp(self.losses.astype(np.float64) @ counts / max(counts.sum(), 1)))

    def worst(self, count: int | None = None) -> Array:
        """The samples' indices by falling loss, with NaN first."""
        if (losses := self.losses) is None:
            raise ArgumentError(_NO_LABELS)
        order = np.argsort(-np.where(np.isnan(losses), np.inf, losses), kind="stable")
        return order if count is None else order[: whole_number("count", count, minimum=0)]

    def where(self, *, label: int | str | None = None, predicted: int | str | None = None) -> Array:
        """The indices of the samples with this label and prediction, by number or name."""
        labels, guesses = self._class_pairs()
        found = labels >= 0
        for column, wanted in ((labels, label), (guesses, predicted)):
            if wanted is not None:
                found &= column == class_number(wanted, self.classes, self.class_names)
        return np.flatnonzero(found.any(1))

    def confusion(self, *, limit: int | None = None) -> Confusion:
        """With more classes than `limit`, the most confused ones, and last all others as one."""
        labels, guesses = self._class_pairs()
        counted = (labels >= 0) & (guesses >= 0)
        labels, guesses = labels[counted].astype(np.int64), guesses[counted].astype(np.int64)
        shown = list(range(self.classes))
        if limit is not None and self.classes > whole_number("limit", limit, minimum=2):
            shown = [*sorted(_most_confused(labels, guesses, self.classes)[: limit - 1]), OTHERS]
        size = len(shown)
        place = np.full(self.classes, size - 1)
        place[shown[:-1]] = range(size - 1)
        counts = np.bincount(place[labels] * size + place[guesses], minlength=size * size)
        return Confusion(shown, list(map(self.name_of, shown)), counts.reshape(size, size))

    def residuals(self, *, output: int = 0) -> Residuals:
        """`output` chooses among several numbers per sample."""
        if self.classes:
            raise ArgumentError("This model predicts classes. Look at its confusion matrix.")
        if whole_number("output", output, minimum=0) >= (count := self._pairs[0].shape[1]):
            raise ArgumentError(f"There is no output {output}. Choose from 0 to {count - 1}.")
        labels, predicted = (x[:, output].astype(np.float64) for x in self._pairs)
        with np.errstate(all="ignore"):
            values = labels - predicted
            square, spread = float(np.mean(values**2)), float(labels.var())
        explained = 1 - square / spread if spread else None
        return Residuals(predicted, values, float(np.abs(values).mean()), square**0.5, explained)

    def __repr__(self) -> str:
        return repr(_Worst(self))

    def _repr_html_(self) -> str:
        return _Worst(self)._repr_html_()

    def caption(self, index: int) -> tuple[str, str, bool]:
        """The prediction and the label in words, and whether a class is wrong."""
        guess = self.predicted[index]
        label = None if self.labels is None else self.labels[index]
        if not self.classes:
            return _numbers(guess), "" if label is None else _numbers(label), False
        if guess.ndim:
            if label is None:
                return f"{(guess >= 0).sum() or guess.size:,} predictions", "", False
            right, counted = _tally(guess, label)
            return (
                f"{right:,} of {counted:,} right",
                "",
                right < counted and not self.of_next_tokens,
            )
        said = self.name_of(guess) if guess >= 0 else str(guess)
        if label is None or label < 0:
            return said, "", False
        return said, self.name_of(label), bool(label != guess)


def _tally(guesses: Array, labels: Array) -> tuple[int, int]:
    """How many are right, and how many count. A model may say -1 too, which is then not right."""
    counted = labels >= 0
    return int((counted & (guesses == labels)).sum()), int(counted.sum())


def class_name(number: int, names: Sequence[str] | None) -> str:
    return str(names[number] if names and number < len(names) else number)


def class_number(wanted: int | str, classes: int, names: Sequence[str] | None) -> int:
    if isinstance(wanted, str):
        if wanted not in (names := list(names or ())):
            raise unknown_name("class", wanted, names)
        wanted = names.index(wanted)
    if whole_number("A class", wanted, minimum=0) >= classes:
        raise ArgumentError(f"There is no class {wanted}. Choose from 0 to {classes - 1}.")
    return int(wanted)


def _most_confused(labels: Array, guesses: Array, classes: int) -> list[int]:
    """Pair by pair, since a mix-up shows only if both of its classes do."""
    pairs, counts = np.unique(labels * classes + guesses, return_counts=True)
    true, said = np.divmod(pairs, classes)
    order = np.lexsort((-counts, true == said))
    return list(dict.fromkeys(np.stack([true[order], said[order]], 1).ravel().tolist()))


def _numbers(values: Array) -> str:
    return ", ".join(f"{x:.4g}" for x in values.ravel()[:3]) + (", …" if values.size > 3 else "")


class _Worst(Table[int]):
    headings = ("Sample", "Predicted", "Label", "Loss")
    numeric_columns = 1

    def __init__(self, predictions: Predictions) -> None:
        self._of = predictions
        known = predictions.labels is not None
        super().__init__(list(predictions.worst(5) if known else range(min(len(predictions), 5))))

    def _cells(self, row: int) -> tuple[str, ...]:
        loss = "" if self._of.losses is None else f"{self._of.losses[row]:.4g}"
        return str(row), *self._of.caption(row)[:2], loss

    def footer(self) -> str:
        of = self._of
        if of.losses is None:
            return f"The first of {len(of):,} samples."
        accuracy = "" if of.accuracy is None else f", accuracy {of.accuracy:.1%}"
        accuracy += "" if of.perplexity is None else f", perplexity {of.perplexity:.4g}"
        return f"The worst of {len(of):,} samples. Mean loss {of.losses.mean():.4g}{accuracy}."
