"""Summaries, profiles and statistics, as plain data."""

from workbench.analysis.buffer_differences import buffer_difference
from workbench.analysis.buffers import Buffers
from workbench.analysis.comparison import compare
from workbench.analysis.edits import Edits
from workbench.analysis.inspector import node_activations, node_gradients
from workbench.analysis.measures import measure_nodes
from workbench.analysis.node_profile import profile_nodes
from workbench.analysis.non_finite import find_non_finite
from workbench.analysis.parameters import parameter_map, parameter_tensor
from workbench.analysis.plane import decision_boundary
from workbench.analysis.predictor import predict
from workbench.analysis.saliency import saliency_map
from workbench.analysis.surveys import blend_losses, buffer_losses, loss_landscape
from workbench.analysis.units import dead_units
from workbench.analysis.updates import update_ratios

__all__ = [
    "Buffers",
    "Edits",
    "blend_losses",
    "buffer_difference",
    "buffer_losses",
    "compare",
    "dead_units",
    "decision_boundary",
    "find_non_finite",
    "loss_landscape",
    "measure_nodes",
    "node_activations",
    "node_gradients",
    "parameter_map",
    "parameter_tensor",
    "predict",
    "profile_nodes",
    "saliency_map",
    "update_ratios",
]
