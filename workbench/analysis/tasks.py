"""What a model's output means: classes, marks that are each present or not, or plain numbers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx_ir as ir

from workbench.analysis.probe import Probe
from workbench.arrays import FLOAT32, Array, Shape, is_float
from workbench.errors import FeedError
from workbench.graph.graph import Graph
from workbench.training.classification import BCEWithLogits, CrossEntropy
from workbench.training.losses import L1, MSE, Huber, Loss, ending_of, input_of, without_ones
from workbench.training.supervised import Supervised

Kind = Literal["classes", "marks", "verdicts", "numbers"]

_TINY = float(np.finfo(FLOAT32).tiny)
_ROUNDING = ("DequantizeLinear", "QuantizeLinear")
_RESHAPING = ("Flatten", "Reshape", "Squeeze", "Transpose")


@dataclass(frozen=True)
class Task:
    kind: Kind
    """Classes exclude each other, marks have a logit each, and verdicts are class numbers."""
    value: str
    """What to read: the logits where the graph has them, and otherwise the output."""
    shape: Shape
    """Of one sample's output."""
    squashed: bool = False
    """Whether `value` holds probabilities."""
    axis: int = -1
    """Of the classes, in a batch."""
    ignored: int | None = None

    def logits(self, values: Array) -> Array:
        """As (samples, positions, classes). A mark is a position with two classes."""
        x = values.reshape(-1, *self.shape).astype(FLOAT32)
        if self.kind == "classes":
            x = np.moveaxis(x, self.axis, -1).reshape(len(x), -1, x.shape[self.axis])
            return np.log(np.maximum(x, _TINY)) if self.squashed else x
        x = x.reshape(len(x), -1)
        if self.squashed:
            return np.asarray(np.log(np.stack([1 - x, x], -1).clip(_TINY, 1)))
        return np.stack([np.zeros_like(x), x], -1)

    def targets(self, labels: Array) -> Array:
        """As (samples, positions). A class number of -1 does not count."""
        if self.kind == "classes" and labels.shape[1:] == self.shape:
            labels = labels.argmax(self.axis)
        flat = labels.reshape(len(labels), -1)
        if self.kind == "numbers":
            return flat.astype(np.promote_types(flat.dtype, FLOAT32))
        if self.kind == "marks":
            return (flat > 0.5).astype(np.int32)
        flat = np.where((flat < 0) | (flat == self.ignored), -1, flat).astype(np.int32)
        if self.kind == "classes" and flat.max() >= (classes := self.shape_of_batch[self.axis]):
            raise FeedError(
                f"A label is {flat.max()}, but the model scores only the classes 0 to "
                f"{classes - 1}. Check that the data is meant for this model."
            )
        return flat

    @property
    def shape_of_batch(self) -> Shape:
        return (1, *self.shape)


def task_of(probe: Probe, output: Array, labels: Array | None) -> Task:
    """From the session's loss if that tells, or else from a batch's output and many labels."""
    name, shape = probe.output, output.shape[1:]
    objective = probe.session._trainer.objective if probe.session else None
    terms = objective._terms if isinstance(objective, Supervised) else []
    loss = terms[0].loss if terms else None
    ending, quantised = ending_and_rounding(probe.graph, name)
    alike = labels is not None and without_ones(labels.shape)[1:] == without_ones(output.shape)[1:]
    if not is_float(output.dtype) and (alike or labels is None):
        return Task("verdicts", name, shape)
    kind = _kind(loss, ending, output, labels, alike, own_loss=_has_plain_loss(probe))
    if kind == "numbers":
        return Task(kind, name, shape)

    axis = _class_axis(loss, output.shape, labels, alike) if kind == "classes" else -1
    squashed = ending.op_type != "LogSoftmax" if ending else _sums_to_one(output, axis)
    if ending and not quantised and not _is_transposed(probe.graph.values[name], ending):
        name, squashed = input_of(ending), False  # rounded probabilities would cap the loss
    return Task(kind, name, shape, squashed, axis, _ignored_label(probe, loss))


def _kind(
    loss: Loss | None,
    ending: ir.Node | None,
    output: Array,
    labels: Array | None,
    alike: bool,
    *,
    own_loss: bool,
) -> Kind:
    if isinstance(loss, MSE | L1 | Huber):
        return "numbers"
    if isinstance(loss, BCEWithLogits):
        return "marks"
    if isinstance(loss, CrossEntropy) or (ending and ending.op_type.endswith("Softmax")):
        return "classes"
    if labels is None:
        several = output[0].size > 1 and _sums_to_one(output, -1)
        return "marks" if ending else "classes" if several else "numbers"
    if not alike:
        return "classes"
    if not np.isin(labels, (0, 1)).all() or (own_loss and not ending):
        return "numbers"
    one_hot = labels.ndim == 2 and labels.shape[1] > 1 and (labels.sum(1) == 1).all()
    return "classes" if one_hot and not ending else "marks"


def _class_axis(loss: Loss | None, shape: Shape, labels: Array | None, alike: bool) -> int:
    if isinstance(loss, CrossEntropy) and loss.axis is not None:
        return loss.axis
    axes = [axis for axis in (len(shape) - 1, 1) if 0 < axis < len(shape) and shape[axis] > 1]
    if labels is not None and not alike:
        wanted = without_ones(labels.shape)[1:]
        axes = [a for a in axes if without_ones(shape[:a] + shape[a + 1 :])[1:] == wanted]
    elif len(shape) == 4:
        axes.reverse()  # an image's classes are its channels
    if not axes or (labels is not None and (labels != np.round(labels)).any() and not alike):
        found = "" if labels is None else f" labels of shape {labels.shape[1:]} or"
        raise FeedError(
            f"One sample's output has shape {shape[1:]}, which does not fit{found} class numbers. "
            "Give one class number per sample, or numbers in the output's shape."
        )
    return axes[0]


def ending_and_rounding(graph: Graph, name: str) -> tuple[ir.Node | None, bool]:
    """The final Softmax or Sigmoid, and whether its result is quantised."""
    node, rounded = graph.values[name].producer(), False
    while node and node.op_type in (*_ROUNDING, *_RESHAPING):
        rounded |= node.op_type in _ROUNDING
        node = graph.values[name := input_of(node)].producer()
    if node and node.op_type in ("QLinearSigmoid", "QLinearSoftmax"):
        return node, True
    return ending_of(graph, name), rounded


def _is_transposed(value: ir.Value, ending: ir.Node) -> bool:
    while (node := value.producer()) and node is not ending and node.inputs[0]:
        if node.op_type == "Transpose":
            return True
        value = node.inputs[0]
    return False


def _has_plain_loss(probe: Probe) -> bool:
    """Whether the graph itself subtracts the labels from the output."""
    readers = probe.graph.values[probe.output].consumers()
    return bool(probe.label_names) and any(node.op_type == "Sub" for node in readers)


def _sums_to_one(output: Array, axis: int) -> bool:
    if output.ndim < 2 or output.shape[axis] < 2 or not (output >= 0).all():
        return False
    return np.allclose(output.sum(axis, FLOAT32), 1, atol=1e-3)


def _ignored_label(probe: Probe, loss: Loss | None) -> int | None:
    if isinstance(loss, CrossEntropy):
        return loss.ignore_index
    readers = probe.graph.values[probe.output].consumers()
    return next((n.attributes.get_int("ignore_index") for n in readers), None)
