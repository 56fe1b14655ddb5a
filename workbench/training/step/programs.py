"""The programs of a training step. Each takes the feeds, and then the flat buffers of a `State`."""

from functools import reduce
from math import isfinite
from typing import NamedTuple

from workbench.arrays import INT32, INT64
from workbench.compiler.program import Program
from workbench.errors import ArgumentError
from workbench.primitives.checks import CheckFinite
from workbench.primitives.elementwise import add, cast, minimum, sqrt, where
from workbench.primitives.randomness import scramble
from workbench.primitives.reductions import SumSquares
from workbench.primitives.tensor import Tensor, constant, current_node, setting
from workbench.training.optimizers import Updates
from workbench.training.step.accumulation import accumulated
from workbench.training.step.diagnosis import Sources
from workbench.training.step.objective import BackwardPass, Named, Objective
from workbench.training.step.recipe import Recipe


class Stored(NamedTuple):
    parameters: Named
    gradients: Named
    next_gradients: Named
    optimizer_state: Named
    coefficients: Named
    masks: Named
    progress: Named


def train_step(objective: Objective, feeds: Named, *buffers: Named) -> Program:
    """Adds to the gradients."""
    state = Stored(*buffers)
    backward, checks, updates = _pass(objective, feeds, state)
    with setting(current_node, "accumulate"):
        sums = {name: state.gradients[name] + grad for name, grad in backward.gradients.items()}
    updates.update((state.gradients[name], total) for name, total in sums.items())
    return Program(backward.outputs, [*checks, _squared_norm(sums)], updates=updates)


def partial_step(objective: Objective, feeds: Named, *buffers: Named) -> Program:
    """Keeps the gradients and the loss as means over the batches since the last update."""
    state = Stored(*buffers)
    backward, checks, updates = _pass(objective, feeds, state, parts=True)
    with setting(current_node, "accumulate"):
        updates |= accumulated(backward, state.gradients, state.optimizer_state, state.progress)
    checks.append(_squared_norm(backward.gradients))
    return Program({}, checks, updates=updates)


def optimizer_step(objective: Objective, recipe: Recipe, feeds: Named, *buffers: Named) -> Program:
    state = Stored(*buffers)
    norm = _squared_norm(state.gradients)
    updates, left = _update(objective, recipe, state.gradients, norm, state)
    updates.update((state.gradients[name], grad) for name, grad in left.items())
    return Program({}, [norm], updates=updates)


def whole_step(objective: Objective, recipe: Recipe, feeds: Named, *buffers: Named) -> Program:
    """Leaves the gradients in the spare buffer, so that a refused step keeps the old ones."""
    state = Stored(*buffers)
    backward, checks, updates = _pass(objective, feeds, state)
    norm = _squared_norm(backward.gradients)
    more, left = _update(objective, recipe, backward.gradients, norm, state)
    stores = {state.next_gradients[name]: grad for name, grad in left.items()}
    return Program({}, [*checks, norm], stores, {**updates, **more})


def explanation(objective: Objective, feeds: Named, *buffers: Named) -> Program:
    """Run eagerly after a refused step, it says where the NaN or infinity began."""
    state = Stored(*buffers)
    sources = Sources(feeds, state.parameters)
    _, (loss, _), grads, statistics, _ = objective.backward(
        sources.feeds, sources.parameters, state.gradients, _key(state), parts=False
    )
    fault = sources.fault_behind([loss, *grads.values(), *statistics.values()], loss)
    if fault is None and grads and not isfinite(_sum_of_squares(grads).numpy()):
        fault = sources.steepest(grads, loss)
    return Program({"fault": fault})


def _key(state: Stored) -> Tensor:
    return scramble(scramble(state.progress["seed"]) + cast(state.progress["batches"], INT32))


def _pass(
    objective: Objective, feeds: Named, state: Stored, *, parts: bool = False
) -> tuple[BackwardPass, list[Tensor], Updates]:
    """Forward and backward, with the checks and updates that every kind of step has."""
    _require_trainable(state.gradients)
    backward = objective.backward(feeds, state.parameters, state.gradients, _key(state), parts)
    with setting(current_node, "pruning"):
        # As in PyTorch, what is pruned counts neither in the norm nor in the moments.
        backward = backward._replace(
            gradients=_pruned(backward.gradients, state),
            statistics=_pruned(backward.statistics, state),
            parts=[(loss, _pruned(grads, state)) for loss, grads in backward.parts],
        )
    progress = state.progress
    with setting(current_node, "checks"):
        loss = backward.loss.value
        updates = {progress["loss"]: loss, progress["batch_loss"]: loss}
        updates[progress["batches"]] = progress["batches"] + 1
        checks = [CheckFinite("The loss")(loss)]
        for name, value in backward.statistics.items():
            checks.append(CheckFinite(f"The running statistic {name!r}")(value))
            updates[state.parameters[name]] = value
    return backward, checks, updates


def _pruned(tensors: Named, state: Stored) -> Named:
    masks = state.masks
    return {name: where(masks[name], x, 0) if name in masks else x for name, x in tensors.items()}


def _require_trainable(gradients: Named) -> None:
    if not gradients:
        raise ArgumentError("Every parameter is frozen. Call unfreeze() with those to train.")


def _squared_norm(gradients: Named) -> Tensor:
    _require_trainable(gradients)
    with setting(current_node, "checks"):
        return CheckFinite("The norm of the gradients")(_sum_of_squares(gradients))


def _sum_of_squares(gradients: Named) -> Tensor:
    return reduce(add, [SumSquares.of(grad) for grad in gradients.values()])


def _update(
    objective: Objective, recipe: Recipe, gradients: Named, squared_norm: Tensor, state: Stored
) -> tuple[Updates, Named]:
    """The updates, and the gradients to keep: these, unless the optimizer writes to them."""
    progress, slots = state.progress, state.optimizer_state
    with setting(current_node, "optimizer"):
        step, used = progress["steps"] + 1, gradients
        if recipe.clip_norm:
            scale = minimum(recipe.clip_norm / (sqrt(squared_norm) + 1e-6), 1)
            used = {name: grad * scale for name, grad in gradients.items()}
        updates, left = recipe.apply(state.parameters, used, slots, step, state.coefficients)
        # Moments from before the pruning would move the zeros.
        moved = {n: updates[x] for n in state.masks if (x := state.parameters[n]) in updates}
        updates.update((state.parameters[name], x) for name, x in _pruned(moved, state).items())
        updates.update((slots[f"step/{name}"], slots[f"step/{name}"] + 1) for name in gradients)
        for name in (name for name in gradients if name in objective.conditional):
            # As in PyTorch, a parameter without a gradient neither decays nor counts the step.
            was_reached = SumSquares.of(gradients[name]) > 0
            own = (slots[f"{slot}/{name}"] for slot in ("step", *recipe.optimizer.slots))
            for entry in (state.parameters[name], *own):
                updates[entry] = where(was_reached, updates[entry], entry)
        updates.update({progress["steps"]: step, progress["pending"]: constant(0, INT64)})
    return updates, {name: gradients[name] if x is used[name] else x for name, x in left.items()}
