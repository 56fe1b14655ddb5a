"""The whole dashboard: panels around one workspace."""

from base64 import b64encode
from contextlib import ExitStack
from itertools import count
from typing import Any, TypeVar

import ipywidgets

from workbench.arrays import Array
from workbench.errors import ArgumentError, quoted
from workbench.model.model import Model
from workbench.training.io.exporting import exported
from workbench.training.loop.batches import Data
from workbench.training.loop.runner import Runner
from workbench.training.session import TrainingSession
from workbench.training.step.trainer import trainer_of
from workbench.training.timeline.timeline import Timeline
from workbench.widgets.buffers import former_runs
from workbench.widgets.buffers.panel import BuffersPanel
from workbench.widgets.controls.panel import ControlsPanel
from workbench.widgets.curves.panel import CurvesPanel
from workbench.widgets.diagnosis.panel import DiagnosisPanel
from workbench.widgets.echo.panel import EchoPanel, Names
from workbench.widgets.files.panel import FilesPanel
from workbench.widgets.graph.panel import GraphPanel
from workbench.widgets.node.panel import NodePanel
from workbench.widgets.opening.choices import Opened
from workbench.widgets.opening.panel import OpenForm
from workbench.widgets.parameters.panel import ParametersPanel
from workbench.widgets.predictions.panel import PredictionsPanel
from workbench.widgets.shared.cells import CellWatch, variables
from workbench.widgets.shared.panel import Panel
from workbench.widgets.shared.subjects import Openable, OpenableData
from workbench.widgets.shared.workspace import Workspace
from workbench.widgets.still import still_of
from workbench.widgets.tabs.panel import TabsPanel
from workbench.widgets.text.panel import TextPanel
from workbench.widgets.timeline.panel import TimelinePanel

Part = TypeVar("Part", bound=ipywidgets.Widget)

_numbers = count(1)
_open: dict[int, "Workbench"] = {}


def _top(workspace: Workspace) -> list[type[Panel]]:
    return [ControlsPanel, CurvesPanel, TimelinePanel] if workspace.session else [ControlsPanel]


def _pages(workspace: Workspace) -> dict[str, type[Panel]]:
    """By title, those that have something to show."""
    texts = workspace.samples and workspace.samples.texts
    pages: list[tuple[str, type[Panel], object]] = [
        ("Node", NodePanel, workspace.graph.nodes),
        ("Parameters", ParametersPanel, workspace.graph.weight_shapes),
        ("Buffers", BuffersPanel, workspace.session),
        ("Predictions", PredictionsPanel, workspace.samples and workspace.predicts),
        ("Text", TextPanel, workspace.writes or (texts and workspace.predicts)),
        ("Diagnosis", DiagnosisPanel, workspace.graph.nodes),
        ("Files", FilesPanel, workspace.session),
    ]
    return {title: kind for title, kind, basis in pages if basis}


class Workbench(ipywidgets.Box):  # type: ignore[misc]
    """The dashboard, which shows a model's graph, parameters and predictions, and trains it live.

    It takes a `TrainingSession`, a `Model`, or the path of an .onnx file or of a folder of
    training artifacts; with no arguments, it shows a form to choose from. A model gets AdamW and
    the loss that fits its labels. `data` and `validation` are as for `TrainingSession.fit`, or
    paths as for `workbench.data.load`.

    Running its cell again closes the dashboard, and so stops its training. Its parameters
    become a buffer of the next dashboard on that model.

    >>> dashboard = wb.Workbench(session, data)
    """

    def __init__(
        self,
        model_or_session_or_path: Openable | None = None,
        data: OpenableData = None,
        validation: OpenableData = None,
    ) -> None:
        self._closing = ExitStack()
        self._form: OpenForm | None = None
        self._workspace: Workspace | None = None
        self._echo: EchoPanel | None = None
        self._number, self._output = next(_numbers), ""
        super().__init__(_dom_classes=["wb-dashboard"])
        with self._closing as closing:  # unwound if the opening fails
            closing.callback(super().close)
            closing.callback(self.layout.close)
            closing.callback(CellWatch(rerun=self._make_way).close)
            if model_or_session_or_path is not None:
                self._open(Workspace(model_or_session_or_path, data, validation))
            elif data is None and validation is None:
                self._form = OpenForm(self._start)
                self.children = [self._form]
            else:
                raise ArgumentError("Data needs a model to go with: Workbench('model.onnx', data).")
            _open[self._number] = self
            closing.callback(_open.pop, self._number)
            self._closing = closing.pop_all()

    @staticmethod
    def opened(number: int | None = None) -> "Workbench":
        """On the class: an open dashboard, by default the newest. As a cell's last line, it shows
        again.

        They are numbered from 1, in the order in which this kernel made them.
        """
        if not _open:
            raise ArgumentError("No dashboard is open. Run the cell that calls wb.Workbench.")
        if number is not None and number not in list(_open):
            numbers = ", ".join(map(str, _open))
            raise ArgumentError(f"Dashboard {number!r} is not open. These are: {numbers}.")
        return _open[max(_open) if number is None else number]

    def _names(self) -> Names:
        return Names.of(self, self._number, variables())

    def _make_way(self) -> None:
        self.close()
        if self.session:
            former_runs.set_aside(self.session)

    def _start(self, opened: Opened) -> None:
        workspace = Workspace(opened.subject, opened.data, opened.validation)
        workspace.echo = opened.code
        self._open(workspace)
        form, self._form = self._form, None
        assert form
        form.close()

    def _open(self, workspace: Workspace) -> None:
        with ExitStack() as parts:

            def own(widget: Part) -> Part:
                parts.callback(widget.layout.close)
                parts.callback(widget.close)
                return widget

            def box(name: str, *children: ipywidgets.Widget) -> ipywidgets.Box:
                return own(ipywidgets.Box(children, _dom_classes=[name]))

            panels: dict[type[Panel], Panel] = {}

            def panel(kind: type[Panel], shown: bool = True) -> Panel:
                return panels.setdefault(kind, own(kind(workspace, _shown=shown)))

            inherited = former_runs.take_over(workspace.session) if workspace.session else []
            top = [panel(kind) for kind in _top(workspace)]
            if inherited:
                text = f"The run that this replaces stays under Buffers: {quoted(inherited)}."
                top[0].notice = {"text": text, "error": False}
            graph = panel(GraphPanel)
            pages = {title: panel(kind, False) for title, kind in _pages(workspace).items()}
            side = box("wb-side", own(TabsPanel(workspace, pages)), *pages.values())
            self._echo = echo = own(EchoPanel(workspace, self._names))
            echo.output = self._output
            self.children = [*top, box("wb-split", graph, side), echo]
            self._workspace, self._panels = workspace, panels
            self._closing.push(parts.pop_all())

    @property
    def session(self) -> TrainingSession | None:
        """Its session, which cells may use at any time.

        It is None until there is a model that can be trained.
        """
        return self._workspace.session if self._workspace else None

    @property
    def runner(self) -> Runner | None:
        """The `Runner` behind Train, Pause and Step. None if there is no data, or no session."""
        return self._workspace.runner if self._workspace else None

    @property
    def timeline(self) -> Timeline | None:
        """The session's `Timeline`. None if there is no session."""
        return Timeline(self.session) if self.session else None

    @property
    def model(self) -> Model | None:
        """The model with the current parameters. It is fed as the session is, and None until there
        is one.
        """
        subject = self._workspace.subject if self._workspace else None
        if not isinstance(subject, TrainingSession):
            return subject
        with (trainer := trainer_of(subject)).lock:
            return exported(trainer, takes_raw=False)

    @property
    def quantized(self) -> Model | None:
        """The smaller model that is chosen under Files. None until there is one."""
        return self._workspace.quantized if self._workspace else None

    @property
    def data(self) -> Data | None:
        """What the panels take their samples from: the validation data, or else all there is."""
        return self._workspace.seen if self._workspace else None

    @property
    def sample(self) -> dict[str, Array] | None:
        """The feeds of the selected sample, with its label. None if there is no data."""
        return self._workspace.sample() if self._workspace else None

    @property
    def batch(self) -> dict[str, Array] | None:
        """The feeds of the selected sample and its neighbours. A diagnosis runs on them."""
        return self._workspace.batch if self._workspace else None

    def close(self) -> None:
        """Stops training and removes the dashboard. The session stays usable."""
        if form := self._form:
            form.close()  # which waits for a Start that is under way
        if self.runner and self.comm:
            self.runner.pause()
        self._closing.close()

    def __repr__(self) -> str:
        return f"Workbench({self._workspace or ''})"

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        bundle: dict[str, Any] = super()._repr_mimebundle_(**options)
        self._output = self.model_id if self.comm else ""
        if self._echo:
            self._echo.output = self._output
        if self._workspace:
            bundle["image/png"] = b64encode(still_of(self._workspace)).decode()
        return bundle
