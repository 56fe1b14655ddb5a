"""The loss and metrics of the current parameters on a whole dataset."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

import numpy as np

from workbench.arrays import Array
from workbench.backends.interface import FlatBuffer
from workbench.errors import ArgumentError, FeedError
from workbench.model.feeds import Feeds
from workbench.operators.mode import sampling
from workbench.primitives.tensor import setting
from workbench.training.loop.batches import EXHAUSTED
from workbench.training.settings import takes_two
from workbench.training.step.trainer import Trainer

Metrics: TypeAlias = Mapping[str, Callable[[Array, Array], float]]


def checked_metrics(metrics: Metrics | None, trainer: Trainer) -> Metrics:
    if metrics is None:
        return {}
    if not isinstance(metrics, Mapping) or not all(map(takes_two, metrics.values())):
        raise ArgumentError("metrics must be a dict of functions of (outputs, labels), by name.")
    if metrics and not trainer.objective.label_names:
        raise ArgumentError("A metric needs labels, but this session's model has its own loss.")
    return metrics


class Tally:
    """The loss and the objective's own metrics, however the data is cut into batches."""

    def __init__(self, trainer: Trainer, parameters: FlatBuffer) -> None:
        self._trainer, self._parameters = trainer, parameters
        self._sampling = trainer.sampling()
        self._sums: dict[str, Array] = defaultdict(lambda: np.zeros(2))

    def add(self, batch: Feeds) -> Mapping[str, Array]:
        """Returns the batch as the model took it."""
        feeds = self._trainer.objective.eval_signature.convert(batch)
        with setting(sampling, self._sampling):
            means = self._trainer.metrics(feeds, self._parameters)
        for name, (value, weight) in means.items():
            self._sums[name] += float(value) * float(weight), float(weight)
        return feeds

    def results(self) -> dict[str, float]:
        if not self._sums:
            raise FeedError(EXHAUSTED)
        means = {name: float(total / (weight or 1)) for name, (total, weight) in self._sums.items()}
        return self._trainer.objective.summarised(means)


def evaluate(trainer: Trainer, batches: Iterable[Feeds], metrics: Metrics) -> dict[str, float]:
    objective, tally = trainer.objective, Tally(trainer, trainer.state.values)
    outputs: list[Array] = []
    labels: list[Array] = []
    for batch in batches:
        feeds = tally.add(batch)
        if metrics:
            if (name := next(iter(objective.label_names.values()))) not in feeds:
                raise FeedError(f"A metric needs labels. Feed {name!r} too.")
            outputs += trainer.predict(feeds, objective.scored_output).values()
            labels.append(feeds[name])
    results = tally.results()
    if metrics:  # on all samples at once, since one such as F1 is no mean over batches
        joined = np.concatenate(outputs), np.concatenate(labels)
        for name, function in metrics.items():
            if np.size(result := function(*joined)) != 1:
                raise ArgumentError(f"The metric {name!r} must return one number. Take its mean.")
            results[name] = float(np.ravel(result)[0])
    return results
