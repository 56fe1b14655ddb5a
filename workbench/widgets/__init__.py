"""The dashboard's panels, each of which also works alone."""

from workbench.widgets.controls import ControlsPanel
from workbench.widgets.files import FilesPanel
from workbench.widgets.parameters import ParametersPanel

__all__ = [
    "ControlsPanel",
    "FilesPanel",
    "ParametersPanel",
]
