"""Reductions and running sums."""

from workbench.compat.onnxruntime.training.generation.rules.table import ForwardNode, rule
from workbench.compat.onnxruntime.training.generation.values import GraphValue, Operand


def _reduced_axes(step: ForwardNode) -> Operand:
    """None if all axes go, or none: either way the result broadcasts against the input."""
    x, given, *_ = *step.inputs, None
    if x and step.node.op_type.startswith("Global"):
        return range(2, x.rank)
    if given is None:
        return step.attributes.get("axes") or None
    return None if given.fixed is not None and not given.fixed.size else given


def _aligned(step: ForwardNode, reduced: GraphValue) -> GraphValue:
    """With the reduced axes in place, at size 1."""
    if step.attributes.get("keepdims", 1) or (axes := _reduced_axes(step)) is None:
        return reduced
    return reduced.op("Unsqueeze", axes)


@rule("ReduceSum")
def reduce_sum(step: ForwardNode, dy: GraphValue, x: GraphValue) -> GraphValue:
    return _aligned(step, dy).op("Expand", x.shape())


@rule("ReduceMean", "GlobalAveragePool")
def reduce_mean(step: ForwardNode, dy: GraphValue, x: GraphValue) -> GraphValue:
    terms = x.op("Size").as_float() / dy.op("Size").as_float()
    return reduce_sum(step, dy / terms, x)


@rule("ReduceMax", "ReduceMin", "GlobalMaxPool")
def reduce_extremum(step: ForwardNode, dy: GraphValue, x: GraphValue) -> GraphValue:
    """Elements that tie share the gradient."""
    wins = x.op("Equal", _aligned(step, step.y)).as_float()
    keeps_all = step.attributes.get("noop_with_empty_axes", 0)
    ties = wins.op("ReduceSum", _reduced_axes(step), noop_with_empty_axes=keeps_all)
    return wins * (_aligned(step, dy) / ties)


@rule("ReduceProd")
def reduce_product(
    step: ForwardNode, dy: GraphValue, x: GraphValue, axes: GraphValue | None = None
) -> GraphValue:
    """The product of the others, found without dividing by zero."""
    is_zero = x.op("Equal", 0.0)
    nonzero, zeros = is_zero.where(1.0, x), is_zero.as_float()
    keeps_all = step.attributes.get("noop_with_empty_axes", 0)
    other_zeros = zeros.op("ReduceSum", _reduced_axes(step), noop_with_empty_axes=keeps_all) - zeros
    return (other_zeros > 0.0).where(0.0, _aligned(step, dy * step.again(nonzero, axes)) / nonzero)


@rule("ReduceL2")
def reduce_l2(step: ForwardNode, dy: GraphValue, x: GraphValue) -> GraphValue:
    return x * _aligned(step, dy / nonzero_or_one(step.y))


def nonzero_or_one(norm: GraphValue) -> GraphValue:
    return norm.op("Equal", 0.0).where(1.0, norm)


@rule("ReduceLogSumExp")
def reduce_log_sum_exp(step: ForwardNode, dy: GraphValue, x: GraphValue) -> GraphValue:
    return _aligned(step, dy) * (x - _aligned(step, step.y)).op("Exp")


rule("ReduceL1")(lambda step, dy, x: _aligned(step, dy) * x.op("Sign"))
rule("ReduceSumSquare")(lambda step, dy, x: _aligned(step, dy * 2.0) * x)
rule("ReduceLogSum")(lambda step, dy, x: reduce_sum(step, dy / step.y.op("Exp"), x))
rule("CumSum")(lambda step, dy, x, axis, *, reverse=0: step.again(dy, axis, reverse=1 - reverse))
