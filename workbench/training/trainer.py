"""Takes training steps on a `State`. It has no lock: its callers take turns."""

from __future__ import annotations

import threading
from dataclasses import replace
from functools import partial

from workbench.arrays import Array
from workbench.engine.function import Function
from workbench.engine.program import Program
from workbench.engine.tape import Timing
from workbench.model.feeds import Feeds
from workbench.training import programs
from workbench.training.objective import Objective
from workbench.training.state import State


class Turns:
    """Lets one thread at a time use a trainer, and keeps a training loop from starving others.

    A Python lock is not fair: a loop that releases it takes it again before a waiter has woken.
    So a caller holds `door` while it waits for `room`, and a loop passes the door at every step.
    """

    def __init__(self) -> None:
        self.door = threading.RLock()
        self.room = threading.RLock()

    def for_loop(self) -> threading.RLock:
        with self.door:
            return self.room


class Trainer:
    def __init__(self, objective: Objective, state: State, *, compiled: bool) -> None:
        self.objective = objective
        self.state = state
        self.turns = Turns()
        self._compiled = compiled
        self.forget_tapes()

    def forget_tapes(self) -> None:
        objective, optimizer = self.objective, self.state.optimizer
        function = partial(Function, compiled=self._compiled)
        self._train = function(partial(programs.train_step, objective))
        self._update = function(partial(programs.optimizer_step, optimizer))
        self._step = function(partial(programs.whole_step, objective, optimizer))
        self._loss = function(lambda *inputs: Program({"loss": objective.loss(*inputs)}))
        self._metrics = function(lambda *inputs: Program(objective.metrics(*inputs)))

    def adopt(self, state: State) -> None:
        """Continues from another state, with the same tapes where they still fit."""
        old, self.state = self.state, state
        same_optimizer = replace(old.optimizer, lr=0) == replace(state.optimizer, lr=0)
        if not same_optimizer or list(old.gradients) != list(state.gradients):
            self.forget_tapes()

    def train_step(self, feeds: Feeds) -> dict[str, Array]:
        return self._train(self.objective.signature.convert(feeds), *self.state.banks)

    def optimizer_step(self) -> None:
        try:
            self._update({}, *self.state.banks)
        finally:
            self.state.settle(new_gradients=False)

    def step(self, feeds: Feeds) -> float:
        state = self.state
        try:
            self._step(self.objective.signature.convert(feeds), *state.banks)
        finally:
            state.settle(new_gradients=True)
        return state.losses[-1]

    def eval_step(self, feeds: Feeds) -> dict[str, Array]:
        return self._loss(self.objective.signature.convert(feeds), self.state.parameters)

    def metrics(self, feeds: Feeds) -> dict[str, Array]:
        return self._metrics(self.objective.signature.convert(feeds), self.state.parameters)

    def profile(self, feeds: Feeds) -> list[Timing]:
        return self._step.profile(self.objective.signature.convert(feeds), *self.state.banks)
