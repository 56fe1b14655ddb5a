"""Operators that only move, repeat or pick elements."""

from collections.abc import Sequence

import numpy as np
from onnx_ir import DataType

from workbench.compat.onnxruntime.training.generation.rules.table import (
    ForwardNode,
    Gradients,
    rule,
)
from workbench.compat.onnxruntime.training.generation.values import (
    MICROSOFT,
    GraphValue,
    NoGradientError,
)

rule("Reshape", "Flatten", "Squeeze", "Unsqueeze")(lambda step, dy, x: dy.like(x))
rule("Expand", broadcasts=True)(lambda step, dy: dy)
rule("Trilu")(lambda step, dy, x, diagonal=None: step.again(dy, diagonal))


@rule("Transpose")
def transpose(step: ForwardNode, dy: GraphValue, *, perm: Sequence[int] = ()) -> GraphValue:
    return dy.op("Transpose", perm=np.argsort(perm).tolist() or None)


@rule("Concat")
def concat(step: ForwardNode, dy: GraphValue, *parts: GraphValue, axis: int) -> Gradients:
    lengths = step.op("Concat", *(part.sizes([axis]) for part in parts), axis=0)
    return step.ops("Split", [dy, lengths], len(parts), axis=axis)


@rule("Split", outputs=None)
def split(step: ForwardNode, dy: GraphValue, *, axis: int = 0) -> GraphValue:
    return dy.op("Concat", *map(step.gradient, range(1, len(step.node.outputs))), axis=axis)


@rule("Slice")
def slice_(
    step: ForwardNode, dy: GraphValue, x: GraphValue, *bounds: GraphValue | None
) -> GraphValue:
    strides = bounds[3] if len(bounds) > 3 else None
    if strides and (strides.fixed is None or strides.fixed.min(initial=1) < 0):
        return rearrangement(step, dy, x, *bounds)  # SliceGrad may fail on the way backward
    return dy.op("SliceGrad", x.shape(), *bounds, domain=MICROSOFT)


@rule("Gather")
def gather(
    step: ForwardNode, dy: GraphValue, x: GraphValue, indices: GraphValue, *, axis: int = 0
) -> GraphValue:
    return x.shape().op("GatherGrad", indices, dy, axis=axis, domain=MICROSOFT)


@rule("GatherElements")
def gather_elements(
    step: ForwardNode, dy: GraphValue, x: GraphValue, indices: GraphValue, *, axis: int = 0
) -> GraphValue:
    return dy.op("GatherElementsGrad", x.shape(), indices, axis=axis, domain=MICROSOFT)


@rule("TopK")
def top_k(step: ForwardNode, dy: GraphValue, x: GraphValue, *, axis: int = -1) -> GraphValue:
    return gather_elements(step, dy, x, step.output(1), axis=axis)


def added_at(dy: GraphValue, positions: GraphValue, x: GraphValue) -> GraphValue:
    """Zeros like `x`, with `dy` added at positions that count through all of `x`."""
    size, flat = x.op("Size").op("Reshape", [1]), positions.op("Reshape", [-1])
    return dy.op("Reshape", [-1]).op("GatherElementsGrad", size, flat, domain=MICROSOFT).like(x)


@rule("Tile", "DepthToSpace", "SpaceToDepth", "GatherND", "Compress")
def rearrangement(
    step: ForwardNode, dy: GraphValue, x: GraphValue, *settings: GraphValue | None
) -> GraphValue:
    """Applied to the elements' own positions, the operator tells where each result came from."""
    positions = step.op("Range", 0, x.op("Size"), 1).like(x)
    # ONNX Runtime has no integer kernels for some of these, and float32 counts only to 2**24.
    sources = step.again(positions.op("Cast", to=DataType.DOUBLE), *settings)
    return added_at(dy, sources.op("Cast", to=DataType.INT64), x)


@rule("Pad")
def pad(
    step: ForwardNode,
    dy: GraphValue,
    x: GraphValue,
    pads: GraphValue,
    filling: GraphValue | None = None,
    axes: GraphValue | None = None,
    *,
    mode: str = "constant",
) -> Gradients:
    if mode != "constant":
        return [rearrangement(step, dy, x, pads, None, axes)]
    inside = x.filled(1.0).op("Pad", pads, None, axes)
    return (
        dy.op("Pad", -pads, None, axes),
        None,
        filling and (dy * (1.0 - inside)).sum().like(filling),
    )


@rule("ScatterND", "ScatterElements")
def scatter(
    step: ForwardNode,
    dy: GraphValue,
    x: GraphValue,
    indices: GraphValue,
    updates: GraphValue,
    *,
    reduction: str = "none",
) -> Gradients:
    if reduction not in ("none", "add"):
        raise NoGradientError(f"its reduction is {reduction!r}")
    inverse = step.node.op_type.replace("Scatter", "Gather")
    dx = dy if reduction == "add" else step.again(dy, indices, updates.filled(0.0))
    return dx, None, dy.op(inverse, indices, axis=step.attributes.get("axis"))
