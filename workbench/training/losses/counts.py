"""Precision, recall and F1, from counts that add up over batches."""

import numpy as np

from workbench.arrays import Array


class ClassCounts:
    """For each class, how often it was guessed rightly, how often guessed, and how often true."""

    def __init__(self) -> None:
        self._counts: Array = np.zeros((3, 1))

    def add(self, guesses: Array, truths: Array, classes: Array) -> None:
        """Takes a loss's `Decisions`."""
        if truths.dtype == bool:
            counts = np.array([x.sum(0) for x in (guesses & truths, guesses, truths)])
        else:
            guesses, truths = guesses[truths >= 0], truths[truths >= 0]
            numbers = truths[guesses == truths], guesses, truths
            counts = np.array([np.bincount(x, minlength=int(classes)) for x in numbers])
            counts = counts[:, 1:] if classes == 2 else counts  # the second is the positive one
        self._counts = self._counts + counts

    def score(self, metric: str) -> float:
        """The mean over the classes that occur among the labels or the guesses. 0 / 0 is 0."""
        right, guessed, true = self._counts[:, self._counts.any(0)]
        total = {"precision": guessed, "recall": true, "f1": (guessed + true) / 2}[metric]
        return float(np.mean(right / np.maximum(total, 0.5))) if len(right) else 0.0
