"""Convolutions in any number of dimensions: plain, transposed and on integers."""

from collections.abc import Sequence
from typing import Any

from workbench.arrays import FLOAT32, INT32
from workbench.operators.normalization import per_channel
from workbench.operators.operands import present
from workbench.operators.registry import operator
from workbench.operators.sliding import Sliding
from workbench.primitives.convolution import Convolve, ConvolveBack
from workbench.primitives.elementwise import cast
from workbench.primitives.movement import reshape
from workbench.primitives.quantization import quantize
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
    return _biased(Convolve(_sliding(w, **sliding).window(x.shape[2:]), group)(x, w), bias)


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


# Products of two differences of bytes, summed this often, stay exact in float32.
_EXACT_IN_FLOAT32 = 2**24 // 255**2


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
    exact = FLOAT32 if w.size <= _EXACT_IN_FLOAT32 * w.shape[0] else "float64"

    def centred(values: Tensor, zero: Tensor | None) -> Tensor:
        if (zero := present(zero)) is None:
            return cast(values, exact)
        return cast(values, exact) - reshape(cast(zero, exact), (-1, *[1] * (values.ndim - 1)))

    convolve = Convolve(_sliding(w, **sliding).window(x.shape[2:]), group, exact=True)
    return cast(convolve(centred(x, x_zero), centred(w, w_zero)), INT32)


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
