"""The whole dashboard: panels around one workspace."""

from contextlib import ExitStack
from typing import TypeVar

import ipywidgets

from workbench.training.runner import Runner
from workbench.training.session import TrainingSession
from workbench.widgets.cells import CellWatch
from workbench.widgets.controls import ControlsPanel
from workbench.widgets.echo import EchoPanel
from workbench.widgets.panel import Panel
from workbench.widgets.parameters import ParametersPanel
from workbench.widgets.subjects import Openable, OpenableData
from workbench.widgets.tabs import TabsPanel
from workbench.widgets.workspace import Workspace

Part = TypeVar("Part", bound=ipywidgets.Widget)


def _top(workspace: Workspace) -> list[type[Panel]]:
    return [ControlsPanel]


def _graph(workspace: Workspace) -> list[type[Panel]]:
    return []


def _pages(workspace: Workspace) -> dict[str, type[Panel]]:
    """By title, those that have something to show."""
    pages: list[tuple[str, type[Panel], object]] = [
        # Node
        ("Parameters", ParametersPanel, workspace.graph.parameters),
        # Buffers
        # Predictions
        # Diagnosis
        # Files
    ]
    return {title: kind for title, kind, basis in pages if basis}


class Workbench(ipywidgets.Box):  # type: ignore[misc]
    """Shows a model's graph, parameters and predictions, and trains it live.

    From a `Model` or the path of an .onnx file it makes a `TrainingSession` with the default
    settings; pass a session to choose the loss or the optimizer. `data` and `validation` are as
    for `TrainingSession.fit`.

    Running its cell again closes the dashboard, and so stops its training.
    """

    def __init__(
        self,
        model_or_session_or_path: Openable,
        data: OpenableData = None,
        validation: OpenableData = None,
    ) -> None:
        self._closing = ExitStack()
        workspace = Workspace(model_or_session_or_path, data, validation)
        super().__init__()
        self.add_class("wb-dashboard")
        self._closing.callback(self.layout.close)
        self._closing.callback(CellWatch(rerun=self.close).close)
        self._open(workspace)

    def _open(self, workspace: Workspace) -> None:
        self._workspace = workspace
        top = [self._own(kind(workspace)) for kind in _top(workspace)]
        graph = [self._own(kind(workspace)) for kind in _graph(workspace)]
        pages = {
            title: self._own(kind(workspace, _shown=False))
            for title, kind in _pages(workspace).items()
        }
        tabs = self._own(TabsPanel(workspace, pages))
        split = self._box("wb-split", *graph, self._box("wb-side", tabs, *pages.values()))
        self._panels = {type(panel): panel for panel in (*top, *graph, *pages.values())}
        self.children = [*top, split, self._own(EchoPanel(workspace))]
        if workspace.runner:
            self._closing.callback(workspace.runner.pause)

    def _own(self, widget: Part) -> Part:
        self._closing.callback(widget.layout.close)
        self._closing.callback(widget.close)
        return widget

    def _box(self, name: str, *children: ipywidgets.Widget) -> ipywidgets.Box:
        return self._own(ipywidgets.Box(children, _dom_classes=[name]))

    @property
    def session(self) -> TrainingSession | None:
        """Cells may use it at any time. None if the model cannot be trained."""
        return self._workspace.session

    @property
    def runner(self) -> Runner | None:
        """What Train, Pause and Step drive. None if there is no data, or no session."""
        return self._workspace.runner

    def close(self) -> None:
        """Stops training and removes the dashboard. The session stays usable."""
        super().close()
        self._closing.close()

    def __repr__(self) -> str:
        return f"Workbench({self._workspace})"
