"""How far one optimizer step moves each tensor, beside its size."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from workbench.analysis.tensors.reading import sample_of
from workbench.arrays import FLOAT32, INT64, Array, root_mean_square
from workbench.display.tables import Table
from workbench.primitives.tensor import constant
from workbench.training.session import TrainingSession
from workbench.training.step.state import State
from workbench.training.step.trainer import trainer_of

_VALUES_IN_ALL, _LEAST_PER_TENSOR = 1 << 22, 512


class UpdateRatio(NamedTuple):
    name: str
    weight: float
    """Like `gradient` and `update`, a root mean square."""
    gradient: float
    update: float
    ratio: float
    """`update / weight`."""


class UpdateRatios(Table[UpdateRatio]):
    headings = "Parameter", "Weight", "Gradient", "Update", "Ratio"
    numeric_columns = 4
    sampled = False

    def _cells(self, row: UpdateRatio) -> tuple[str, ...]:
        return row.name, *(f"{value:.3g}" for value in row[1:])

    def footer(self) -> str:
        return "Root mean squares." + " Those of large tensors come from a sample." * self.sampled


def update_ratios(session: TrainingSession) -> UpdateRatios:
    """The size of the next update, relative to each trainable tensor.

    The session's optimizer works it out from the gradients of the last batch, and nothing
    changes. A ratio near 0.001 is usual.
    """
    with (trainer := trainer_of(session)).lock:
        return ratios_in(trainer.state, _VALUES_IN_ALL)


def ratios_in(state: State, budget: int) -> UpdateRatios:
    """Looks at about `budget` values."""
    count = max(budget // max(len(state.gradients), 1), _LEAST_PER_TENSOR)
    weights = {name: sample_of(state.values.download(name), count) for name in state.gradients}
    whole = state.gradients.borrow()
    gradients = {name: sample_of(x, count) for name, x in whole.items()}
    sizes = {name: root_mean_square(x) for name, x in gradients.items()}
    norm = math.hypot(*(sizes[name] * x.size**0.5 for name, x in whole.items()))
    clipping = min(state.recipe.clip_norm / (norm + 1e-6), 1) if state.recipe.clip_norm else 1

    # The rule works value by value, so all tensors of one age and group can go through it as one.
    by_age = defaultdict(list)
    for name in weights:
        by_age[state.optimizer_state.item(f"step/{name}"), state.recipe.rule_of(name)].append(name)
    updates: dict[str, Array] = {}
    for (age, _), names in by_age.items():
        slots = {
            slot: np.concatenate(
                [
                    sample_of(state.optimizer_state.download(f"{slot}/{name}"), count)
                    for name in names
                ]
            )
            for slot in state.recipe.optimizer.slots
        }
        weight, gradient = (np.concatenate([x[n] for n in names]) for x in (weights, gradients))
        update = _update(
            state, names[0], weight, gradient * clipping, {**slots, "step": np.array(age, INT64)}
        )
        ends = np.cumsum([weights[name].size for name in names])
        updates.update(zip(names, np.split(update, ends[:-1]), strict=True))

    def row(name: str) -> UpdateRatio:
        size, update = root_mean_square(weights[name]), root_mean_square(updates[name])
        ratio = update / size if size else update and math.inf
        return UpdateRatio(name, size, sizes[name], update, ratio)

    ratios = UpdateRatios([row(name) for name in weights])
    ratios.sampled = any(x.size > count for x in whole.values())
    return ratios


def _update(
    state: State, like: str, weight: Array, gradient: Array, kept: Mapping[str, Array]
) -> Array:
    recipe, step = state.recipe, len(state.losses)
    numbers = recipe.coefficients(recipe.rate_at(step))
    with np.errstate(all="ignore"):
        new, _ = recipe.apply(
            {like: (old := constant(weight))},
            {like: constant(gradient)},
            {f"{slot}/{like}": constant(x) for slot, x in kept.items()},
            constant(step + 1, INT64),
            {name: constant(number, FLOAT32) for name, number in numbers.items()},
        )
        value = new.get(old, old).value
        assert value is not None
        return np.asarray(value - weight)
