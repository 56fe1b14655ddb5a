"""What the panels say of a run that has diverged, and their way back."""

from workbench.errors import ArgumentError
from workbench.training.timeline.timeline import Timeline
from workbench.widgets.shared.panel import Content
from workbench.widgets.shared.workspace import Workspace


def way_back(workspace: Workspace) -> Content | None:
    recorder = workspace.recorder
    way = recorder.way_back() if recorder else None
    return way and {"step": way.moment.step, "rate": float(f"{way.learning_rate:.3g}")}


def describe_divergence(workspace: Workspace) -> Content | None:
    """A step that met NaN has the diagnosis for this."""
    if (recorder := workspace.recorder) is None or recorder.is_refused:
        return None
    found = recorder.divergence
    return found and {"best": found.best, "loss": found.loss, "back": way_back(workspace)}


def recover(workspace: Workspace) -> str:
    if workspace.session is None or workspace.recorder is None:
        raise ArgumentError("There is no timeline to go back on.")
    pausing = workspace.pause()
    moment = Timeline(workspace.session).recover()
    workspace.echo = f"{pausing}bench.timeline.recover()"
    rate = workspace.session.learning_rate
    return f"Back at step {moment.step:,}, with a learning rate of {rate:.3g}."
