"""Takes training steps on a `State`. It has no lock: its callers take turns."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Protocol
from weakref import WeakSet

import numpy as np

from workbench.arrays import Array
from workbench.backends.cpu.runtime.executable import Timing
from workbench.checkpoints.snapshot import Snapshot
from workbench.compiler.program import Bank, Program
from workbench.data.schema import Schema
from workbench.engine.function import Function
from workbench.errors import CheckpointError, NonFiniteError, WorkbenchError
from workbench.interrupts import deferring_interrupts, followed_by
from workbench.model.feeds import Feeds
from workbench.model.forward import Forward, Outputs
from workbench.operators.mode import Sampling, sampling
from workbench.primitives.tensor import setting
from workbench.training.step import programs
from workbench.training.step.diagnosis import Fault, Refusal
from workbench.training.step.lock import Turns
from workbench.training.step.objective import Named, Objective
from workbench.training.step.state import State


class Witness(Protocol):
    """Gets to see a state before it is left behind."""

    def before_step(self) -> None: ...

    def before_change(self, *, may_be_habit: bool = False) -> None:
        """Of the parameters or of the whole state, by anything but a step."""

    def after_change(self, label: str) -> None: ...


class Onlooker(Protocol):
    def step_refused(self, refusal: Refusal) -> None:
        """Called on the thread that trains, in its turn. It must be quick."""


class Trainer:
    def __init__(self, objective: Objective, state: State, compiled: bool) -> None:
        self.objective, self.state, self.turns = objective, state, Turns()
        self._function = partial(Function, compiled=compiled)
        self._compiled = compiled
        self.witness: Witness | None = None
        self.onlookers: WeakSet[Onlooker] = WeakSet()
        self.refusal: Refusal | None = None
        """Of the last step, if it met NaN or infinity."""
        self.proposal: Schema | None = None
        """Of a runner's data. The first step makes it the state's."""
        self.forget_tapes()

    @property
    def schema(self) -> Schema:
        """What data is brought into line with."""
        known = self.expecting(self.state.schema)
        return known.completed_by(self.proposal) if self.proposal else known

    def expecting(self, trained: Schema | None, source: str = "The snapshot") -> Schema:
        """The schema of this model with parameters that were trained so."""
        own = self.objective.schema
        if trained is None:
            return own
        if own.scales_itself and trained.knows_scaling and trained.scaling != own.scaling:
            raise CheckpointError(
                f"{source} was trained on features that were scaled otherwise than this model "
                "scales them. Open it with the model that its training began from."
            )
        # Only the file's classes may be out of date: the head is the trained one.
        completed = trained.completed_by(own.with_answers_of(trained) if trained.classes else own)
        return replace(completed, image=trained.image or own.image, scales_itself=own.scales_itself)

    def forget_tapes(self) -> None:
        objective = self.objective
        self._evaluate = self._function(lambda *inputs: Program(objective.evaluate(*inputs)))
        self._metrics = self._function(partial(_metrics, objective))
        self._forward: Forward | None = None
        self._forget_training_tapes()

    def _forget_training_tapes(self) -> None:
        objective, recipe = self.objective, self.state.recipe
        self._train = self._function(partial(programs.train_step, objective))
        self._partial = self._function(partial(programs.partial_step, objective))
        self._update = self._function(partial(programs.optimizer_step, objective, recipe))
        self._step = self._function(partial(programs.whole_step, objective, recipe))

    def adopt(self, state: State) -> None:
        """Continues from another state, with the same tapes where they still fit."""
        old = self.state
        same_recipe = old.recipe.at_rate(0) == state.recipe.at_rate(0)
        with deferring_interrupts():
            self.state = state
            if not same_recipe or list(old.gradients) != list(state.gradients):
                self._forget_training_tapes()

    @contextmanager
    def changing(self, label: str, *, may_be_habit: bool = False) -> Iterator[None]:
        """Around a change by anything but a step. The witness sees it, and Ctrl-C waits for it."""
        if self.witness:
            self.witness.before_change(may_be_habit=may_be_habit)
        with deferring_interrupts():
            yield
            if self.witness:
                self.witness.after_change(label)

    def restore(self, snapshot: Snapshot) -> None:
        self.expecting(snapshot.schema)
        with self.changing("restored a snapshot"):
            self.adopt(self.state.restored(snapshot, "The snapshot"))
            self.follow(snapshot.schema)

    def write(self, values: Mapping[str, Array], label: str) -> None:
        """Sets any of the parameters, and marks the run."""
        state = self.state
        with self.changing(label, may_be_habit=True):
            state.parameters.write(values)
            state.awaits_parameters &= len(values) < len(state.parameters)
            state.mark("parameters", label)

    def follow(self, loaded: Schema | None) -> None:
        """Parameters that come with a schema owe nothing to the data that was trained on here."""
        if loaded is not None:
            self.state.schema, self.proposal = loaded, None

    def train_step(self, feeds: Feeds) -> dict[str, Array]:
        return self._backward(self._train, feeds)

    def overwriting_train_step(self, feeds: Feeds) -> dict[str, Array]:
        """A reset and a train step, of which neither happens if the step is refused."""
        self.state.swap_gradients()
        try:
            self.state.gradients.memory[:] = 0
            return self.train_step(feeds)
        except WorkbenchError:
            self.state.swap_gradients()
            raise

    def optimizer_step(self) -> None:
        if self.witness:
            self.witness.before_step()
        followed_by(partial(self._update, {}, *self.state.banks), partial(self.state.settle, None))

    def reset_grad(self) -> None:
        self.state.progress["pending"][...] = (
            0  # first, or Ctrl-C could leave batches without gradients
        )
        self.state.gradients.memory[:] = 0
        self.state.gradients.writes += 1

    def step(self, feeds: Feeds) -> float:
        state = self.state
        if state.recipe.accumulate > 1:
            return self._accumulate(feeds)
        followed_by(
            partial(self._backward, self._step, feeds), partial(state.settle, state.gradients)
        )
        return state.losses[-1]

    def _accumulate(self, feeds: Feeds) -> float:
        self.update_if_pending(self.state.recipe.accumulate)  # which an interrupt may have left
        self._backward(self._partial, feeds)
        self.update_if_pending(self.state.recipe.accumulate)
        return float(self.state.progress["batch_loss"])

    def update_if_pending(self, batches: int = 1) -> None:
        if self.state.progress["pending"] >= batches:
            self.optimizer_step()

    def _backward(self, function: Function, feeds: Feeds) -> dict[str, Array]:
        arrays, banks = self.objective.signature.convert(feeds), self.state.banks
        if self.witness:
            self.witness.before_step()
        try:
            outputs = function(arrays, *banks)
        except NonFiniteError as error:
            raise self._refuse(error.finding, arrays) from None
        self.refusal = None
        return outputs

    def _refuse(self, finding: str, feeds: Mapping[str, Array]) -> NonFiniteError:
        fault, step = self.explain(feeds, self.state.banks), len(self.state.losses)
        kept = {name: x.copy() for name, x in feeds.items()}
        self.refusal = Refusal(finding, fault, kept, step, self.state.recipe.rate_at(step))
        for onlooker in list(self.onlookers):
            onlooker.step_refused(self.refusal)
        if fault is None:
            return NonFiniteError(finding)
        return NonFiniteError(finding, fault.cause, fault.advice, fault.node)

    def explain(self, feeds: Mapping[str, Array], banks: tuple[Bank, ...]) -> Fault | None:
        """Replays a step's forward and backward pass. It writes to none of the banks."""
        replay = self._function(partial(programs.explanation, self.objective))
        fault: Fault | None = replay.run_eagerly(feeds, *banks)["fault"]
        return fault

    def eval_step(self, feeds: Feeds) -> dict[str, Array]:
        with setting(sampling, self.sampling()):
            return self._evaluate(self.objective.eval_signature.convert(feeds), self.state.values)

    def sampling(self) -> Sampling | None:
        """For one evaluation. Its draws depend on the state alone, and so repeat when that does."""
        if not self.objective.eval_graph.random_nodes:
            return None
        state = self.state
        return Sampling(np.random.default_rng([state.seed, int(state.progress["batches"]), 1]))

    def metrics(self, feeds: Mapping[str, Array], parameters: Bank) -> dict[str, list[Array]]:
        """Each as its value and its weight."""
        return self._metrics(feeds, parameters)

    def predict(self, feeds: Feeds, outputs: Outputs) -> dict[str, Array]:
        objective = self.objective
        if self._forward is None:
            labels = list(objective.label_names.values())
            self._forward = Forward(
                objective.eval_graph, compiled=self._compiled, ignored=labels, batch_norm="running"
            )
        chosen = objective.default_outputs if outputs is None else outputs
        with setting(sampling, self.sampling()):
            return self._forward.run(feeds, chosen, self.state.values)

    def profile(self, feeds: Feeds) -> list[Timing]:
        return self._step.profile(self.objective.signature.convert(feeds), *self.state.banks)


def _metrics(objective: Objective, feeds: Named, parameters: Named) -> Program:
    return Program(
        {name: list(mean) for name, mean in objective.metrics(feeds, parameters).items()}
    )
