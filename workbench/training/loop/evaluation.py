"""The loss and metrics of the current parameters on a whole dataset."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from workbench.arrays import Array
from workbench.backends.interface import FlatBuffer
from workbench.data.text.feeding import joined
from workbench.data.text.texts import IGNORED
from workbench.errors import ArgumentError, FeedError, quoted
from workbench.model.feeds import Feeds
from workbench.operators.mode import sampling
from workbench.primitives.tensor import setting
from workbench.training.loop.batches import EXHAUSTED
from workbench.training.losses.classification import OF_DECISIONS
from workbench.training.losses.counts import ClassCounts
from workbench.training.settings import takes_two
from workbench.training.step.trainer import DECISIONS, Trainer

Metric: TypeAlias = str | Callable[[Array, Array], float]
Metrics: TypeAlias = str | Iterable[str] | Mapping[str, Metric]

_FORMS = (
    "metrics must be a list of names such as 'f1', or a dict of functions of (outputs, labels), "
    "by name."
)


def checked_metrics(metrics: Metrics | None, trainer: Trainer) -> Mapping[str, Metric]:
    """By the name under which each is reported."""
    if metrics is None:
        return {}
    if not isinstance(metrics, Mapping):
        is_one = isinstance(metrics, str) or not isinstance(metrics, Iterable)
        names: list[Any] = [metrics] if is_one else list(metrics)
        if not all(isinstance(name, str) for name in names):
            raise ArgumentError(_FORMS)
        metrics = {name: name for name in names}
    offered = trainer.objective.metric_names
    for metric in metrics.values():
        if not isinstance(metric, str):
            if not takes_two(metric):
                raise ArgumentError(_FORMS)
            if not trainer.objective.label_names:
                raise ArgumentError("A metric needs labels, but this session's loss takes none.")
        elif metric not in offered:
            raise ArgumentError(
                f"This session's loss has no metric {metric!r}. It has "
                f"{quoted(sorted(offered)) if offered else 'none by name'}. For another, pass a "
                "dict with a function of (outputs, labels)."
            )
    return metrics


class Tally:
    """The loss and the objective's own metrics, however the data is cut into batches."""

    def __init__(self, trainer: Trainer, parameters: FlatBuffer, *, by_class: bool = False) -> None:
        self._trainer, self._parameters = trainer, parameters
        self._measure = trainer.judged if by_class else trainer.metrics
        self.counts: dict[str, ClassCounts] = defaultdict(ClassCounts)
        """With `by_class`, each classifier's, by the prefix of its metrics' names."""
        self._sampling = trainer.sampling()
        self._sums: dict[str, Array] = defaultdict(lambda: np.zeros(2))

    def add(self, batch: Feeds) -> Mapping[str, Array]:
        """Returns the batch as the model took it."""
        feeds = self._trainer.objective.eval_signature.convert(batch)
        with setting(sampling, self._sampling):
            means = self._measure(feeds, self._parameters)
        for name in [name for name in means if name.startswith(DECISIONS)]:
            self.counts[name.removeprefix(DECISIONS)].add(*means.pop(name))
        for name, (value, weight) in means.items():
            self._sums[name] += float(value) * float(weight), float(weight)
        return feeds

    def results(self) -> dict[str, float]:
        if not self._sums:
            raise FeedError(EXHAUSTED)
        means = {name: float(total / (weight or 1)) for name, (total, weight) in self._sums.items()}
        return self._trainer.objective.summarised(means)


def evaluate(
    trainer: Trainer, batches: Iterable[Feeds], metrics: Mapping[str, Metric]
) -> dict[str, float]:
    named = {name: x for name, x in metrics.items() if isinstance(x, str)}
    functions = {name: x for name, x in metrics.items() if not isinstance(x, str)}
    by_class = any(x in OF_DECISIONS for x in named.values())
    objective, tally = trainer.objective, Tally(trainer, trainer.state.values, by_class=by_class)
    outputs: list[Array] = []
    labels: list[Array] = []
    for batch in batches:
        feeds = tally.add(batch)
        if functions:
            if (name := next(iter(objective.label_names.values()))) not in feeds:
                raise FeedError(f"A metric needs labels. Feed {name!r} too.")
            outputs += trainer.predict(feeds, objective.scored_output).values()
            labels.append(feeds[name])
    results = tally.results()
    for name, metric in named.items():
        if metric in OF_DECISIONS:
            results |= {prefix + name: x.score(metric) for prefix, x in tally.counts.items()}
        elif metric in results:
            results[name] = results[metric]
    if functions:  # on all samples at once, since one such as F1 is no mean over batches
        whole = joined(outputs), joined(labels, IGNORED)
        for name, function in functions.items():
            if np.size(result := function(*whole)) != 1:
                raise ArgumentError(f"The metric {name!r} must return one number. Take its mean.")
            results[name] = float(np.ravel(result)[0])
    return results
