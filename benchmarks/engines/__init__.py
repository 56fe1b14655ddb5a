"""One module per engine. Its `trainer(job)` or `predictor(job)` returns a `Step`, and its
`runner(stream)` a `benchmarks.streams.Run`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.workloads import THREADS

Feeds = dict[str, np.ndarray]
Step = Callable[[Feeds], float | np.ndarray]
"""Finishes an update and returns the loss, or returns the model's output."""


@dataclass(frozen=True)
class Job:
    """A model and its data. In data.npz, each feed has a first axis that counts the batches."""

    name: str
    folder: Path
    trains: bool = False
    network: str | None = None
    """Its name in `benchmarks.networks`, for the engines that do not read ONNX."""
    threads: int = THREADS
    batch_size: int | None = None
    """To cut or repeat the samples to."""

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    def batches(self) -> list[Feeds]:
        with np.load(self.folder / "data.npz") as data:
            rows = zip(*data.values(), strict=True)
            batches = [dict(zip(data, row, strict=True)) for row in rows]
        return [resized(feeds, self.batch_size) if self.batch_size else feeds for feeds in batches]


def resized(feeds: Feeds, batch_size: int) -> Feeds:
    return {name: np.resize(x, (batch_size, *x.shape[1:])) for name, x in feeds.items()}
