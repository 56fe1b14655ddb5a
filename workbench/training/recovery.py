"""The way back from a divergence: to which moment, and with which settings."""

from collections.abc import Sequence
from typing import NamedTuple

from workbench.training.branches import Moment, Settings
from workbench.training.divergence import Divergence
from workbench.training.state import State
from workbench.training.trainer import Trainer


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
    settings = moment._past.settings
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
