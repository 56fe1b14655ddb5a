"""A matplotlib figure for each of the dashboard's pictures."""

from workbench.plots.buffers import blend_losses, buffer_difference, loss_landscape
from workbench.plots.diagnosis import compare, find_non_finite, profile_nodes
from workbench.plots.nodes import model_graph, node_activations
from workbench.plots.parameters import dead_units, parameter_map, parameter_tensor, update_ratios
from workbench.plots.predictions import (
    confusion_matrix,
    decision_boundary,
    fitted_curve,
    hidden_units,
    residuals,
    saliency_map,
    sample_grid,
)
from workbench.plots.runs import run_curves, timeline_branches, training_curves

__all__ = [
    "blend_losses",
    "buffer_difference",
    "compare",
    "confusion_matrix",
    "dead_units",
    "decision_boundary",
    "find_non_finite",
    "fitted_curve",
    "hidden_units",
    "loss_landscape",
    "model_graph",
    "node_activations",
    "parameter_map",
    "parameter_tensor",
    "profile_nodes",
    "residuals",
    "run_curves",
    "saliency_map",
    "sample_grid",
    "timeline_branches",
    "training_curves",
    "update_ratios",
]
