"""The forms that training data may take, and the batches that come from each."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from workbench.arrays import Array, as_array
from workbench.data.dataset import Dataset
from workbench.errors import ArgumentError, FeedError, quoted
from workbench.model.feeds import Feeds
from workbench.training.objective import Objective

Data: TypeAlias = Dataset | tuple[Any, Any] | Mapping[str, Any] | Iterable[Feeds]

EXHAUSTED = "The data gave no batch. A generator can be used only once; pass a list of feeds."
_EVALUATION_BATCH = 256


class Columns:
    """One array per feed, with a row per sample."""

    def __init__(self, feeds: Mapping[str, Any], objective: Objective, batch_size: int) -> None:
        named = objective.signature.named(feeds)
        self._arrays = {name: as_array(x, f"Input {name!r}") for name, x in named.items()}
        lengths = {name: len(x) if x.ndim else 0 for name, x in self._arrays.items()}
        self.samples = max(lengths.values())
        if set(lengths.values()) != {self.samples}:
            raise FeedError(f"All arrays must have one row per sample, but have {lengths} rows.")
        if not self.samples:
            raise FeedError("The data has no samples.")
        self.batch_size = batch_size
        for size in {min(batch_size, self.samples), self.samples % batch_size} - {0}:
            objective.check(self._arrays, size)

    def rows(self, selection: Array | slice) -> dict[str, Array]:
        return {name: array[selection] for name, array in self._arrays.items()}

    def __iter__(self) -> Iterator[dict[str, Array]]:
        for start in range(0, self.samples, self.batch_size):
            yield self.rows(slice(start, start + self.batch_size))


def batches_of(data: Data, objective: Objective, batch_size: int | None = None) -> Iterable[Feeds]:
    """`Columns` for data that is in memory, checked against the model; other feeds as they are."""
    batch_size = batch_size or objective.fixed_batch_size or _EVALUATION_BATCH
    if isinstance(data, Dataset):
        data = data.x, data.y
    if _is_pair(data, objective):
        data = _named_pair(*data, objective=objective)
    if isinstance(data, Mapping):
        return Columns(data, objective, batch_size)
    if isinstance(data, str | bytes | np.ndarray) or not isinstance(data, Iterable):
        raise ArgumentError(
            "Data must be a Dataset, a pair (x, y), a dict of arrays or an iterable of feeds, "
            f"not a {type(data).__name__}."
        )
    return data


def _is_pair(data: Data, objective: Objective) -> bool:
    """Two dicts could also be two batches, but then the second would hold inputs."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        return False
    return not isinstance(data[1], Mapping) or data[1].keys() <= objective.label_names.keys()


def _named_pair(*pair: Any, objective: Objective) -> dict[str, Any]:
    x, y = pair
    targets = objective.label_names
    inputs = [name for name in objective.signature.required if name not in targets.values()]
    if not isinstance(x, Mapping) and len(inputs) != 1:
        raise FeedError(f"The model has the inputs {quoted(inputs)}. Pass x as a dict.")
    if not isinstance(y, Mapping) and len(targets) != 1:
        raise FeedError(f"The losses are for the outputs {quoted(targets)}. Pass y as a dict.")
    labels = y if isinstance(y, Mapping) else dict.fromkeys(targets, y)
    feeds = x if isinstance(x, Mapping) else dict.fromkeys(inputs, x)
    return {**feeds, **{targets[output]: values for output, values in labels.items()}}
