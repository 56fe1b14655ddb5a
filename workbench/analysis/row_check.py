"""Looks for NaN and infinity in every row of some data, and names the first that has them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from workbench.analysis.non_finite import NonFinite, searching
from workbench.analysis.probe import Probe
from workbench.analysis.samples import every_batch
from workbench.analysis.slowly import Slowly
from workbench.arrays import Array
from workbench.training.batches import Data


class Checked(NamedTuple):
    found: NonFinite
    rows: range
    """All so far, or else the one at fault, or its batch if none fails alone."""


def checking_rows(probe: Probe, data: Data | Array, batch_size: int) -> Iterator[Checked | None]:
    """What is known after each batch, up to the first fault. None where the caller can give up."""
    clean, start = NonFinite([], None), 0
    for batch in every_batch(probe, data, batch_size):
        count = probe.graph.batch_axes.count(batch)
        if found := (yield from _search(probe, batch, range(count))):
            for row in range(count):
                if alone := (yield from _search(probe, batch, range(row, row + 1))):
                    yield Checked(alone, range(start + row, start + row + 1))
                    return
            yield Checked(found, range(start, start + count))
            return
        clean, start = NonFinite.joined([clean, found]), start + count
        yield Checked(clean, range(start))


def _search(probe: Probe, batch: Mapping[str, Array], rows: range) -> Slowly[NonFinite]:
    """Copies fill a batch of a fixed size."""
    axes = probe.graph.batch_axes
    for found in searching(probe, axes.take(batch, np.resize(rows, axes.size or len(rows)))):
        if found is None:
            yield
    assert found is not None
    return found
