"""The programs of a training step. Each takes the feeds, and then the banks of a `State`."""

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

from workbench.arrays import FLOAT32
from workbench.engine.program import Program
from workbench.primitives.checks import CheckFinite
from workbench.primitives.differentiation import gradients, watch
from workbench.primitives.elementwise import add, cast
from workbench.primitives.reductions import SumSquares
from workbench.primitives.tensor import Tensor, constant, current_node, setting
from workbench.training.objective import Objective
from workbench.training.optimizers import Optimizer

Named = Mapping[str, Tensor]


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
    loss, grads = _backward(objective, feeds, state)
    with setting(current_node, "accumulate"):
        sums = {state.gradients[name]: state.gradients[name] + g for name, g in grads.items()}
    updates = {**sums, state.progress["loss"]: loss}
    return Program({"loss": loss}, _checks(loss, grads), updates=updates)


def optimizer_step(optimizer: Optimizer, feeds: Named, *banks: Named) -> Program:
    state = Banks(*banks)
    checks = _checks(None, state.gradients)
    return Program({}, checks, updates=_updates(optimizer, state.gradients, state))


def whole_step(objective: Objective, optimizer: Optimizer, feeds: Named, *banks: Named) -> Program:
    """Leaves the gradients in the spare bank, so that a refused step keeps the old ones."""
    state = Banks(*banks)
    loss, grads = _backward(objective, feeds, state)
    checks = _checks(loss, grads)
    stores = {state.next_gradients[name]: grad for name, grad in grads.items()}
    updates = {**_updates(optimizer, grads, state), state.progress["loss"]: loss}
    return Program({}, checks, stores, updates)


def _backward(objective: Objective, feeds: Named, state: Banks) -> tuple[Tensor, dict[str, Tensor]]:
    trainable = {name: watch(state.parameters[name]) for name in state.gradients}
    loss = objective.loss(feeds, {**state.parameters, **trainable})
    grads = gradients({loss: constant(1, FLOAT32)}, list(trainable.values()))
    return loss, dict(zip(trainable, grads, strict=True))


def _checks(loss: Tensor | None, grads: Named) -> list[Tensor]:
    with setting(current_node, "checks"):
        checks = [] if loss is None else [CheckFinite("The loss")(loss)]
        squares = [SumSquares.of(grad) for grad in grads.values()]
        return [*checks, CheckFinite("The norm of the gradients")(reduce(add, squares))]


def _updates(optimizer: Optimizer, grads: Named, state: Banks) -> dict[Tensor, Tensor]:
    with setting(current_node, "optimizer"):
        updates = {state.progress["steps"]: state.progress["steps"] + 1}
        for name, grad in grads.items():
            value, count = state.parameters[name], state.optimizer_state[f"step/{name}"]
            slots = {slot: state.optimizer_state[f"{slot}/{name}"] for slot in optimizer._slots}
            updates[count] = count + 1
            step = cast(updates[count], FLOAT32)
            updates[value], new = optimizer._update(value, grad, slots, step, state.coefficients)
            updates.update((slots[slot], new[slot]) for slot in slots)
    return updates
