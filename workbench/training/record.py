"""The lists in which a run notes what happened."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from workbench.checkpoints.snapshot import Mark


class Record(NamedTuple):
    """A run's own lists, which only ever grow. Any thread may take a slice of them."""

    losses: Sequence[float]
    rates: Sequence[float]
    metrics: Sequence[Mapping[str, float]]
    marks: Sequence[Mark]


def scores_of(epoch: Mapping[str, float]) -> dict[str, float]:
    """An epoch's metrics, without those that only say when it was."""
    return {name: value for name, value in epoch.items() if name not in ("epoch", "step")}
