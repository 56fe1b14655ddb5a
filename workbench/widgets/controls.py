"""Train, Pause, Step, the learning rate, and the numbers that say how training goes."""

from workbench.errors import ArgumentError
from workbench.widgets.panel import Commands, Content, Panel, finite, script
from workbench.widgets.workspace import Training, Workspace

_NO_DATA = "To train, give the dashboard data: Workbench(model, data, validation)."


class ControlsPanel(Panel):
    _esm = script("controls.js")

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._reported: Exception | None = None

    def commands(self) -> Commands:
        training = self._workspace.training
        if training is None or (runner := training.runner) is None:
            return {}

        def step() -> None:
            runner.step()

        def set_learning_rate(text: str) -> None:
            training.session.learning_rate = _rate(text)

        return {
            "train": runner.start,
            "pause": runner.pause,
            "step": step,
            "set_learning_rate": set_learning_rate,
        }

    def refresh(self) -> None:
        super().refresh()
        training = self._workspace.training
        error = training.runner.error if training and training.runner else None
        if error and error is not self._reported:
            self._reported = error
            self.show_error(error)

    def describe(self) -> Content:
        training = self._workspace.training
        if training is None:
            return {"obstacle": self._workspace.obstacle}
        progress = training.progress
        loss, accuracy = _validation(training)
        return {
            "obstacle": "" if training.runner else _NO_DATA,
            "running": training.running,
            "learning_rate": progress.learning_rate,
            "step": progress.step,
            "epoch": progress.epoch,
            "loss": finite(progress.last_loss),
            "validation_loss": finite(loss),
            "validation_accuracy": finite(accuracy),
        }


def _validation(training: Training) -> tuple[float | None, float | None]:
    """Measured afresh while the parameters stand still; otherwise from the last epoch's end."""
    if training.validates and training.score:
        return training.score.loss, training.score.accuracy
    metrics = training.progress.last_metrics
    return metrics.get("val_loss"), metrics.get("val_accuracy")


def _rate(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ArgumentError(
            f"The learning rate must be a number, such as 0.001 or 1e-3, not {text!r}."
        ) from None
