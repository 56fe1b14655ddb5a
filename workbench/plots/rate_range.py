"""The figure of a learning-rate range test."""

from matplotlib.figure import Figure

from workbench.analysis.runs import rate_range
from workbench.display.colours import QUIET
from workbench.display.figure import TRAINING_COLOUR, panels
from workbench.training.loop.batches import Data
from workbench.training.session import TrainingSession


def learning_rate_range(
    session: TrainingSession,
    data: Data,
    *,
    low: float = rate_range.LOW,
    high: float = rate_range.HIGH,
    steps: int = rate_range.STEPS,
    batch_size: int | None = None,
) -> Figure:
    """The loss at each learning rate, with the suggested one marked."""
    found = rate_range.learning_rate_range(
        session, data, low=low, high=high, steps=steps, batch_size=batch_size
    )
    figure, (axes,) = panels(1)
    axes.plot(found.rates, found.losses, color=TRAINING_COLOUR, alpha=0.3, linewidth=1)
    axes.plot(found.rates, found.smoothed, color=TRAINING_COLOUR)
    axes.set(xscale="log", xlabel="Learning rate", ylabel="Loss")
    bottom, top = found.limits
    if margin := 0.05 * (top - bottom):
        axes.set_ylim(bottom - margin, top + margin)
    if rate := found.suggestion:
        axes.axvline(rate, color=QUIET, linestyle="--", linewidth=1)
    verdict = f"Suggested rate: {rate:g}" if rate else "No rate lowered the loss clearly"
    axes.set_title(verdict, fontsize=11)
    return figure
