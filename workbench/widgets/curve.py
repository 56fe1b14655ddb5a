"""The live loss curve."""

from workbench.widgets.panel import Content, Panel, finite, script
from workbench.widgets.workspace import Training, Workspace


class CurvePanel(Panel):
    _esm = script("curve.js")

    def __init__(self, workspace: Workspace, training: Training) -> None:
        super().__init__(workspace)
        self._training = training

    def describe(self) -> Content:
        training, progress = self._training, self._training.progress
        score = training.score if training.validates else None
        return {
            "step": progress.step,
            "training": progress.loss.points().tobytes(),
            "validation": progress.validation_loss.points().tobytes(),
            "validation_now": finite(score.loss) if score else None,
            "marks": [{"step": mark.step, "label": mark.label} for mark in progress.marks],
        }
