"""Summaries, profiles and statistics, as plain data."""

from workbench.analysis.buffer_differences import buffer_difference
from workbench.analysis.buffers import Buffers
from workbench.analysis.edits import Edits
from workbench.analysis.inspector import node_activations, node_gradients
from workbench.analysis.measures import measure_nodes
from workbench.analysis.parameters import parameter_map, parameter_tensor
from workbench.analysis.surveys import blend_losses, buffer_losses, loss_landscape
from workbench.analysis.units import dead_units
from workbench.analysis.updates import update_ratios

__all__ = [
    "Buffers",
    "Edits",
    "blend_losses",
    "buffer_difference",
    "buffer_losses",
    "dead_units",
    "loss_landscape",
    "measure_nodes",
    "node_activations",
    "node_gradients",
    "parameter_map",
    "parameter_tensor",
    "update_ratios",
]
