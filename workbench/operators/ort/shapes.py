"""Joining and splitting, and the gradients of operators that select or resample elements."""

from collections.abc import Sequence
from typing import Any

from workbench.arrays import INT64
from workbench.operators.operands import integers, present, require_choice
from workbench.operators.ort.backward import through_linear
from workbench.operators.ort.registration import ort_operator
from workbench.operators.resize import resize
from workbench.operators.shapes import slice_
from workbench.primitives.indexing import gather, gather_elements
from workbench.primitives.movement import concatenate, split
from workbench.primitives.tensor import Tensor, constant


@ort_operator("ConcatTraining")
def concat_training(*parts: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    return concatenate(parts, axis), constant([part.shape[axis] for part in parts], INT64)


@ort_operator("SplitTraining")
def split_training(x: Tensor, lengths: Tensor, *, axis: int = 0, **_: Any) -> tuple[Tensor, ...]:
    return tuple(split(x, integers(lengths), axis))


@ort_operator("GatherGrad")
def gather_grad(shape: Tensor, indices: Tensor, dy: Tensor, *, axis: int = 0, **_: Any) -> Tensor:
    return through_linear(lambda x: gather(x, indices, axis), integers(shape), dy)


@ort_operator("GatherElementsGrad")
def gather_elements_grad(
    dy: Tensor, shape: Tensor, indices: Tensor, *, axis: int = 0, **_: Any
) -> Tensor:
    return through_linear(lambda x: gather_elements(x, indices, axis), integers(shape), dy)


@ort_operator("SliceGrad")
def slice_grad(dy: Tensor, shape: Tensor, *bounds: Tensor, **_: Any) -> Tensor:
    return through_linear(lambda x: slice_(x, *bounds), integers(shape), dy)


@ort_operator("ResizeGrad")
def resize_grad(
    dy: Tensor,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    *,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    **attributes: Any,
) -> Tensor:
    sizes = None
    if present(scales) is None:
        # The sizes that were asked for are not passed on, and only stretching delivers just those.
        require_choice("keep_aspect_ratio_policy", keep_aspect_ratio_policy, ["stretch"])
        sizes = constant([dy.shape[axis] for axis in axes or range(dy.ndim)], INT64)
    return through_linear(
        lambda x: resize(x, roi, scales, sizes, axes=axes, **attributes), x.shape, dy
    )
