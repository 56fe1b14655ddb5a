"""What the panels say of a run that has diverged, and their way back."""

from workbench.errors import ArgumentError
from workbench.training.timeline.timeline import timeline_of
from workbench.widgets.shared.panel import Content
from workbench.widgets.shared.workspace import Workspace


def way_back(workspace: Workspace) -> Content | None:
    timeline = workspace.session and timeline_of(workspace.session)
    way = timeline._way_back() if timeline else None
    return way and {"step": way.moment.step, "rate": float(f"{way.learning_rate:.3g}")}


def describe_divergence(workspace: Workspace) -> Content | None:
    """A step that met NaN has the diagnosis for this."""
    session = workspace.session
    if session is None or (timeline := timeline_of(session)) is None or timeline._is_refused:
        return None
    found = timeline.divergence
    return found and {"best": found.best, "loss": found.loss, "back": way_back(workspace)}


def recover(workspace: Workspace) -> str:
    if workspace.session is None or (timeline := timeline_of(workspace.session)) is None:
        raise ArgumentError("There is no timeline to go back on.")
    pausing = workspace.pause()
    moment = timeline.recover()
    workspace.echo = f"{pausing}bench.timeline.recover()"
    rate = workspace.session.learning_rate
    return f"Back at step {moment.step:,}, with a learning rate of {rate:.3g}."
