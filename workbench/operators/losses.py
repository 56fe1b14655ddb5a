"""Classification losses that are part of a model's own graph."""

from collections.abc import Callable

from workbench.arrays import INT64
from workbench.operators.operands import present, require_choice, require_shape
from workbench.operators.registry import operator
from workbench.primitives.elementwise import cast, equal, where, widen
from workbench.primitives.indexing import gather, gather_elements
from workbench.primitives.movement import expand_dims, full, reshape
from workbench.primitives.reductions import Sum
from workbench.primitives.softmax import checked_labels, cross_entropy, log_softmax
from workbench.primitives.tensor import Tensor


def _loss(
    of_each: Callable[[Tensor, Tensor], Tensor],
    scores: Tensor,
    labels: Tensor,
    class_weights: Tensor | None,
    ignore_index: int | None,
    reduction: str,
) -> Tensor:
    """`of_each(scores, labels)` gives a loss per label, and checks the labels' range."""
    require_choice("reduction", reduction, ("none", "sum", "mean"))
    require_shape("the labels", labels, scores.shape[:1] + scores.shape[2:])
    require_shape("the weights", class_weights, scores.shape[1:2])
    labels = cast(labels, INT64)
    ignored = None if ignore_index is None else equal(labels, ignore_index)
    labels = labels if ignored is None else where(ignored, 0, labels)
    losses = of_each(widen(scores), labels)
    weights = full(labels.shape, 1, losses.dtype)
    if class_weights is not None:
        weights = gather(widen(class_weights), checked_labels(labels, class_weights.size), 0)
        losses = losses * weights
    if ignored is not None:
        losses, weights = where(ignored, 0, losses), where(ignored, 0, weights)
    if reduction != "none":
        losses = Sum.of(losses)
    return cast(losses / Sum.of(weights) if reduction == "mean" else losses, scores.dtype)


def _negated_score(scores: Tensor, labels: Tensor) -> Tensor:
    indices = expand_dims(checked_labels(labels, scores.shape[1]), [1])
    return -reshape(gather_elements(scores, indices, 1), labels.shape)


def _cross_entropy(scores: Tensor, labels: Tensor) -> Tensor:
    return cross_entropy(scores, labels, 1)


@operator("NegativeLogLikelihoodLoss", since=12)
def negative_log_likelihood_loss(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Tensor:
    return _loss(_negated_score, scores, labels, present(weights), ignore_index, reduction)


@operator("SoftmaxCrossEntropyLoss", since=12)
def softmax_cross_entropy_loss(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Tensor, Tensor]:
    loss = _loss(_cross_entropy, scores, labels, present(weights), ignore_index, reduction)
    return loss, log_softmax(scores, 1)
