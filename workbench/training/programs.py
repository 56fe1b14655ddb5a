"""The programs of a training step. Each takes the feeds, and then the banks of a `State`."""

from functools import reduce
from typing import NamedTuple

from workbench.arrays import FLOAT32, INT32
from workbench.engine.program import Program
from workbench.errors import ArgumentError
from workbench.primitives.checks import CheckFinite
from workbench.primitives.differentiation import watch
from workbench.primitives.elementwise import add, cast, minimum, sqrt, where
from workbench.primitives.randomness import scramble
from workbench.primitives.reductions import SumSquares
from workbench.primitives.tensor import Tensor, constant, current_node, setting
from workbench.training.diagnosis import first_non_finite
from workbench.training.objective import Backward, Named, Objective
from workbench.training.recipe import Recipe

Updates = dict[Tensor, Tensor]


class Banks(NamedTuple):
    parameters: Named
    gradients: Named
    next_gradients: Named
    optimizer_state: Named
    coefficients: Named
    progress: Named


def train_step(objective: Objective, feeds: Named, *banks: Named) -> Program:
    """Adds to the gradients."""
    state = Banks(*banks)
    backward, checks, updates = _pass(objective, feeds, state)
    with setting(current_node, "accumulate"):
        sums = {name: state.gradients[name] + grad for name, grad in backward.gradients.items()}
    updates.update((state.gradients[name], total) for name, total in sums.items())
    return Program(backward.outputs, [*checks, _squared_norm(sums)], updates=updates)


def partial_step(objective: Objective, feeds: Named, *banks: Named) -> Program:
    """Keeps the gradients and the loss as means over the batches since the last update."""
    state = Banks(*banks)
    backward, checks, updates = _pass(objective, feeds, state)
    progress, (loss, weight) = state.progress, backward.loss
    with setting(current_node, "accumulate"):
        earlier = where(progress["pending"] > 0, progress["pending_weight"], 0)
        share = where(earlier > 0, weight / (earlier + weight), 1)
        for name, grad in backward.gradients.items():
            updates[state.gradients[name]] = (1 - share) * state.gradients[name] + share * grad
        updates[progress["loss"]] = (1 - share) * where(
            earlier > 0, progress["loss"], 0
        ) + share * loss
        updates[progress["pending"]] = progress["pending"] + 1
        updates[progress["pending_weight"]] = earlier + weight
    checks.append(_squared_norm(backward.gradients))
    return Program({"loss": loss}, checks, updates=updates)


def optimizer_step(recipe: Recipe, feeds: Named, *banks: Named) -> Program:
    state = Banks(*banks)
    norm = _squared_norm(state.gradients)
    return Program({}, [norm], updates=_update(recipe, state.gradients, norm, state))


def whole_step(objective: Objective, recipe: Recipe, feeds: Named, *banks: Named) -> Program:
    """Leaves the gradients in the spare bank, so that a refused step keeps the old ones."""
    state = Banks(*banks)
    backward, checks, updates = _pass(objective, feeds, state)
    norm = _squared_norm(backward.gradients)
    stores = {state.next_gradients[name]: grad for name, grad in backward.gradients.items()}
    updates.update(_update(recipe, backward.gradients, norm, state))
    return Program({}, [*checks, norm], stores, updates)


def explanation(objective: Objective, feeds: Named, *banks: Named) -> Program:
    """Run eagerly after a refused step, it says where the NaN or infinity began."""
    state = Banks(*banks)
    inputs, parameters = (
        {n: watch(x) for n, x in group.items()} for group in (feeds, state.parameters)
    )
    sources = {x: f"The input {name!r}" for name, x in inputs.items()}
    sources.update((x, f"The parameter {name!r}") for name, x in parameters.items())
    _, loss, grads, statistics = objective.backward(
        inputs, parameters, state.gradients, _key(state)
    )
    return Program({"cause": first_non_finite(loss.value, {**grads, **statistics}, sources)})


def _key(state: Banks) -> Tensor:
    return scramble(scramble(state.progress["seed"]) + cast(state.progress["batches"], INT32))


def _pass(
    objective: Objective, feeds: Named, state: Banks
) -> tuple[Backward, list[Tensor], Updates]:
    """Forward and backward, with the checks and updates that every kind of step has."""
    _require_trainable(state.gradients)
    backward = objective.backward(feeds, state.parameters, state.gradients, _key(state))
    progress = state.progress
    with setting(current_node, "checks"):
        loss = backward.loss.value
        updates = {progress["loss"]: loss, progress["batches"]: progress["batches"] + 1}
        checks = [CheckFinite("The loss")(loss)]
        for name, value in backward.statistics.items():
            checks.append(CheckFinite(f"The running statistic {name!r}")(value))
            updates[state.parameters[name]] = value
    return backward, checks, updates


def _require_trainable(gradients: Named) -> None:
    if not gradients:
        raise ArgumentError("Every parameter is frozen. Call unfreeze() with those to train.")


def _squared_norm(gradients: Named) -> Tensor:
    _require_trainable(gradients)
    with setting(current_node, "checks"):
        squares = reduce(add, [SumSquares.of(grad) for grad in gradients.values()])
        return CheckFinite("The norm of the gradients")(squares)


def _update(recipe: Recipe, gradients: Named, squared_norm: Tensor, state: Banks) -> Updates:
    optimizer, progress = recipe.optimizer, state.progress
    with setting(current_node, "optimizer"):
        updates = {progress["steps"]: progress["steps"] + 1}
        updates[progress["pending"]] = constant(0, progress["pending"].dtype)
        scale = recipe.clip_norm and minimum(recipe.clip_norm / (sqrt(squared_norm) + 1e-6), 1)
        for name, grad in gradients.items():
            value, count = state.parameters[name], state.optimizer_state[f"step/{name}"]
            slots = {slot: state.optimizer_state[f"{slot}/{name}"] for slot in optimizer._slots}
            updates[count] = count + 1
            step = cast(updates[count], FLOAT32)
            clipped = grad if scale is None else grad * scale
            updates[value], new = optimizer._update(value, clipped, slots, step, state.coefficients)
            updates.update((slots[slot], new[slot]) for slot in slots)
    return updates
