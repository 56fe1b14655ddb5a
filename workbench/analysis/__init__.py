"""Summaries, profiles and statistics, as plain data."""

from workbench.analysis.buffers.differences import buffer_difference
from workbench.analysis.buffers.landscape import blend_losses, buffer_losses, loss_landscape
from workbench.analysis.buffers.named import Buffers
from workbench.analysis.diagnosis.comparison import compare
from workbench.analysis.diagnosis.node_profile import profile_nodes
from workbench.analysis.diagnosis.non_finite import find_non_finite
from workbench.analysis.nodes.inspector import node_activations, node_gradients
from workbench.analysis.nodes.measures import measure_nodes
from workbench.analysis.parameters.edits import Edits
from workbench.analysis.parameters.overview import parameter_map, parameter_tensor
from workbench.analysis.parameters.units import dead_units
from workbench.analysis.parameters.updates import update_ratios
from workbench.analysis.predictions.plane import decision_boundary
from workbench.analysis.predictions.predictor import predict
from workbench.analysis.predictions.saliency import saliency_map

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
