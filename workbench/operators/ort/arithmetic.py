"""Scaling, products and sums, and the gradients of broadcasting and division."""

from typing import Any

from workbench.arrays import INT64, Shape
from workbench.operators.operands import integers, optional_integers, require_shape
from workbench.operators.ort.backward import sum_to
from workbench.operators.ort.registration import ort_operator
from workbench.primitives.elementwise import broadcast_shapes, cast, widen
from workbench.primitives.movement import move_axis, reshape
from workbench.primitives.reductions import Sum
from workbench.primitives.tensor import Tensor, constant


@ort_operator("Scale")
def scale(x: Tensor, factor: Tensor, *, scale_down: int = 0) -> Tensor:
    wide = widen(x)  # the factor is often a count, which 16 bits may not hold
    factor = cast(reshape(factor, ()), wide.dtype)
    return cast(wide / factor if scale_down else wide * factor, x.dtype)


@ort_operator("FusedMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, transposed: int, rows_first: int) -> Tensor:
        x = move_axis(x, 0, -2) if rows_first else x
        return x.T if transposed and x.ndim > 1 else x

    product = arranged(a, transA, transBatchA) @ arranged(b, transB, transBatchB)
    return product if alpha == 1 else alpha * product


@ort_operator("ReduceSumTraining")
def reduce_sum_training(
    x: Tensor, axes: Tensor | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    chosen = optional_integers(axes)
    return x if noop_with_empty_axes and not chosen else Sum.of(x, chosen, keepdims=bool(keepdims))


@ort_operator("DivGrad")
def div_grad(dy: Tensor, a: Tensor, b: Tensor, **_: Any) -> tuple[Tensor, Tensor]:
    require_shape("dY", dy, broadcast_shapes(a.shape, b.shape))
    share = dy / b
    return sum_to(share, a.shape), -sum_to(share * (a / b), b.shape)


@ort_operator("BroadcastGradientArgs")
def broadcast_gradient_args(a_shape: Tensor, b_shape: Tensor) -> tuple[Tensor, ...]:
    shapes = [tuple(integers(shape)) for shape in (a_shape, b_shape)]
    result = broadcast_shapes(*shapes)

    def stretched(shape: Shape) -> Tensor:
        padded = (None,) * (len(result) - len(shape)) + shape
        axes = [axis for axis, size in enumerate(padded) if size != result[axis]]
        return constant(axes[::-1], INT64)

    return tuple(map(stretched, shapes))
