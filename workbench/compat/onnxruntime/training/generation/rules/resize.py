"""Resize, in every mode."""

from collections.abc import Sequence

import numpy as np

from workbench.compat.onnxruntime.training.generation.rules.table import ForwardNode, rule
from workbench.compat.onnxruntime.training.generation.values import GraphValue, NoGradientError


@rule("Resize")
def resize(
    step: ForwardNode,
    dy: GraphValue,
    x: GraphValue,
    roi: GraphValue | None = None,
    scales: GraphValue | None = None,
    sizes: GraphValue | None = None,
    *,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    keep_aspect_ratio_policy: str = "stretch",
) -> GraphValue:
    """Along each axis it multiplies by a matrix, which resizing an identity matrix reveals."""
    if coordinate_transformation_mode == "tf_crop_and_resize":
        raise NoGradientError("it crops")
    if sizes and keep_aspect_ratio_policy != "stretch":
        raise NoGradientError("it keeps the aspect ratio")
    rank = x.rank
    for place, axis in enumerate(axis % rank for axis in axes or range(rank)):
        if _leaves_alone(step, x, None if sizes else scales, place, axis):
            continue
        size = x.sizes([axis])
        identity = step.op("Expand", 0.0, size.op("Concat", size, axis=0)).op("EyeLike")
        if sizes or not scales:
            target = [None, size.op("Concat", dy.sizes([axis]), axis=0)]
        else:
            scale = scales.op("Gather", [place])
            target = [step.op("Concat", np.ones(1, np.float32), scale, axis=0)]
        matrix = step.again(identity, None, *target, axes=None).op("Transpose")
        swap = list(range(rank))
        swap[axis], swap[-1] = swap[-1], swap[axis]
        dy = dy.op("Transpose", perm=swap).op("MatMul", matrix).op("Transpose", perm=swap)
    return dy


def _leaves_alone(
    step: ForwardNode, x: GraphValue, scales: GraphValue | None, place: int, axis: int
) -> bool:
    if scales:
        return scales.fixed is not None and bool(scales.fixed[place] == 1)
    before, after = x.dims, step.y.dims
    return bool(before and after and before[axis] is not None and before[axis] == after[axis])
