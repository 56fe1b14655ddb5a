"""The gradients of convolution and pooling."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from math import prod
from typing import Any, TypeAlias

from workbench.arrays import Shape
from workbench.operators.operands import require_choice, require_shape
from workbench.operators.ort.backward import sum_per_channel, through_linear
from workbench.operators.ort.registration import ort_operator
from workbench.operators.pooling import MaxPositions, average_pool
from workbench.operators.registry import operator
from workbench.operators.sliding import Sliding
from workbench.primitives.convolution import Convolve, ConvolveBack, Correlate
from workbench.primitives.indexing import ScatterAdd, checked_indices
from workbench.primitives.movement import reshape
from workbench.primitives.pooling import MaxUnpool
from workbench.primitives.tensor import Tensor
from workbench.primitives.windows import input_sizes

DeclaredShape: TypeAlias = Sequence[int | str | None] | None
"""What the graph says about the shape of dX, which no input of a pooling gradient gives."""


def _sliding(attributes: Mapping[str, Any], **overrides: Any) -> Sliding:
    known = {f.name: attributes[f.name] for f in fields(Sliding) if f.name in attributes}
    return Sliding(**known | overrides)


@ort_operator("ConvGrad")
def conv_grad(
    dy: Tensor, x: Tensor, w: Tensor, *, group: int = 1, **attributes: Any
) -> tuple[Tensor, Tensor, Tensor]:
    form = _sliding(attributes, kernel_shape=w.shape[2:]).window(x.shape[2:]), group
    return ConvolveBack(*form)(dy, w), Correlate(*form)(x, dy), sum_per_channel(dy)


@ort_operator("ConvTransposeGrad")
def conv_transpose_grad(
    dy: Tensor,
    x: Tensor,
    w: Tensor,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **attributes: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    sliding = _sliding(attributes, kernel_shape=w.shape[2:])
    form = sliding.transposed_window(x.shape[2:], output_padding, output_shape), group
    return Convolve(*form)(dy, w), Correlate(*form)(dy, x), sum_per_channel(dy)


def _shape_before_pooling(dy: Tensor, declared: DeclaredShape, sliding: Sliding) -> Shape:
    strides = sliding.strides or [1] * (dy.ndim - 2)
    sizes = list(declared[2:] if declared else [None] * len(strides))
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        if isinstance(size, int):
            continue
        if stride != 1:  # several sizes then lead to the same output
            raise NotImplementedError(
                "the gradient of strided pooling over a map whose size the graph leaves open; "
                "export the model with fixed sizes for all axes but the batch"
            )
        sizes[axis] = input_sizes(sliding.transposed_window(dy.shape[2:]))[axis]
    return dy.shape[:2] + tuple(size for size in sizes if isinstance(size, int))


@operator("AveragePoolGrad", since=1)
def average_pool_grad(
    dy: Tensor,
    *,
    declared_shape: DeclaredShape = None,
    count_include_pad: int = 0,
    **attributes: Any,
) -> Tensor:
    sliding = _sliding(attributes)
    return through_linear(
        lambda x: average_pool(x, count_include_pad=count_include_pad, **vars(sliding)),
        _shape_before_pooling(dy, declared_shape, sliding),
        dy,
    )


@operator("MaxPoolGrad", since=1)
def max_pool_grad(
    dy: Tensor,
    indices: Tensor,
    *,
    declared_shape: DeclaredShape = None,
    storage_order: int = 0,
    **attributes: Any,
) -> Tensor:
    require_shape("dY", dy, indices.shape)
    if indices.origin and isinstance(search := indices.origin.primitive, MaxPositions):
        # The kernel finds the same cells itself, so the indices need never be computed.
        return MaxUnpool(search.window)(dy, *indices.origin.inputs)
    require_choice("storage_order", storage_order, [0])
    shape = _shape_before_pooling(dy, declared_shape, _sliding(attributes))
    places = checked_indices(reshape(indices, [dy.size]), range(prod(shape)))
    return reshape(ScatterAdd(0, (prod(shape),))(reshape(dy, [dy.size]), places), shape)
