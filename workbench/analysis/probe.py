"""Looks inside a model or a session, without holding up its training."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any, TypeAlias, TypeVar, cast

from workbench.analysis.cancellable import awaiting, set_aside
from workbench.arrays import FLOAT32, Array, is_float
from workbench.backends.interface import Backend, FlatBuffer, Timing
from workbench.compiler.program import Program
from workbench.data.owners import expected_schema, graph_of
from workbench.data.schema import Schema
from workbench.engine.function import Function
from workbench.engine.walk import walk
from workbench.errors import ArgumentError, ModelError
from workbench.graph.graph import Graph
from workbench.graph.types import TensorType
from workbench.model.feeds import Feeds
from workbench.model.forward import Forward, Outputs, as_declared
from workbench.model.model import Model, backend_of
from workbench.operators.mode import Mode, current_mode
from workbench.primitives.differentiation import gradients, recorded
from workbench.primitives.tensor import Tensor, constant, setting
from workbench.training.io.artifacts.files import RESET
from workbench.training.session import TrainingSession
from workbench.training.step.objective import Named, Objective
from workbench.training.step.trainer import Trainer, trainer_of

Subject: TypeAlias = Model | TrainingSession
Step = TypeVar("Step")

_CACHED_CHOICES = 4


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
        self.trainer = trainer = trainer_of(self.session) if self.session else None
        self.graph, self.label_names = graph_of(subject), list[str]()
        self.loss_feeds = [*trainer.objective.loss_feeds] if trainer else []
        self.backend = trainer.backend if trainer else backend_of(cast(Model, subject))
        if trainer:
            objective = trainer.objective
            self.graph, self.label_names = _runnable(trainer), [*objective.label_names.values()]
            self._backward = lru_cache(_CACHED_CHOICES)(partial(_backward, objective, self.backend))
        self._forward = Forward(
            self.graph,
            self.backend,
            ignored=[*(self.label_names or ["labels"]), *self.loss_feeds],
            batch_norm="running" if trainer else "as_exported",
        )
        self._copy: tuple[object, FlatBuffer] | None = None
        self._held: dict[int, tuple[object, FlatBuffer]] = {}
        """By thread, the copy that it works on `steadily`."""
        self._outdated = 0

    @property
    def declared(self) -> Graph:
        """As the file has it. A session runs a copy whose batch axis is free."""
        return (self.trainer and self.trainer.source) or self.graph

    @property
    def schema(self) -> Schema:
        return expected_schema(self.subject)

    @property
    def output(self) -> str:
        """The value that is the prediction."""
        if self.trainer:
            return self.trainer.objective.scored_output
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
    def results_version(self) -> object:
        """Differs from an earlier one if what was computed then may no longer hold."""
        return self.version, self._outdated

    @property
    def version(self) -> object:
        """Differs from an earlier one if the parameters may have changed. It waits for no step."""
        if held := self._held.get(threading.get_ident()):
            return held[0]
        return self.trainer.state.version if self.trainer else None

    def outdate(self) -> None:
        """For when the samples have changed."""
        self._outdated += 1

    def parameters(self) -> FlatBuffer | None:
        """A copy of the session's, which nobody may write to. None for a model."""
        if self.session is None:
            return None
        return (self._held.get(threading.get_ident()) or self._latest())[1]

    def buffers(self, parameters: FlatBuffer | None = None) -> list[FlatBuffer]:
        """What a compiled function takes after its feeds: these, or else `parameters()`."""
        buffer = self.parameters() if parameters is None else parameters
        return [] if buffer is None else [buffer]

    def hold(self) -> None:
        """Has this thread keep to the present parameters, however the session trains on."""
        if self.session:
            self._held[threading.get_ident()] = self._latest()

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

    def _latest(self) -> tuple[object, FlatBuffer]:
        assert self.trainer
        with self.trainer.lock:
            state = self.trainer.state
            if self._copy is None or self._copy[0] != state.version:
                self._copy = None  # before the next, so that there are not three at once
                self._copy = state.version, state.values.copy()
            return self._copy

    def values(
        self, feeds: Feeds, names: Outputs, parameters: FlatBuffer | None = None
    ) -> dict[str, Any]:
        """Any values of the graph. Each choice of names is compiled once."""
        return self._forward.run(feeds, names, *self.buffers(parameters))

    def traced(
        self, feeds: Named, parameters: Named | None, watched: Collection[str] = ()
    ) -> Named:
        """The prediction and the watched values, for a function that goes on from them."""
        graph = self.graph
        own = {name: constant(x) for name, x in graph.parameters.items()}
        # A parameter must not pass for a constant, whose numbers would say what the output is.
        given = recorded({**own, **as_declared(graph, parameters or {}), **feeds})
        with setting(current_mode, Mode("running")):
            return walk(graph, given, [self.output], watched)

    def profile(self, feeds: Feeds) -> list[Timing]:
        """The steps of a forward pass, and the time of each."""
        return self._forward.profile(feeds, *self.buffers())

    def gradients(self, feeds: Feeds, names: Iterable[str]) -> dict[str, Array]:
        """The loss's gradient for those of these values and parameters that are float tensors."""
        if self.trainer is None:
            raise ModelError("A Model has no loss, and so no gradients. Pass a TrainingSession.")
        backward = self._backward(self.graph.value_names(names))
        return backward(self.trainer.objective.eval_signature.convert(feeds), *self.buffers())


def _runnable(trainer: Trainer) -> Graph:
    try:
        return trainer.objective.eval_graph
    except ModelError:  # artifacts without an eval model
        return trainer.graph


def _backward(objective: Objective, backend: Backend, names: tuple[str, ...]) -> Function:
    def build(feeds: Named, parameters: Named) -> Program:
        loss, values = objective.inspect(feeds, parameters, names)
        floats: Mapping[str, Tensor] = {
            name: x for name, x in values.items() if isinstance(x, Tensor) and is_float(x.dtype)
        }
        grads = gradients({loss: constant(1, FLOAT32)}, list(floats.values()))
        return Program(dict(zip(floats, grads, strict=True)))

    return Function(build, backend)
