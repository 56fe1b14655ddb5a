"""The dashboard's panels, each of which also works alone."""

from workbench.widgets.buffers import BuffersPanel
from workbench.widgets.controls import ControlsPanel
from workbench.widgets.curves import CurvesPanel
from workbench.widgets.diagnosis import DiagnosisPanel
from workbench.widgets.files import FilesPanel
from workbench.widgets.graph import GraphPanel
from workbench.widgets.node import NodePanel
from workbench.widgets.parameters import ParametersPanel
from workbench.widgets.predictions import PredictionsPanel
from workbench.widgets.timeline import TimelinePanel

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
