"""The learning-rate range test: a short run in which the rate rises until the loss does."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from workbench.analysis.cancellable import last_of
from workbench.arrays import Array
from workbench.errors import ArgumentError, NonFiniteError, whole_number
from workbench.training.loop.batches import Data
from workbench.training.loop.epochs import Epochs
from workbench.training.session import TrainingSession
from workbench.training.settings import number
from workbench.training.step.trainer import trainer_of

LOW, HIGH, STEPS = 1e-7, 10.0, 100
_REACH = 3  # steps on either side that the smoothing takes in
_BASELINE = 10  # the first steps, whose rates are too small to matter


@dataclass(frozen=True, eq=False)
class RateRange:
    """Each update's learning rate, and the loss of its batch."""

    rates: Array = field(repr=False)
    losses: Array = field(repr=False)

    @property
    def smoothed(self) -> Array:
        """A centred mean, since a running one would put the minimum at too high a rate."""
        padded = np.pad(self.losses, _REACH, constant_values=np.nan)
        return np.asarray(np.nanmean(sliding_window_view(padded, 2 * _REACH + 1), 1))

    @property
    def suggestion(self) -> float | None:
        """A tenth of the rate with the lowest loss. None if no rate did better than chance."""
        best, first = int(self.smoothed.argmin()), self.losses[:_BASELINE]
        if best < _BASELINE:
            return None
        # How much batches differ. Differences between neighbours leave the trend out.
        noise = np.median(np.abs(np.diff(self.losses[: best + 1])))
        if self.smoothed[best] >= first.mean() - 1.5 * noise:
            return None
        return float(f"{self.rates[best] / 10:.1g}")

    @property
    def limits(self) -> tuple[float, float]:
        """Of a plot's loss axis, which the last steps would otherwise have to themselves."""
        low, start = float(self.losses.min()), float(self.losses[:_BASELINE].max())
        return low, min(start + 0.5 * (start - low), float(self.losses.max()))

    def __repr__(self) -> str:
        return f"RateRange({len(self.rates)} steps, suggestion={self.suggestion})"


def learning_rate_range(
    session: TrainingSession,
    data: Data,
    *,
    low: float = LOW,
    high: float = HIGH,
    steps: int = STEPS,
    batch_size: int | None = None,
) -> RateRange:
    """Tries rising learning rates on a copy of the session, and gives `.rates`, `.losses`,
    `.smoothed` and a `.suggestion`.

    It stops early once the loss has blown up. The result has `rates`, `losses` and a `suggestion`.

    >>> wb.analysis.learning_rate_range(session, data).suggestion
    """
    return last_of(trying_rates(session, data, low, high, steps, batch_size))


def trying_rates(
    session: TrainingSession,
    data: Data,
    low: float = LOW,
    high: float = HIGH,
    steps: int = STEPS,
    batch_size: int | None = None,
) -> Iterator[RateRange]:
    """What is known after each update."""
    low, high = number("low", low, zero=False), number("high", high, zero=False)
    if low >= high:
        raise ArgumentError(f"low must be below high, but they are {low:g} and {high:g}.")
    rates = np.geomspace(low, high, whole_number("steps", steps, minimum=2 * _BASELINE))
    with (original := trainer_of(session)).lock:
        trainer = original.twin()
    state, losses = trainer.state, list[float]()
    loop = Epochs(trainer, data, state.batch_size if batch_size is None else batch_size, None)
    for rate in rates:
        state.recipe, before = state.recipe.at_rate(rate), len(state.losses)
        try:
            while len(state.losses) == before:
                loop.step()
        except NonFiniteError:
            if not losses:
                raise
            return
        losses.append(state.losses[-1])
        yield RateRange(rates[: len(losses)], np.array(losses))
        start = max(losses[:_BASELINE])
        if min(losses[-2:]) > start + 3 * abs(start):  # one hard batch proves nothing
            return
