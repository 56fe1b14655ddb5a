"""The loss and metrics of the current parameters on a whole dataset."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

import numpy as np

from workbench.arrays import Array
from workbench.errors import ArgumentError, FeedError
from workbench.model.feeds import Feeds
from workbench.training.batches import EXHAUSTED
from workbench.training.settings import takes_two
from workbench.training.trainer import Trainer

Metrics: TypeAlias = Mapping[str, Callable[[Array, Array], float]]


def checked_metrics(metrics: Metrics | None, trainer: Trainer) -> Metrics:
    if metrics is None:
        return {}
    if not isinstance(metrics, Mapping) or not all(map(takes_two, metrics.values())):
        raise ArgumentError("metrics must be a dict of functions of (outputs, labels), by name.")
    if metrics and not trainer.objective.label_names:
        raise ArgumentError("A metric needs labels, but this session's model has its own loss.")
    return metrics


def evaluate(trainer: Trainer, batches: Iterable[Feeds], metrics: Metrics) -> dict[str, float]:
    """The results do not depend on how the data is cut into batches."""
    objective = trainer.objective
    sums: dict[str, Array] = defaultdict(lambda: np.zeros(2))
    outputs: list[Array] = []
    labels: list[Array] = []
    for batch in batches:
        feeds = objective.eval_signature.convert(batch)
        for name, (value, weight) in trainer.metrics(feeds).items():
            sums[name] += float(value) * float(weight), float(weight)
        if metrics:
            outputs += trainer.predict(feeds, objective.scored_output).values()
            labels.append(feeds[next(iter(objective.label_names.values()))])
    if not sums:
        raise FeedError(EXHAUSTED)
    means = {name: float(total / (weight or 1)) for name, (total, weight) in sums.items()}
    results = objective.summarised(means)
    if metrics:  # on all samples at once, since one such as F1 is no mean over batches
        joined = np.concatenate(outputs), np.concatenate(labels)
        for name, function in metrics.items():
            if np.size(result := function(*joined)) != 1:
                raise ArgumentError(f"The metric {name!r} must return one number. Take its mean.")
            results[name] = float(np.ravel(result)[0])
    return results
