"""The dashboard's panels, each of which also works alone."""

from workbench.widgets.buffers.panel import BuffersPanel
from workbench.widgets.controls.panel import ControlsPanel
from workbench.widgets.curves.panel import CurvesPanel
from workbench.widgets.diagnosis.panel import DiagnosisPanel
from workbench.widgets.files.panel import FilesPanel
from workbench.widgets.graph.panel import GraphPanel
from workbench.widgets.node.panel import NodePanel
from workbench.widgets.parameters.panel import ParametersPanel
from workbench.widgets.predictions.panel import PredictionsPanel
from workbench.widgets.timeline.panel import TimelinePanel

__all__ = [
    "BuffersPanel",
    "ControlsPanel",
    "CurvesPanel",
    "DiagnosisPanel",
    "FilesPanel",
    "GraphPanel",
    "NodePanel",
    "ParametersPanel",
    "PredictionsPanel",
    "TimelinePanel",
]
