"""Takes training steps on a `State`. Callers hold the trainer's `lock`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Protocol
from weakref import WeakSet

import numpy as np

from workbench.arrays import Array
from workbench.backends.interface import FlatBuffer, Timing
from workbench.checkpoints.snapshot import Masks, Snapshot
from workbench.compiler.program import Program
from workbench.data.owners import GraphOwner
from workbench.data.schema import Schema
from workbench.engine.call_shapes import free_axes_of
from workbench.engine.function import Function
from workbench.errors import ArgumentError, CheckpointError, NonFiniteError, WorkbenchError
from workbench.graph.graph import Graph
from workbench.interrupts import deferring_interrupts, followed_by
from workbench.limits import require_memory
from workbench.model.feeds import Feeds
from workbench.model.forward import Forward, Outputs
from workbench.operators.mode import Sampling, sampling
from workbench.primitives.tensor import setting
from workbench.training.step import programs
from workbench.training.step.diagnosis import Fault, Refusal
from workbench.training.step.lock import FairLock
from workbench.training.step.objective import Named, Objective
from workbench.training.step.state import State

DECISIONS = "decisions/"


class StateHooks(Protocol):
    """Gets to see a state before it is left behind."""

    def before_step(self) -> None: ...

    def before_change(self, *, may_be_habit: bool = False) -> None:
        """Of the parameters or of the whole state, by anything but a step."""

    def after_change(self, label: str) -> None: ...


class RefusalHook(Protocol):
    def step_refused(self, refusal: Refusal) -> None:
        """Called on the thread that trains, with the lock held. It must be quick."""


class Trainer:
    def __init__(
        self, source: Graph | None, graph: Graph, objective: Objective, state: State
    ) -> None:
        self.source = source
        """As the file has it. Exports are made of it, or else of the objective's eval graph."""
        self.graph = graph
        """The one that trains, with a free batch axis if it can have one."""
        self.objective, self.state, self.lock = objective, state, FairLock()
        self.backend = state.parameters.backend
        self._function = partial(Function, backend=self.backend, free_axes=free_axes_of(graph))
        self.hooks: StateHooks | None = None
        self.refusal_hooks: WeakSet[RefusalHook] = WeakSet()
        self.refusal: Refusal | None = None
        """Of the last step, if it met NaN or infinity."""
        self.proposal: Schema | None = None
        """Of a runner's data. The first step makes it the state's."""
        self.forget_executables()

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

    def forget_executables(self) -> None:
        objective = self.objective
        self._evaluate = self._function(lambda *inputs: Program(objective.evaluate(*inputs)))
        self.metrics = self._function(partial(_metrics, objective))
        """Of feeds and parameters. It gives each metric as its value and its weight."""
        self.judged = self._function(partial(_judged, objective))
        """The same, and each classifier's decisions under a name that begins with `DECISIONS`."""
        self._forward: Forward | None = None
        self._forget_training_executables()

    def _forget_training_executables(self) -> None:
        objective, recipe = self.objective, self.state.recipe
        self._train = self._function(partial(programs.train_step, objective))
        self._partial = self._function(partial(programs.partial_step, objective))
        self._update = self._function(partial(programs.optimizer_step, objective, recipe))
        self._step = self._function(partial(programs.whole_step, objective, recipe))

    def adopt(self, state: State) -> None:
        """Continues from another state, with the same executables where they still fit."""
        old = self.state
        same_recipe = old.recipe.at_rate(0) == state.recipe.at_rate(0)
        same_masks = old.masks.keys() == state.masks.keys()
        with deferring_interrupts():
            self.state = state
            if not (same_recipe and same_masks) or list(old.gradients) != list(state.gradients):
                self._forget_training_executables()

    def twin(self) -> "Trainer":
        """For a trial. It has a copy of the state, these executables, and nobody watching."""
        state, twin = self.state, copy(self)
        require_memory(sum(buffer.nbytes for buffer in state.buffers), "A copy of the session")
        blank = State(self.backend.allocate(state.parameters.specs), (), state.recipe, state.seed)
        twin.state = blank.restored(state.snapshot(copy=False), "The session")
        twin.lock, twin.hooks, twin.refusal_hooks = FairLock(), None, WeakSet()
        return twin

    @contextmanager
    def changing(self, label: str, *, may_be_habit: bool = False) -> Iterator[None]:
        """Around a change by anything but a step. The hooks see it, and Ctrl-C waits for it."""
        if self.hooks:
            self.hooks.before_change(may_be_habit=may_be_habit)
        with deferring_interrupts():
            yield
            if self.hooks:
                self.hooks.after_change(label)

    def restore(self, snapshot: Snapshot) -> None:
        self.expecting(snapshot.schema)
        with self.changing("restored a snapshot"):
            self.adopt(self.state.restored(snapshot, "The snapshot"))
            self.follow(snapshot.schema)

    def write(self, values: Mapping[str, Array], label: str, masks: Masks | None = None) -> None:
        """Sets any of the parameters, and marks the run. `masks` replace all that there are."""
        state = self.state
        with self.changing(label, may_be_habit=True):
            if masks is not None:
                (state := copy(state)).hold(masks)
                self.adopt(state)
            state.write(values)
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
            self.state.gradients.clear()
            return self.train_step(feeds)
        except WorkbenchError:
            self.state.swap_gradients()
            raise

    def optimizer_step(self) -> None:
        if self.hooks:
            self.hooks.before_step()
        followed_by(
            partial(self._update, {}, *self.state.buffers), partial(self.state.settle, None)
        )

    def reset_grad(self) -> None:
        # In this order, or Ctrl-C could leave batches without gradients.
        self.state.progress.upload("pending", 0)
        self.state.gradients.clear()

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
        return self.state.batch_loss

    def update_if_pending(self, batches: int = 1) -> None:
        if self.state.pending >= batches:
            self.optimizer_step()

    def _backward(self, function: Function, feeds: Feeds) -> dict[str, Array]:
        arrays, buffers = self.objective.signature.convert(feeds), self.state.buffers
        if self.hooks:
            self.hooks.before_step()
        try:
            outputs = function(arrays, *buffers)
        except NonFiniteError as error:
            raise self._refuse(error.finding, arrays) from None
        self.refusal = None
        return outputs

    def _refuse(self, finding: str, feeds: Mapping[str, Array]) -> NonFiniteError:
        fault, step = self.explain(feeds, self.state.buffers), len(self.state.losses)
        kept = {name: x.copy() for name, x in feeds.items()}
        self.refusal = Refusal(finding, fault, kept, step, self.state.recipe.rate_at(step))
        for hook in list(self.refusal_hooks):
            hook.step_refused(self.refusal)
        if fault is None:
            return NonFiniteError(finding)
        return NonFiniteError(finding, fault.cause, fault.advice, fault.node)

    def explain(self, feeds: Mapping[str, Array], buffers: tuple[FlatBuffer, ...]) -> Fault | None:
        """Replays a step's forward and backward pass. It writes to none of the buffers."""
        replay = self._function(partial(programs.explanation, self.objective))
        fault: Fault | None = replay.run_eagerly(feeds, *buffers)["fault"]
        return fault

    def eval_step(self, feeds: Feeds) -> dict[str, Array]:
        with setting(sampling, self.sampling()):
            return self._evaluate(self.objective.eval_signature.convert(feeds), self.state.values)

    def sampling(self) -> Sampling | None:
        """For one evaluation. Its draws depend on the state alone, and so repeat when that does."""
        if not self.objective.eval_graph.random_nodes:
            return None
        state = self.state
        return Sampling(np.random.default_rng([state.seed, state.batches, 1]))

    def predict(self, feeds: Feeds, outputs: Outputs) -> dict[str, Array]:
        objective = self.objective
        if self._forward is None:
            labels = [*objective.label_names.values(), *objective.loss_feeds]
            self._forward = Forward(
                objective.eval_graph, self.backend, ignored=labels, batch_norm="running"
            )
        chosen = objective.default_outputs if outputs is None else outputs
        with setting(sampling, self.sampling()):
            return self._forward.run(feeds, chosen, self.state.values)

    def profile(self, feeds: Feeds) -> list[Timing]:
        return self._step.profile(self.objective.signature.convert(feeds), *self.state.buffers)


class TrainerOwner(GraphOwner):
    """A `TrainingSession`, to the modules below it."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer

    @property
    def _graph(self) -> Graph:
        return self._trainer.graph

    @property
    def _schema(self) -> Schema:
        return self._trainer.schema


def trainer_of(session: TrainerOwner) -> Trainer:
    """The package's own way in. Users get no such attribute, so that `Trainer` can change."""
    if not isinstance(session, TrainerOwner):
        raise ArgumentError(
            f"Expected a TrainingSession, not a {type(session).__name__}. Make one from a model "
            "with workbench.TrainingSession(model)."
        )
    return session._trainer  # noqa: SLF001 - the one place that reads it


def _judged(objective: Objective, feeds: Named, parameters: Named) -> Program:
    means, decisions = objective.judged(feeds, parameters)
    parts = {**means, **{DECISIONS + prefix: x for prefix, x in decisions.items()}}
    return Program({name: list(part) for name, part in parts.items()})


def _metrics(objective: Objective, feeds: Named, parameters: Named) -> Program:
    return Program(
        {name: list(mean) for name, mean in objective.metrics(feeds, parameters).items()}
    )
