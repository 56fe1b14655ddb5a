"""What linked panels share."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import onnx_ir as ir

from workbench.analysis.nodes.facts import before_dequantizing
from workbench.analysis.parameters.overview import weight_name
from workbench.analysis.probe import Probe
from workbench.analysis.samples import Samples
from workbench.analysis.scoring import Scorer
from workbench.arrays import Array
from workbench.data.owners import expected_schema, graph_of
from workbench.data.schema import Schema
from workbench.data.text.language_models import is_language_model
from workbench.engine.support import blocked_values, unsupported_nodes
from workbench.errors import ArgumentError, ModelError
from workbench.graph.nodes import values_read
from workbench.graphview.parts import Part
from workbench.model.model import Model
from workbench.training.curves.envelopes import Window
from workbench.training.loop.runner import Runner, ask_for_rest, is_training, stop_training
from workbench.training.losses.choice import fitting_loss, fitting_rate
from workbench.training.optimizers import AdamW
from workbench.training.session import TrainingSession
from workbench.training.step.diagnosis import Refusal
from workbench.training.timeline.recorder import Recorder, recorder_of
from workbench.widgets.shared.cells import CellWatch
from workbench.widgets.shared.obstacles import why_it_cannot_run
from workbench.widgets.shared.subjects import (
    Openable,
    OpenableData,
    lacks_labels,
    open_data,
    open_subject,
)
from workbench.widgets.shared.worker import Worker

_BATCH_SIZE = 64
_WEIGHTS_TIMES_SAMPLES = 200_000_000
_CLICK_SECONDS = 0.15


class Selection(NamedTuple):
    node: str | None = None
    """As in `Graph.node_ids`."""
    parameter: str | None = None
    sample: int = 0
    """An index into the workspace's samples."""
    inner: Part | None = None
    """A node in a subgraph of `node`, or in the function that it calls."""
    value: str | None = None
    """A tensor of `node`; or without one, an input or an output of the model."""


class Workspace:
    """A model, its training if it can be trained, and the selection that links the panels."""

    def __init__(self, subject: Openable, data: OpenableData, validation: OpenableData) -> None:
        subject = open_subject(subject)
        data = open_data(data, subject)
        validation = open_data(validation, subject, data)
        self.obstacle = ""
        """Why there is no session, if there is none."""
        if isinstance(subject, Model) and lacks_labels(data, subject):
            self.obstacle = "The data has no labels, so the model can only be looked at."
        elif isinstance(subject, Model):
            try:
                graph, given = graph_of(subject), validation if data is None else data
                rate = fitting_rate(graph, given) or AdamW().lr
                subject = TrainingSession(
                    subject, loss=_loss_for(subject, given), optimizer=AdamW(lr=rate)
                )
            except ModelError as error:
                self.obstacle = str(error)
        self.subject, self.probe = subject, Probe(subject)
        self.session, self.trainer = self.probe.session, self.probe.trainer
        self.graph = self.probe.graph
        self.blocked = blocked_values(self.graph)
        """The values that an unsupported operator keeps from being computed."""
        self.predicts = self.graph.values[self.probe.output] not in self.blocked
        if not self.predicts:
            self.obstacle = why_it_cannot_run(self.graph, [self.probe.output])

        if validation is not None and not self.probe.runs:
            raise ArgumentError(
                "These artifacts have no eval model, so they cannot validate. Add eval_model.onnx, "
                "or hold out no data for validation."
            )
        if isinstance(validation, Iterator):  # the runner and the samples both read it
            validation = list(validation)
        self.data, self.validation = data, validation
        self.runner: Runner | None = None
        if self.session and data is not None:
            self.runner = Runner(self.session, data, validation=validation)
        # Looking at a generator would use up batches that are meant for training.
        seen = validation if validation is not None else data
        self.seen = seen = None if isinstance(seen, Iterator) else seen
        """The validation data, or else the training data."""
        self.samples = Samples(self.probe, seen) if seen is not None and self.probe.runs else None
        self.scorer = Scorer(self.probe, self.samples) if self.session and self.samples else None

        self.quantized: Model | None = None
        """The smaller model that is chosen in the Files panel."""
        self.selection = Selection()
        self.window: Window | None = None
        """The steps that the curves and the timeline are zoomed to."""
        self.page = "Text" * self.writes
        """The title of the tab to show."""
        self.echo = ""
        self._members: list[Worker] = []
        self._cells: CellWatch | None = None
        self._version_before_cell: object = None
        self._joining = threading.Lock()
        if first := next(chain(subject.parameters, self.graph.quantized_weights), None):
            self.select_parameter(first)
        if not self.predicts:
            unsupported = unsupported_nodes(self.graph.ir)
            self.select_node(next(i for n, i in self.graph.node_ids.items() if n in unsupported))
        if self.trainer:
            self.trainer.refusal_hooks.add(self)

    # The selection

    def select_node(self, node: str, inner: Part | None = None) -> None:
        """Selects its first parameter too, unless the selected one is among its own."""
        own = self._parameters_of().get(node, [])
        kept = not own or self.selection.parameter in own
        parameter = self.selection.parameter if kept else own[0]
        self.selection = self.selection._replace(
            node=node, parameter=parameter, inner=inner, value=None
        )
        self.changed()

    def select_parameter(self, name: str) -> None:
        """Selects the node that reads it too."""
        name = weight_name(self.subject, name)
        readers = [node for node, own in self._parameters_of().items() if name in own]
        kept = not readers or self.selection.node in readers
        node = self.selection.node if kept else readers[0]
        self.selection = self.selection._replace(node=node, parameter=name, inner=None, value=None)
        self.changed()

    def select_value(self, name: str, node: str | None = None) -> None:
        self.selection = self.selection._replace(node=node, inner=None, value=name)
        self.changed()

    def select_sample(self, index: int) -> None:
        if not 0 <= index < (count := len(self.samples or ())):
            raise ArgumentError(f"There is no sample {index} among these {count:,}.")
        self.selection = self.selection._replace(sample=index)
        self.changed()

    def select_row(self, text: str) -> None:
        """The sample that lies nearest to this row of the data, as typed."""
        if not self.samples:
            raise ArgumentError("There are no samples. Give the dashboard data.")
        rows, digits = self.samples.rows, text.replace(",", "").strip()
        if not digits.isdecimal() or int(digits) > rows[-1]:
            raise ArgumentError(
                f"There is no sample {text}. Enter a whole number from 0 to {rows[-1]:,}."
            )
        self.select_sample(int(abs(rows - int(digits)).argmin()))

    def sample(self) -> dict[str, Array] | None:
        """The feeds of the selected sample, if there are samples."""
        return self.samples.one(self.selection.sample) if self.samples else None

    @property
    def schema(self) -> Schema:
        """The subject's, completed by that of the samples, which it may not have learnt yet."""
        return self.samples.schema if self.samples else self.probe.schema

    @cached_property
    def writes(self) -> bool:
        """Whether the subject is a language model, whose tokenizer is known."""
        form = self.schema.text
        return bool(form and self.predicts and is_language_model(self.graph, form.tokenizer))

    @property
    def recorder(self) -> Recorder | None:
        """Of the session's timeline, if it has one."""
        return recorder_of(self.trainer) if self.trainer else None

    @property
    def subject_code(self) -> str:
        """How an echo names the subject."""
        return "bench.session" if self.session else "bench.model"

    @property
    def coverage(self) -> str:
        """What the samples are. Data that came alone may be for training or for testing."""
        noun = "samples" if self.validation is None else "validation samples"
        return self.samples.coverage(noun) if self.samples else ""

    @cached_property
    def validator(self) -> Scorer | None:
        if self.validation is None or self.session is None or self.samples is None:
            return None
        return Scorer(self.probe, self.samples, self.validation)

    @property
    def selection_code(self) -> str:
        """The line of Python that gives what the tabs show of the selected node or parameter."""
        subject, node, parameter = self.subject_code, self.selection.node, self.selection.parameter
        if (value := self.selection.value) and self.samples:
            if value in self.graph.inputs:
                return f"bench.sample[{value!r}]"
            if value in self.graph.values and self.graph.values[value] not in self.blocked:
                run = "predict" if self.session else "run"
                inputs = f"{{name: bench.sample[name] for name in {list(self.graph.inputs)!r}}}"
                return f"{subject}.{run}({inputs}, {value!r})"
        if parameter and self.page == "Parameters":
            return f"wb.plots.parameter_tensor({subject}, {parameter!r})"
        found = next((each for each, name in self.graph.node_ids.items() if name == node), None)
        if found and self.samples and self.blocked.isdisjoint(found.outputs):
            return f"wb.analysis.node_activations({subject}, {node!r}, bench.sample)"
        if parameter and parameter in self._parameters_of().get(node or "", []):
            return self.weight_code(parameter)
        return f"wb.plots.model_graph({subject})"

    def weight_code(self, name: str) -> str:
        """The line of Python that gives a weight's numbers."""
        if name in self.graph.quantized_weights:
            return f"wb.analysis.parameter_tensor({self.subject_code}, {name!r})"
        return f"{self.subject_code}.parameters[{name!r}].value"

    @property
    def echo(self) -> str:
        """The line of Python of the last control that has one. It calls the dashboard `bench`."""
        return self._echo

    @echo.setter
    def echo(self, line: str) -> None:
        self._echo, self.echo_is_latest = line, True

    def show(self, title: str) -> None:
        self.page = title
        self.changed()

    @property
    def batch(self) -> dict[str, Array] | None:
        """The selected sample and its neighbours: the fewer, the larger the model."""
        return self.samples.around(self.selection.sample, self.batch_size) if self.samples else None

    @property
    def batch_size(self) -> int:
        size = self.graph.parameter_count
        return max(min(_BATCH_SIZE, _WEIGHTS_TIMES_SAMPLES // (size or 1)), 1)

    def step_refused(self, refusal: Refusal) -> None:
        """Shows the diagnosis of a step that met NaN or infinity, whoever tried to take it."""
        self.select_culprit(refusal.fault.node if refusal.fault else None)
        self.show("Diagnosis")

    def select_culprit(self, node: str | None) -> None:
        """What went wrong in the loss or after it is laid at the node that gives the output."""
        if node not in self.graph.node_ids.values():
            last = self.graph.values[self.probe.output].producer()
            node = self.graph.node_ids[last] if last else None
        if node is not None:
            self.select_node(node)

    def _parameters_of(self) -> dict[str, list[str]]:
        """With the quantised weights, which come before their scales."""
        graph = self.graph

        def of(node: ir.Node) -> list[str]:
            names = (before_dequantizing(value, graph).name for value in values_read(node))
            return [name for name in names if name and name in graph.weight_shapes]

        return {name: of(node) for node, name in graph.node_ids.items()}

    # News

    @property
    def training(self) -> bool:
        """Whether a runner is at work, this one or the user's own."""
        return self.trainer is not None and is_training(self.trainer)

    @property
    def moving(self) -> bool:
        """Whether the parameters are on their way, under a runner or in a cell that still runs."""
        before = self._version_before_cell
        return self.training or (before is not None and before != self.probe.version)

    def pause(self) -> str:
        """Stops any runner. If one was at work, it returns the start of an echo that says so."""
        if not (self.trainer and self.training):
            return ""
        stop_training(self.trainer)
        return "bench.runner.pause(); "

    def make_way(self) -> None:
        """Training takes every core, and a browser beside it would show a click's effect late."""
        if self.trainer:
            ask_for_rest(self.trainer, _CLICK_SECONDS)

    def version(self) -> object:
        """Differs from the last one if the session has changed. It waits for no step."""
        if self.trainer is None:
            return None
        state = self.trainer.state
        return state.version, state.gradients.version, state.marks, len(state.metrics), self.moving

    def steering(self) -> object:
        """Differs from the last one if a control or a cell has changed what the panels share."""
        state = self.trainer.state if self.trainer else None
        done = state and (state.parameters.version, state.gradients.version, state.marks)
        return done, self.selection, self.window, self.moving

    def changed(self) -> None:
        """Has every panel look for news at once."""
        for worker in list(self._members):
            worker.nudge()

    def settle(self) -> None:
        """Returns once every panel has done its commands, and shows the state of now."""
        self.changed()
        while busy := [worker for worker in list(self._members) if not worker.idle]:
            busy[0].settle()

    # Membership

    def join(self, worker: Worker) -> None:
        with self._joining:
            if not self._members:
                self._cells = CellWatch(started=self._cell_started, finished=self._cell_finished)
            self._members.append(worker)

    def leave(self, worker: Worker) -> None:
        """The last one to leave stops the training."""
        with self._joining:
            self._members.remove(worker)
            if self._cells and not self._members:
                self._cells.close()
                if self.runner:
                    self.runner.pause()

    def _cell_started(self) -> None:
        self._version_before_cell = self.probe.version

    def _cell_finished(self) -> None:
        self._version_before_cell = None
        self.changed()

    def __str__(self) -> str:
        size = self.graph.parameter_count
        return f"{len(self.probe.declared.nodes):,} nodes, {size:,} parameters"


def _loss_for(model: Model, data: Any) -> str:
    """Without data, a model that knows its tokenizer can still be told to be a language model."""
    graph, form = graph_of(model), expected_schema(model).text
    if data is None and form and is_language_model(graph, form.tokenizer):
        return "next_token"
    return fitting_loss(graph, data)


def workspace_for(subject: Any, data: OpenableData, validation: OpenableData) -> Workspace:
    """A new one, or that of a dashboard or a panel."""
    linked = getattr(subject, "_workspace", subject)
    if linked is None and subject is not None:
        raise ArgumentError("This dashboard has no model yet. Press Start in its form first.")
    if not isinstance(linked, Workspace):
        return Workspace(subject, data, validation)
    if data is not None or validation is not None:
        raise ArgumentError("A linked panel has the data of the one that it is linked with.")
    return linked
