"""Convolutions in any number of dimensions: plain, transposed and on integers."""

from collections.abc import Sequence
from typing import Any

from workbench.arrays import FLOAT32
from workbench.operators.normalization import per_channel
from workbench.operators.operands import present
from workbench.operators.quantization import stored_zero, zero_of
from workbench.operators.registry import operator
from workbench.operators.sliding import Sliding
from workbench.primitives.convolution import Convolve, ConvolveBack
from workbench.primitives.elementwise import cast
from workbench.primitives.movement import reshape
from workbench.primitives.quantization.products import integer_product, on_integers
from workbench.primitives.quantization.rounding import quantize
from workbench.primitives.tensor import ShapeError, Tensor


def _sliding(w: Tensor, kernel_shape: Sequence[int] = (), **attributes: Any) -> Sliding:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ShapeError(f"kernel_shape is {list(kernel_shape)}, but the weights are {w.shape}")
    return Sliding(kernel_shape=w.shape[2:], **attributes)


def _biased(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if (bias := present(bias)) is None else y + per_channel(bias, y)


@operator("Conv", since=1)
def conv(
    x: Tensor, w: Tensor, bias: Tensor | None = None, *, group: int = 1, **sliding: Any
) -> Tensor:
    convolve = Convolve(_sliding(w, **sliding).window(x.shape[2:]), group)
    exact = on_integers(convolve, x, w)
    return _biased(convolve(x, w) if exact is None else exact, bias)


@operator("ConvTranspose", since=1)
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **sliding: Any,
) -> Tensor:
    window = _sliding(w, **sliding).transposed_window(x.shape[2:], output_padding, output_shape)
    return _biased(ConvolveBack(window, group)(x, w), bias)


@operator("ConvInteger", since=10)
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    group: int = 1,
    **sliding: Any,
) -> Tensor:
    convolve = Convolve(_sliding(w, **sliding).window(x.shape[2:]), group)
    by_filter = reshape(zero_of(w_zero), (-1, *[1] * (w.ndim - 2)))
    if by_filter.size not in (1, w.shape[0]):
        raise ShapeError(f"{by_filter.size} zero points do not fit {w.shape[0]} filters")
    return integer_product(convolve, x, stored_zero(x_zero), w, by_filter)


@operator("QLinearConv", since=10)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    total = cast(_biased(conv_integer(x, w, x_zero, w_zero, **attributes), bias), FLOAT32)
    factor = reshape(cast(x_scale * w_scale / y_scale, FLOAT32), (-1, *[1] * (x.ndim - 2)))
    return quantize(total * factor, reshape(cast(y_zero, FLOAT32), ()), y_zero.dtype)
