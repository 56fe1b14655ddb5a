"""Looks inside a model or a session, without holding up its training."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, TypeAlias, TypeVar

from workbench.analysis.cancellable import awaiting, set_aside
from workbench.arrays import FLOAT32, Array, is_float
from workbench.backends.cpu.runtime.executable import Timing
from workbench.compiler.program import Bank, Program
from workbench.engine.function import Function
from workbench.engine.walk import walk
from workbench.errors import ArgumentError, ModelError
from workbench.graph.graph import Graph
from workbench.graph.types import TensorType
from workbench.model.feeds import Feeds
from workbench.model.forward import Forward, Outputs, as_declared
from workbench.model.model import Model
from workbench.operators.mode import Mode, current_mode
from workbench.primitives.differentiation import gradients, recorded
from workbench.primitives.tensor import Tensor, constant, setting
from workbench.training.io.artifacts.files import RESET
from workbench.training.session import TrainingSession
from workbench.training.step.objective import Named, Objective
from workbench.training.step.state import State

Subject: TypeAlias = Model | TrainingSession
Step = TypeVar("Step")

_CACHED_CHOICES = 4


@contextmanager
def between_steps(session: TrainingSession) -> Iterator[State]:
    """Keeps other threads from the session, so that several calls see and make one state."""
    trainer = session._trainer
    with trainer.turns.door, trainer.turns.room:
        yield trainer.state


def checked_subject(subject: object) -> Subject:
    if not isinstance(subject, Model | TrainingSession):
        raise ArgumentError(
            f"Expected a Model or a TrainingSession, not a {type(subject).__name__}. Open a file "
            "with workbench.load."
        )
    return subject


class Probe:
    """Runs a subject as in evaluation: without dropout, and with the running statistics.

    It works on a copy of a session's parameters, so the session waits only for the copying. Any
    number of threads may use it.
    """

    def __init__(self, subject: Subject) -> None:
        self.subject = checked_subject(subject)
        self.session = subject if isinstance(subject, TrainingSession) else None
        self.graph, self.label_names = subject._graph, list[str]()
        if self.session:
            objective = self.session._trainer.objective
            self.graph, self.label_names = (
                _runnable(self.session),
                [*objective.label_names.values()],
            )
            backward = partial(_backward, objective, subject._compiled)
            self._backward = lru_cache(_CACHED_CHOICES)(backward)
        self._forward = Forward(
            self.graph,
            compiled=subject._compiled,
            ignored=self.label_names or ["labels"],
            batch_norm="running" if self.session else "as_exported",
        )
        self._copy: tuple[object, Bank] | None = None
        self._held: dict[int, tuple[object, Bank]] = {}
        """By thread, the copy that it works on `steadily`."""
        self._outdated = 0

    @property
    def declared(self) -> Graph:
        """As the file has it. A session runs a copy whose batch axis is free."""
        return (self.session and self.session._source) or self.graph

    @property
    def output(self) -> str:
        """The value that is the prediction."""
        if self.session:
            return self.session._trainer.objective.scored_output
        classifier = self.graph.classifier
        is_named = classifier.labels or not isinstance(
            next(iter(self.graph.outputs.values())), TensorType
        )
        return classifier.scores if is_named else next(iter(self.graph.outputs))

    @property
    def runs(self) -> bool:
        """Artifacts without an eval model can only be trained."""
        return RESET not in self.graph.inputs

    @property
    def edition(self) -> object:
        """Differs from an earlier one if what was computed then may no longer hold."""
        return self.version, self._outdated

    @property
    def version(self) -> object:
        """Differs from an earlier one if the parameters may have changed. It waits for no step."""
        if held := self._held.get(threading.get_ident()):
            return held[0]
        return self.session._trainer.state.edition if self.session else None

    def outdate(self) -> None:
        """For when the samples have changed."""
        self._outdated += 1

    def parameters(self) -> Bank | None:
        """A copy of the session's, which nobody may write to. None for a model."""
        if self.session is None:
            return None
        return (self._held.get(threading.get_ident()) or self._latest())[1]

    def steadily(self, work: Iterable[Step]) -> Iterator[Step | None]:
        """Does the work on one copy of the parameters, and yields None while it waits for that.

        A large model's step takes seconds, during which a panel has to go on answering clicks.
        """
        if self.session is None:
            yield from work
            return
        copy = self._copy
        if copy is None or copy[0] != self.version:
            del copy
            copy = yield from awaiting(set_aside(self._latest))
        self._held[thread := threading.get_ident()] = copy
        try:
            yield from work
        finally:
            self._held.pop(thread, None)

    def _latest(self) -> tuple[object, Bank]:
        assert self.session
        with between_steps(self.session) as state:
            if self._copy is None or self._copy[0] != state.edition:
                self._copy = None  # before the next, so that there are not three at once
                self._copy = state.edition, Bank.of(state.values)
            return self._copy

    def values(
        self, feeds: Feeds, names: Outputs, parameters: Bank | None = None
    ) -> dict[str, Any]:
        """Any values of the graph. Each choice of names is compiled once."""
        bank = self.parameters() if parameters is None else parameters
        return self._forward.run(feeds, names, *([] if bank is None else [bank]))

    def traced(
        self, feeds: Named, parameters: Named | None, watched: Collection[str] = ()
    ) -> Named:
        """The prediction and the watched values, for a function that goes on from them."""
        graph = self.graph
        own = {name: constant(x) for name, x in graph.parameters.items()}
        # A parameter must not pass for a constant, whose numbers would say what the output is.
        given = recorded({**own, **as_declared(graph, parameters or {}), **feeds})
        with setting(current_mode, Mode("running")):
            return walk(graph, given, [self.output], watched, widen=True)

    def profile(self, feeds: Feeds) -> list[Timing]:
        """The steps of a forward pass, and the time of each."""
        bank = self.parameters()  # `values` shares the tapes, and so they must take the same banks
        return self._forward.profile(feeds, *([] if bank is None else [bank]))

    def gradients(
        self, feeds: Feeds, names: Iterable[str], parameters: Bank | None = None
    ) -> dict[str, Array]:
        """The loss's gradient for those of these values and parameters that are float tensors."""
        bank = self.parameters() if parameters is None else parameters
        if self.session is None or bank is None:
            raise ModelError("A Model has no loss, and so no gradients. Pass a TrainingSession.")
        signature = self.session._trainer.objective.eval_signature
        return self._backward(self.graph.value_names(names))(signature.convert(feeds), bank)


def _runnable(session: TrainingSession) -> Graph:
    try:
        return session._trainer.objective.eval_graph
    except ModelError:  # artifacts without an eval model
        return session._graph


def _backward(objective: Objective, compiled: bool, names: tuple[str, ...]) -> Function:
    def build(feeds: Named, parameters: Named) -> Program:
        loss, values = objective.inspect(feeds, parameters, names)
        floats: Mapping[str, Tensor] = {
            name: x for name, x in values.items() if isinstance(x, Tensor) and is_float(x.dtype)
        }
        grads = gradients({loss: constant(1, FLOAT32)}, list(floats.values()))
        return Program(dict(zip(floats, grads, strict=True)))

    return Function(build, compiled=compiled)
