"""The loss that suits a model and its labels, for when the user names none."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.arrays import Array, is_float
from workbench.data.classes import holds_text
from workbench.data.dataset import Dataset
from workbench.engine.probing import example_scores
from workbench.graph.contents import values_by_name
from workbench.graph.graph import Graph
from workbench.graph.types import Dimension, shape_fits, shape_of
from workbench.training.loop.batches import Data
from workbench.training.losses.loss import without_ones
from workbench.training.step.objective import LABELS

_VALUES_SEEN = 1 << 20


def fitting_loss(graph: Graph, data: Data | None) -> str:
    """Targets in the output's shape get "mse", or "bce_with_logits" if all are 0 or 1.

    Other labels are class numbers. Where the labels cannot be seen, the output decides alone.
    """
    scores, labels = scores_per_sample(graph), _labels_in(data)
    if graph.classifier.labels or (labels is None and scores != ()):
        return "cross_entropy"
    if labels is None:
        reading = example_scores(graph)
        return "bce_with_logits" if reading and reading.kind != "logits" else "mse"
    if holds_text(labels) or (isinstance(data, Dataset) and data.class_names and labels.ndim == 1):
        return "bce_with_logits" if scores == () else "cross_entropy"
    out_of_reach = scores == () and (labels.min() < 0 or labels.max() > 1)
    if out_of_reach and (reading := example_scores(graph)) and reading.kind == "probabilities":
        return "bce_with_logits"  # which takes two values as classes, and refuses others
    if is_float(labels.dtype) and (labels != np.rint(labels)).any():
        return "mse"
    if scores is None or not shape_fits(without_ones(labels.shape)[1:], scores):
        return "cross_entropy"
    if not np.isin(labels, (0, 1)).all():
        return "mse"
    one_hot = len(scores) == 1 and (labels.reshape(len(labels), -1).sum(1) == 1).all()
    exclusive = one_hot or ((reading := example_scores(graph)) and reading.axis is not None)
    return "cross_entropy" if exclusive else "bce_with_logits"


def scores_per_sample(graph: Graph) -> tuple[Dimension, ...] | None:
    """The first output's shape, without the batch and without axes of one."""
    shape = shape_of(graph.values[graph.classifier.scores])
    if shape is None or not all(isinstance(size, int) for size in shape[1:]):
        shape = shape_of(values_by_name(graph.typed.graph)[graph.classifier.scores])
    return None if shape is None else tuple(size for size in shape[1:] if size != 1)


def _labels_in(data: Any) -> Array | None:
    """Rows from all over the data. A generator keeps its batches for training."""
    labels: Any
    if isinstance(data, Dataset):
        labels = data.y
    elif isinstance(data, Mapping):
        labels = data.get(LABELS)
    elif isinstance(data, tuple | list) and data and isinstance(data[-1], Mapping):
        batches = [_labels_in(batch) for batch in data if isinstance(batch, Mapping)]
        seen = [y for y in batches if y is not None]
        alike = [y for y in seen if y.shape[1:] == seen[0].shape[1:]]
        labels = np.concatenate(alike) if alike else None
    else:
        labels = data[1] if isinstance(data, tuple | list) and len(data) == 2 else None
    try:
        labels = labels if isinstance(data, Dataset) else np.asarray(labels)
    except ValueError:  # ragged; training will say so
        return None
    if not labels.ndim or not labels.size:
        return None
    rows = np.arange(0, len(labels), -(-labels.size // _VALUES_SEEN))
    return np.asarray(labels[rows])
