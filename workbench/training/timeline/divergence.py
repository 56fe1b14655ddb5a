"""Tells from a run's losses whether it has lost what it had learnt, and from when."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from workbench.arrays import Array
from workbench.training.history import Record
from workbench.training.step.state import State
from workbench.training.step.trainer import Trainer
from workbench.training.timeline.branches import Moment, Settings

_STEPS, _SAMPLES = 16, 256  # that a level is the mean of, at least
_NOISE_STEPS = 256
_NOISE = 1.25  # times the spread of single losses; about five times that of a level
_NATS = 0.5  # a rise that ruins a classifier, however high its loss began
_EXPLOSION, _EXPLODED_STEPS = 10, 4  # so many margins above the best need only so many steps
_TELLING_BATCH = 16


class Divergence(NamedTuple):
    best: float
    """The lowest mean loss over some steps."""
    loss: float
    """The level that it rose to."""
    sound_step: int
    """The last step at which the parameters were about as good as at their best."""
    sound_rate: float
    """The learning rate when they were at their best."""


class _Baseline(NamedTuple):
    level: float
    end: int
    spread: float
    """Of single losses."""
    margin: float
    """The rise that counts as harm."""


def find_divergence(
    record: Record, since: int, batch_size: int | None, *, classifies: bool, refused: bool
) -> Divergence | None:
    """Among the steps from `since` on. A run whose last step was `refused` has diverged anyhow."""
    losses = np.array(record.losses[since:], np.float64)
    unknown = np.flatnonzero(np.isnan(losses))  # from a checkpoint that had no history
    skipped = int(unknown[-1]) + 1 if len(unknown) else 0
    losses, since = losses[skipped:], since + skipped
    if not len(losses):
        return None
    block = max(_STEPS, min(_SAMPLES // (batch_size or 4), len(losses) // 8))
    judge = _Judge(losses, block)

    def found(baseline: _Baseline, level: float) -> Divergence:
        sound = judge.last_sound(baseline)
        rate = record.rates[since + min(baseline.end - 1, sound)]
        return Divergence(float(baseline.level), float(level), since + sound, rate)

    # If the harm came within the first block, one batch is all that shows how good the start was.
    first, best = (
        _Baseline(losses[0], 1, abs(losses[0]) / 4, 2 * abs(losses[0])),
        judge.best(classifies),
    )
    is_telling = refused or (batch_size or 0) >= _TELLING_BATCH
    from_first = is_telling and (best is None or best.level > first.level + first.margin / 4)
    for baseline in filter(None, [first if from_first else None, best]):
        if (level := judge.lasting_rise(baseline)) is not None or refused:
            return found(baseline, losses[-1] if level is None else level)
    # A network that an explosion has killed settles where an untrained one began.
    never_learnt = is_telling and best and best.level > first.level - first.spread / 2
    if never_learnt and (peak := judge.peak()) > first.level + _EXPLOSION * first.margin:
        return found(first, peak)
    return None


class _Judge:
    def __init__(self, losses: Array, block: int) -> None:
        self._losses, self._block = losses, block

    def _levels(self, losses: Array) -> Array:
        whole = losses[: len(losses) // self._block * self._block]
        return np.asarray(whole.reshape(-1, self._block).mean(1))

    def best(self, classifies: bool) -> _Baseline | None:
        if not len(levels := self._levels(self._losses)):
            return None
        best, end = levels.min(), self._block * (int(levels.argmin()) + 1)
        jumps = np.diff(self._losses[max(end - _NOISE_STEPS, 0) : end])  # without the trend
        spread = float(np.sqrt(np.square(jumps).mean() / 2))
        noise, progress = _NOISE * spread, levels[0] - best
        lost = min(progress / 2, _NATS) if classifies else progress / 2
        # Where the run has hardly improved, as in fine-tuning, only a large rise means anything.
        margin = max(noise, lost, 0 if progress > 2 * noise else abs(best) / 2)
        return _Baseline(best, end, spread, margin)

    def lasting_rise(self, baseline: _Baseline) -> float | None:
        """One bad batch raises only one of two levels."""
        after, limit = self._losses[baseline.end :], baseline.level + baseline.margin
        recent, last = after[-2 * self._block :], after[-_EXPLODED_STEPS:]
        if len(recent) == 2 * self._block and self._levels(recent).min() > limit:
            return float(recent[self._block :].mean())
        if len(last) == _EXPLODED_STEPS and last.min() > limit + _EXPLOSION * baseline.margin:
            return float(np.median(last))
        return None

    def peak(self) -> float:
        """The highest loss that several steps in a row had."""
        return float(sliding_window_view(self._losses, _EXPLODED_STEPS).min(1).max())

    def last_sound(self, baseline: _Baseline) -> int:
        """A step's loss is that of the parameters before its update."""
        losses, block = self._losses, self._block
        near = baseline.level + min(baseline.spread, baseline.margin / 2)
        # After the first batch's level, a dead network's would pass for sound.
        sound = np.flatnonzero((self._levels(losses) <= near) & (baseline.end > 1))
        end = block * (int(sound[-1]) + 1) if len(sound) else baseline.end
        # The harm may have begun within that block, or only part of the way through the next.
        start = max(end - block, min(baseline.end, end - 1))
        high = np.flatnonzero(losses[start : end + block] > near + 3 * baseline.spread)
        if len(high):
            return max(start + int(high[0]) - 1, 0)
        return len(losses) - 1 if len(losses) < end + block else end - 1


class WayBack(NamedTuple):
    moment: Moment
    settings: Settings

    @property
    def learning_rate(self) -> float:
        return self.settings.recipe.rate_at(self.moment.step)


def way_back(found: Divergence, moments: Sequence[Moment], state: State) -> WayBack | None:
    """`moments` lead to the state."""
    if not (sound := [moment for moment in moments if moment.step <= found.sound_step]):
        return None
    # A moment has what was changed at its step, which may be the very harm.
    moment = sound[-1]
    settings = moment.past.settings
    recipe, now = settings.recipe, state.recipe.rate_at(len(state.losses))
    rate = min(recipe.rate_at(moment.step), found.sound_rate or now)
    is_as_now = recipe.at_rate(0) == state.recipe.at_rate(0)
    is_as_now &= (settings.trainable, settings.batch_size or state.batch_size) == (
        tuple(state.gradients),
        state.batch_size,
    )
    highest = max(now, *state.rates[moment.step :][-4096:])
    if is_as_now and rate >= 0.99 * highest:  # it would only diverge again
        rate /= 10
    elif recipe != state.recipe and rate >= 0.99 * recipe.rate_at(moment.step):
        return WayBack(moment, settings)  # with its schedule, which is not what did the harm
    return WayBack(moment, settings._replace(recipe=recipe.at_rate(float(f"{rate:.3g}"))))


def settle_on(trainer: Trainer, settings: Settings) -> None:
    state, step = trainer.state, len(trainer.state.losses)
    if (settings.recipe, settings.trainable) != (state.recipe, tuple(state.gradients)):
        trainer.adopt(state := state.changed(settings.trainable, settings.recipe))
    state.batch_size = settings.batch_size or state.batch_size
    state.marks = tuple(m for m in state.marks if m.step < step or m.kind == "parameters")
    state.mark("learning rate", f"back, with lr {settings.recipe.rate_at(step):.3g}")
    trainer.refusal = None
