"""Joins each loss to the values of the graph and the feeds that it reads."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from workbench.arrays import INT64, is_float
from workbench.data.text.texts import IGNORED
from workbench.errors import ArgumentError, ModelError, quoted, unknown_name
from workbench.graph.graph import Graph
from workbench.graph.tokens import logits_of, token_input
from workbench.graph.types import TensorType, UnknownType, shape_of
from workbench.model.forward import signature_for
from workbench.primitives.elementwise import equal, where
from workbench.primitives.movement import expand_dims
from workbench.primitives.reductions import Sum
from workbench.primitives.tensor import Tensor, constant
from workbench.training.losses.classification import BCEWithLogits, CrossEntropy
from workbench.training.losses.loss import (
    L1,
    LABELS,
    MSE,
    SAMPLE_WEIGHT,
    Huber,
    Loss,
    Mean,
    Named,
)
from workbench.training.losses.next_token import MASK, NextToken, own_labels
from workbench.training.losses.own import UsersLoss

OneLoss: TypeAlias = str | Loss | Callable[..., Tensor]
LossChoice: TypeAlias = OneLoss | Mapping[str, OneLoss] | None

_NAMED_LOSSES = {
    "cross_entropy": CrossEntropy(),
    "bce_with_logits": BCEWithLogits(),
    "next_token": NextToken(),
    "mse": MSE(),
    "l1": L1(),
    "huber": Huber(),
}


@dataclass(frozen=True)
class Term:
    loss: Loss
    output: str
    labels: str | None
    """The feed, if it takes any."""
    classes: tuple[int, ...] | tuple[str, ...] | None = None
    """What the file calls the classes that this loss is for."""
    tokens: str | None = None
    """The input that stands in for the labels, if none are fed."""
    values: Mapping[str, str] = field(default_factory=dict)
    """Further values of the graph, by the name under which the loss gets them."""
    feeds: Mapping[str, str] = field(default_factory=dict)
    """Likewise, further feeds. Only a user's function cannot do without them."""

    def value(self, values: Named, feeds: Named) -> Mean:
        named = {key: values[name] for key, name in self.values.items()}
        named |= {key: feeds[name] for key, name in self.feeds.items() if name in feeds}
        return self.loss.value(values[self.output], self.targets(feeds), named)

    def targets(self, feeds: Named) -> Any:
        """None for a loss without labels. A model whose classes are 3, 5 and 7 takes those."""
        if self.labels is None:
            return None
        if self.tokens and self.labels not in feeds:
            return own_labels(feeds[self.tokens], feeds.get(MASK))
        labels, classes = feeds[self.labels], self.classes
        if not classes or isinstance(classes[0], str) or is_float(labels.dtype):
            return labels
        if classes == tuple(range(len(classes))):
            return labels
        matches = equal(expand_dims(labels, [-1]), constant(classes, INT64))
        return Sum.of(where(matches, constant(np.arange(len(classes)), INT64), 0), [-1])


def terms_of(graph: Graph, choice: LossChoice) -> list[Term]:
    if choice is None:
        return []
    if not isinstance(choice, Mapping):
        return [_term(graph, _chosen(choice), "")]
    if not choice:
        raise ArgumentError("The dict of losses is empty. Give one for at least one output.")
    return [
        _term(graph, replace(_chosen(loss), output=output), f"/{output}")
        for output, loss in choice.items()
    ]


def require_floats(name: str, kind: Any) -> None:
    dtype = kind.dtype if isinstance(kind, TensorType) else kind
    if not isinstance(dtype, np.dtype) or not is_float(dtype):
        raise ModelError(
            f"The loss would be taken of {name!r}, which is no float tensor and so has no "
            "gradient. Name the scores instead, as in workbench.losses.CrossEntropy(output=...)."
        )


def _chosen(choice: OneLoss) -> Loss:
    if isinstance(choice, Loss):
        return choice
    if callable(choice) and not isinstance(choice, type):
        return UsersLoss(function=choice)
    if not isinstance(choice, str) or choice not in _NAMED_LOSSES:
        raise unknown_name("loss", choice, _NAMED_LOSSES)
    return _NAMED_LOSSES[choice]


def _term(graph: Graph, loss: Loss, suffix: str) -> Term:
    """`suffix` tells the feeds of several losses apart."""
    labels = LABELS + suffix
    if isinstance(loss, UsersLoss):
        return _users_term(graph, loss, labels)
    feeds = (
        {} if SAMPLE_WEIGHT + suffix in graph.inputs else {SAMPLE_WEIGHT: SAMPLE_WEIGHT + suffix}
    )
    if isinstance(loss, NextToken):
        output = _scores(graph, loss.output or logits_of(graph))
        tokens = token_input(signature_for(graph, [output]).required)
        return Term(loss, output, labels, tokens=tokens, feeds=feeds)
    output = _scores(graph, loss.output)
    loss = _by_token(loss, graph, output)
    is_plain = isinstance(loss, CrossEntropy) and loss.ignore_index is None
    classes = graph.classifier.labels if is_plain and output == graph.classifier.scores else None
    return Term(loss, output, labels, classes, feeds=feeds)


def _scores(graph: Graph, name: str | None) -> str:
    (output,) = graph.value_names(name or graph.classifier.scores)
    if (node := graph.values[output].producer()) and node.op_type == "ZipMap":
        output = graph.classifier.scores
    if not isinstance(declared := graph.outputs.get(output), UnknownType | None):
        require_floats(output, declared)
    return output


def _users_term(graph: Graph, loss: UsersLoss, labels: str) -> Term:
    names = {key: labels if key == LABELS else _meant_by(key, graph) for key in loss.keywords}
    values = {
        key: name
        for key, name in names.items()
        if name in graph.values and name not in graph.inputs and key != LABELS
    }
    if not (loss.positional or values):
        raise ArgumentError(
            "The loss function reads nothing that the model computes. Give it a first parameter "
            f"for the output, or name a parameter after one of {quoted(graph.outputs)}."
        )
    computed = (name for name in values.values() if name not in graph.parameters)
    output = _scores(graph, loss.output or (None if loss.positional else next(computed, None)))
    takes_labels = loss.positional == 2 or LABELS in names
    feeds = {key: name for key, name in names.items() if key not in values}
    return Term(loss, output, labels if takes_labels else None, values=values, feeds=feeds)


def _meant_by(keyword: str, graph: Graph) -> str:
    """A name in the graph, with underscores for what Python does not allow, or else a new feed."""
    if keyword in graph.values:
        return keyword
    known = {**graph.aliases, **{name: name for name in graph.values}}
    found = {name for x, name in known.items() if re.sub(r"\W|^(?=\d)", "_", x) == keyword}
    if len(found) > 1:
        raise ArgumentError(
            f"The loss function's parameter {keyword!r} could mean any of {quoted(sorted(found))}. "
            "Pass the function in a dict, under the name of the value that it is to get first."
        )
    return found.pop() if found else keyword


def _by_token(loss: Loss, graph: Graph, output: str) -> Loss:
    """Scores for each token have their classes last, and no label for padding."""
    shape = shape_of(graph.values[output]) or ()
    if not isinstance(loss, CrossEntropy) or len(shape) != 3 or not token_input(graph.inputs):
        return loss
    if loss.axis is None and not isinstance(shape[1], int):
        loss = replace(loss, axis=-1)
    return loss if loss.ignore_index is not None else replace(loss, ignore_index=IGNORED)
