"""A matplotlib figure for each of the dashboard's pictures."""

from workbench.plots.buffers import blend_losses, buffer_difference, loss_landscape
from workbench.plots.curves import timeline_branches, training_curves
from workbench.plots.nodes import model_graph, node_activations
from workbench.plots.parameters import dead_units, parameter_map, parameter_tensor, update_ratios

__all__ = [
    "blend_losses",
    "buffer_difference",
    "dead_units",
    "loss_landscape",
    "model_graph",
    "node_activations",
    "parameter_map",
    "parameter_tensor",
    "timeline_branches",
    "training_curves",
    "update_ratios",
]
