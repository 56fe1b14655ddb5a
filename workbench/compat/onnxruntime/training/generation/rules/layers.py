"""Normalisation, dropout and the classification losses."""

from collections.abc import Sequence

from onnx_ir import DataType

from workbench.compat.onnxruntime.training.generation.rules.movement import gather_elements
from workbench.compat.onnxruntime.training.generation.rules.reductions import nonzero_or_one
from workbench.compat.onnxruntime.training.generation.rules.table import (
    ForwardNode,
    Gradients,
    rewrite,
    rule,
)
from workbench.compat.onnxruntime.training.generation.values import MICROSOFT, GraphValue

_PER_CHANNEL_GROUP_SCALES = 21  # the opset before which there is one scale per group


def _standardized(x: GraphValue, axes: Sequence[int], epsilon: float) -> GraphValue:
    centred = x - x.mean(axes)
    return centred / (centred.op("Pow", 2.0).mean(axes) + epsilon).op("Sqrt")


def _scaled(x: GraphValue, scale: GraphValue, bias: GraphValue, rank: int) -> GraphValue:
    per_channel = [-1] + [1] * (rank - 2)
    return x * scale.op("Reshape", per_channel) + bias.op("Reshape", per_channel)


def on_batch_statistics(
    step: ForwardNode, x: GraphValue, scale: GraphValue, bias: GraphValue, *, epsilon: float = 1e-5
) -> GraphValue:
    """BatchNormalization in training, where there are no running statistics to move."""
    return _scaled(_standardized(x, [0, *range(2, x.rank)], epsilon), scale, bias, x.rank)


@rule("BatchNormInternal", domain=MICROSOFT)
def batch_normalization(
    step: ForwardNode, dy: GraphValue, x: GraphValue, scale: GraphValue, *, epsilon: float = 1e-5
) -> Gradients:
    inputs = [dy, x, scale, step.output(3), step.output(4)]
    return step.ops("BatchNormalizationGrad", inputs, 3, epsilon=epsilon, domain=MICROSOFT)


@rule("LayerNormalization")
def layer_normalization(
    step: ForwardNode,
    dy: GraphValue,
    x: GraphValue,
    scale: GraphValue,
    bias: GraphValue | None = None,
    *,
    axis: int = -1,
) -> Gradients:
    inputs = [dy, x, scale, step.output(1), step.output(2)]
    dx, dscale, dbias = step.ops("LayerNormalizationGrad", inputs, 3, axis=axis, domain=MICROSOFT)
    return dx, dscale, bias and dbias.like(bias)


@rewrite("InstanceNormalization")
def instance_normalization(
    step: ForwardNode, x: GraphValue, scale: GraphValue, bias: GraphValue, *, epsilon: float = 1e-5
) -> GraphValue:
    return _scaled(_standardized(x, range(2, x.rank), epsilon), scale, bias, x.rank)


@rewrite("GroupNormalization")
def group_normalization(
    step: ForwardNode,
    x: GraphValue,
    scale: GraphValue,
    bias: GraphValue,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
) -> GraphValue:
    groups = _standardized(x.op("Reshape", [0, num_groups, -1]), [2], epsilon)
    if step.builder.opset < _PER_CHANNEL_GROUP_SCALES:
        return _scaled(groups, scale, bias, 3).like(x)
    return _scaled(groups.like(x), scale, bias, x.rank)


@rewrite("LpNormalization")
def lp_normalization(step: ForwardNode, x: GraphValue, *, axis: int = -1, p: int = 2) -> GraphValue:
    if p == 1:
        return x / nonzero_or_one(x.op("Abs").sum([axis]))
    return x / nonzero_or_one((x * x).sum([axis])).op("Sqrt")


@rule("Dropout")
def dropout(
    step: ForwardNode,
    dy: GraphValue,
    x: GraphValue,
    ratio: GraphValue | None = None,
    training: GraphValue | None = None,
) -> GraphValue:
    if training is None:
        return dy
    dropped = training.as_float() * (ratio.as_float() if ratio else 0.5)
    return step.output(1).where(dy / (1.0 - dropped))


@rule("SoftmaxCrossEntropyLoss", outputs=2)
def softmax_cross_entropy(
    step: ForwardNode,
    dy: GraphValue,
    scores: GraphValue,
    labels: GraphValue,
    weights: GraphValue | None = None,
) -> GraphValue:
    log_probabilities, inherited = step.output(1), step.attributes | {"domain": MICROSOFT}
    dx = dy.op("SoftmaxCrossEntropyLossGrad", log_probabilities, labels, weights, **inherited)
    if not step.is_reached(1):
        return dx
    return dx + step.gradient(1).op(
        "LogSoftmaxGrad_13", log_probabilities, axis=1, domain=MICROSOFT
    )


@rule("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    step: ForwardNode,
    dy: GraphValue,
    scores: GraphValue,
    labels: GraphValue,
    weights: GraphValue | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> GraphValue:
    labels, shares = labels.op("Cast", to=DataType.INT64), labels.filled(1.0)
    if ignore_index is not None:
        ignored = labels.op("Equal", ignore_index)
        labels, shares = ignored.where(0, labels), ignored.where(0.0, shares)
    if weights:
        shares = shares * weights.op("Gather", labels)
    if reduction == "mean":
        shares = shares / shares.sum()
    picked = (-dy * shares).op("Unsqueeze", [1])
    return gather_elements(step, picked, scores, labels.op("Unsqueeze", [1]), axis=1)
