"""The whole dashboard: panels around one workspace."""

from contextlib import ExitStack

import ipywidgets

from workbench.training.batches import Data
from workbench.training.runner import Runner
from workbench.training.session import TrainingSession
from workbench.widgets.buffers import BuffersPanel
from workbench.widgets.cells import CellWatch
from workbench.widgets.controls import ControlsPanel
from workbench.widgets.curve import CurvePanel
from workbench.widgets.follower import Follower
from workbench.widgets.graph import GraphPanel
from workbench.widgets.panel import Panel
from workbench.widgets.parameters import ParametersPanel
from workbench.widgets.storage import StoragePanel
from workbench.widgets.workspace import Subject, Workspace


class Workbench(ipywidgets.Box):  # type: ignore[misc]
    """Shows a model's graph and parameters, and trains it live.

    From a `Model` or the path of an .onnx file it makes a `TrainingSession` with the default
    settings; pass a session to choose the loss or the optimizer. `data` and `validation` are as
    for `TrainingSession.fit`.

    Running its cell again closes the dashboard, and so stops its training.
    """

    def __init__(
        self,
        model_or_session_or_path: Subject | None = None,
        data: Data | None = None,
        validation: Data | None = None,
    ) -> None:
        self._closing = closing = ExitStack()
        self._workspace = workspace = Workspace(model_or_session_or_path, data, validation)
        panels = _panels(workspace)
        super().__init__(panels)
        self.add_class("wb-dashboard")
        for widget in (*panels, self.layout, *(panel.layout for panel in panels)):
            closing.callback(widget.close)

        follower = Follower(workspace, panels)
        workspace.changed = follower.refresh
        closing.callback(follower.stop)
        cells = CellWatch(
            started=follower.cell_started, finished=follower.cell_finished, rerun=self.close
        )
        closing.callback(cells.close)
        if self.runner:
            closing.callback(self.runner.pause)

    @property
    def session(self) -> TrainingSession | None:
        """Cells may use it at any time. None if the model cannot be trained."""
        return self._workspace.training.session if self._workspace.training else None

    @property
    def runner(self) -> Runner | None:
        """What Train, Pause and Step drive. None if there is no data, or no session."""
        return self._workspace.training.runner if self._workspace.training else None

    def close(self) -> None:
        """Stops training and removes the dashboard. The session stays usable."""
        super().close()
        self._closing.close()

    def __repr__(self) -> str:
        graph = self._workspace.graph
        size = sum(value.size for value in graph.parameters.values())
        return f"Workbench({len(graph.nodes):,} nodes, {size:,} parameters)"


def _panels(workspace: Workspace) -> list[Panel]:
    training = workspace.training
    panels: list[Panel] = [ControlsPanel(workspace)]
    if training and (training.runner or training.progress.step):
        panels.append(CurvePanel(workspace, training))
    panels.append(GraphPanel(workspace))
    if workspace.parameters:
        panels.append(ParametersPanel(workspace))
    if training:
        panels += [StoragePanel(workspace, training), BuffersPanel(workspace, training)]
    return panels
