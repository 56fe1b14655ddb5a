"""The forms that training data may take, and the batches that come from each."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from workbench.arrays import Array, as_array
from workbench.data.dataset import Dataset
from workbench.errors import ArgumentError, FeedError, quoted
from workbench.model.feeds import Feeds
from workbench.training.objective import LABELS, Objective

Data: TypeAlias = Dataset | tuple[Any, Any] | Mapping[str, Any] | Iterable[Feeds]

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
    if isinstance(data, tuple | list) and len(data) == 2 and not isinstance(data[1], Mapping):
        x, y = data
        if not isinstance(x, Mapping):
            names = [name for name in objective.signature.required if name != LABELS]
            if len(names) != 1:
                raise FeedError(f"The model has the inputs {quoted(names)}. Pass x as a dict.")
            x = {names[0]: x}
        data = {**x, LABELS: y}
    if isinstance(data, Mapping):
        return Columns(data, objective, batch_size)
    if isinstance(data, str | bytes | np.ndarray) or not isinstance(data, Iterable):
        raise ArgumentError(
            "Data must be a Dataset, a pair (x, y), a dict of arrays or an iterable of feeds, "
            f"not a {type(data).__name__}."
        )
    return data


def sample_count(feeds: Mapping[str, Array]) -> int:
    return next((len(array) for array in feeds.values() if array.ndim), 1)
