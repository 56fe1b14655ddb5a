"""What a model's output means: classes, marks that are each present or not, or plain numbers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from workbench.analysis.probe import Probe
from workbench.analysis.text.samples import TextSamples
from workbench.arrays import FLOAT32, Array, Shape, is_float
from workbench.data.text.language_models import is_language_model
from workbench.engine.probing import trace_on
from workbench.errors import FeedError, ModelError
from workbench.model.forward import signature_for
from workbench.primitives.reading.scores import Scores, UnreadableScores, read_scores
from workbench.primitives.tensor import Tensor
from workbench.training.losses.classification import BCEWithLogits, CrossEntropy
from workbench.training.losses.loss import L1, MSE, Huber, Loss, without_ones
from workbench.training.losses.next_token import NextToken
from workbench.training.step.supervised import Supervised
from workbench.transforms.head.last_layer import find_head

Kind = Literal["classes", "marks", "verdicts", "numbers"]


@dataclass(frozen=True)
class Task:
    kind: Kind
    """Classes exclude each other, marks have a logit each, and verdicts are class numbers."""
    shape: Shape
    """Of one sample's output."""
    axis: int = -1
    """Of the classes, in a batch."""
    ignored: int | None = None
    squashed: bool = False
    """Whether the output holds probabilities or their logarithms, which `read` undoes."""
    opaque: bool = False
    """Whether only its numbers show it to hold probabilities, as those of a forest do."""
    are_logs: bool = False
    """Whether `read` gives log-probabilities, which need not cover all classes."""
    labels: tuple[int, ...] | tuple[str, ...] | None = None
    """What the file calls its classes."""
    by_token: bool = False
    """Whether the first axis of `shape` has a text's tokens, and so differs between batches."""
    follows: bool = False
    """Whether each token's scores are for the token after it."""

    def read(self, output: Tensor) -> Tensor:
        """What the loss is taken of: the logits, where they can be reached."""
        if not self.squashed:
            return output
        scores = Scores(output, "probabilities", True) if self.opaque else read_scores(output)
        return scores.along(self.axis)[0] if self.kind == "classes" else scores.odds()

    def logits(self, values: Array) -> Array:
        """From what `read` gives, as (samples, positions, classes). A mark has two classes."""
        if self.by_token:
            return values.astype(FLOAT32, copy=False)
        x = values.reshape(-1, *self.shape).astype(FLOAT32)
        if self.kind == "classes":
            return np.moveaxis(x, self.axis, -1).reshape(len(x), -1, x.shape[self.axis])
        x = x.reshape(len(x), -1)
        return np.stack([np.zeros_like(x), x], -1)

    def targets(self, labels: Array) -> Array:
        """As (samples, positions). A class number of -1 does not count."""
        if self.kind == "classes" and labels.shape[1:] == self.shape:
            labels = labels.argmax(self.axis)
        flat = labels.reshape(len(labels), -1)
        if self.follows:
            flat = np.pad(flat[:, 1:], ((0, 0), (0, 1)), constant_values=-1)
        if self.kind == "numbers":
            return flat.astype(np.promote_types(flat.dtype, FLOAT32))
        if self.kind == "marks":
            return (flat > 0.5).astype(np.int32)
        if self.labels and not isinstance(self.labels[0], str):
            flat = (flat[..., None] == np.array(self.labels)).argmax(-1)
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


def task_of(
    probe: Probe,
    batch: Mapping[str, Array],
    output: Array,
    labels: Array | None,
    texts: TextSamples | None,
) -> Task:
    """From the session's loss if that tells, or else from a batch, its output and many labels."""
    shape, classifier = output.shape[1:], probe.graph.classifier
    objective = probe.trainer.objective if probe.trainer else None
    terms = objective.terms if isinstance(objective, Supervised) else []
    loss = terms[0].loss if terms else None
    if texts and output.ndim == 3 and output.shape[1] == batch[texts.ids_name].shape[1]:
        return _token_task(probe, texts, loss, batch, output, labels)
    alike = labels is not None and without_ones(labels.shape)[1:] == without_ones(output.shape)[1:]
    if not is_float(output.dtype) and (alike or labels is None):
        return Task("verdicts", shape)
    scores = None if isinstance(loss, MSE | L1 | Huber) else _probabilities(probe, batch)
    classes = classifier.labels if probe.output == classifier.scores else None
    kind = _kind(loss, scores, output, labels, alike, own_loss=_has_plain_loss(probe))
    names = probe.schema.classes or ()
    if (
        kind == "numbers" and not loss and labels is None and names
    ):  # the file says that it classifies
        size = output[0].size
        kind = (
            "marks" if (size, len(names)) == (1, 2) else "classes" if size >= len(names) else kind
        )
    if kind == "numbers" and (loss or not classes):
        return Task(kind, shape)
    if kind == "marks":
        return Task(kind, shape, squashed=scores is not None)

    axis = _class_axis(loss, scores, output.shape, labels, alike)
    opaque = not scores and not isinstance(loss, CrossEntropy) and _sums_to_one(output, axis)
    are_logs = scores is not None and scores.along(axis)[1]
    ignored = _ignored_label(probe, loss)
    return Task("classes", shape, axis, ignored, bool(scores or opaque), opaque, are_logs, classes)


def _token_task(
    probe: Probe,
    texts: TextSamples,
    loss: Loss | None,
    batch: Mapping[str, Array],
    output: Array,
    labels: Array | None,
) -> Task:
    graph = probe.graph
    follows = isinstance(loss, NextToken) or (
        loss is None and not texts.has_words and is_language_model(graph, texts.format.tokenizer)
    )
    has_head = follows or isinstance(loss, CrossEntropy) or find_head(graph.ir)
    if not has_head or (labels is not None and labels.ndim != 2):
        raise ModelError(
            "The model gives numbers for each token, which are no predictions for these texts. "
            "Give an encoder a last layer with model.replace_head(classes)."
        )
    scores = _probabilities(probe, batch)
    return Task(
        "classes",
        output.shape[1:],
        squashed=scores is not None,
        are_logs=scores is not None and scores.along(-1)[1],
        by_token=True,
        follows=follows,
    )


def _probabilities(probe: Probe, batch: Mapping[str, Array]) -> Scores | None:
    graph = probe.graph
    feeds = signature_for(graph, [probe.output], batch).convert(dict(batch))
    output = trace_on(graph, feeds, [probe.output]).read(graph.values[probe.output])
    try:
        scores = read_scores(output)
    except UnreadableScores:  # a loss on it would have refused
        return None
    return None if scores.kind == "logits" else scores


def _kind(
    loss: Loss | None,
    scores: Scores | None,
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
    if isinstance(loss, CrossEntropy) or (scores and scores.exclusive and output[0].size > 1):
        return "classes"
    if labels is None:
        several = output[0].size > 1 and _sums_to_one(output, -1)
        return "marks" if scores else "classes" if several else "numbers"
    if not alike:
        return "classes"
    if not np.isin(labels, (0, 1)).all() or (own_loss and not scores):
        return "numbers"
    one_hot = labels.ndim == 2 and labels.shape[1] > 1 and (labels.sum(1) == 1).all()
    return "classes" if one_hot and not scores else "marks"


def _class_axis(
    loss: Loss | None, scores: Scores | None, shape: Shape, labels: Array | None, alike: bool
) -> int:
    if isinstance(loss, CrossEntropy) and loss.axis is not None:
        return loss.axis
    options = (len(shape) - 1, 1) if not scores or scores.axis is None else (scores.axis,)
    axes = [axis for axis in options if 0 < axis < len(shape) and shape[axis] > 1]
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
