"""The cross-entropy with its ignored label as an input, and the gradient of either form."""

from typing import Any

from workbench.arrays import INT64
from workbench.operators.losses import softmax_cross_entropy_loss
from workbench.operators.operands import optional_integers, present, require_choice, require_shape
from workbench.operators.ort.registration import ort_operator
from workbench.primitives.elementwise import cast, equal, exp, where, widen
from workbench.primitives.folding import positions
from workbench.primitives.indexing import gather
from workbench.primitives.movement import expand_dims, full, reshape
from workbench.primitives.reductions import Sum
from workbench.primitives.softmax import checked_labels
from workbench.primitives.tensor import Tensor

DEFAULT_IGNORE_INDEX = -1
"""The label that ONNX Runtime leaves out where a node names none."""


def _ignore_index(given: Tensor | None) -> int:
    (label,) = optional_integers(given) or [DEFAULT_IGNORE_INDEX]
    return label


@ort_operator("SoftmaxCrossEntropyLossInternal")
def cross_entropy_internal(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    ignore_index: Tensor | None = None,
    *,
    reduction: str = "mean",
) -> tuple[Tensor, Tensor]:
    return softmax_cross_entropy_loss(
        scores, labels, weights, ignore_index=_ignore_index(ignore_index), reduction=reduction
    )


@ort_operator("SoftmaxCrossEntropyLossGrad")
def cross_entropy_grad(
    dy: Tensor,
    log_prob: Tensor,
    labels: Tensor,
    class_weights: Tensor | None = None,
    *,
    ignore_index: int = DEFAULT_IGNORE_INDEX,
    reduction: str = "mean",
    **_: Any,
) -> Tensor:
    require_choice("reduction", reduction, ("none", "sum", "mean"))
    require_shape("the labels", labels, log_prob.shape[:1] + log_prob.shape[2:])
    classes, class_weights = log_prob.shape[1], present(class_weights)
    require_shape("the weights", class_weights, (classes,))
    labels, dy = cast(labels, INT64), widen(dy)
    ignored = equal(labels, ignore_index)
    labels = checked_labels(where(ignored, 0, labels), classes)

    weights = full(labels.shape, 1, dy.dtype)
    if class_weights is not None:
        weights = gather(widen(class_weights), labels, 0)
    dy = reshape(dy, labels.shape if reduction == "none" else ())
    if reduction == "mean":
        dy = dy / Sum.of(where(ignored, 0, weights))
    is_label = equal(positions(classes, 1, log_prob.ndim), expand_dims(labels, [1]))
    grad = (exp(widen(log_prob)) - cast(is_label, dy.dtype)) * expand_dims(weights * dy, [1])
    return cast(where(expand_dims(ignored, [1]), 0, grad), log_prob.dtype)


@ort_operator("SoftmaxCrossEntropyLossInternalGrad")
def cross_entropy_internal_grad(
    dy: Tensor,
    log_prob: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    ignore_index: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    reduction: str = "mean",
    **_: Any,
) -> Tensor:
    grad = cross_entropy_grad(
        dy, log_prob, labels, weights, ignore_index=_ignore_index(ignore_index), reduction=reduction
    )
    return grad if addend is None else grad + reshape(addend, grad.shape)
