"""A matplotlib figure for each of the dashboard's pictures."""

from workbench.plots.curves import timeline_branches, training_curves

__all__ = [
    "timeline_branches",
    "training_curves",
]
