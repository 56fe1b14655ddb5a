"""Layers that multiply integers, and give floats: what dynamic quantisation is fused into."""

from typing import Any

from workbench.operators.operands import present, require_shape
from workbench.operators.ort.registration import ort_operator
from workbench.operators.quantization import centred_product, dynamic_quantize_linear
from workbench.operators.recurrent import Multiply, lstm_with
from workbench.primitives import elementwise as ew
from workbench.primitives.movement import reshape, unstack
from workbench.primitives.tensor import ShapeError, Tensor


@ort_operator("MatMulIntegerToFloat")
def integer_product_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    product, unit = centred_product(a, b, a_zero, b_zero), ew.widen(a_scale) * ew.widen(b_scale)
    y = product * (reshape(unit, ()) if unit.size == 1 else unit)
    require_shape("the scaled product", y, product.shape)
    require_shape("the bias", bias := present(bias), b.shape[-1:])
    return ew.cast(y if bias is None else y + ew.widen(bias), b_scale.dtype)


@ort_operator("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    if not a.size:  # which has no range
        return a @ ew.cast(b, a.dtype)
    levels, scale, zero = dynamic_quantize_linear(ew.widen(a))
    return integer_product_to_float(levels, b, scale, b_scale, zero, b_zero, bias)


def _quantized(weights: Tensor, scales: Tensor, zeros: Tensor) -> Multiply:
    passes, _, columns = weights.shape
    if scales.shape not in ((passes,), (passes, columns)) or zeros.shape != scales.shape:
        raise ShapeError(
            f"weights of shape {weights.shape} need a scale and a zero point for each direction or "
            f"each column, not {scales.shape} and {zeros.shape}"
        )
    scale, zero = unstack(scales, 0), unstack(zeros, 0)
    return lambda x, own, index: dynamic_quantize_matmul(x, own, scale[index], zero[index])


@ort_operator("DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    x: Tensor, w: Tensor, r: Tensor, *inputs: Tensor, **attributes: Any
) -> tuple[Tensor, ...]:
    """`inputs` are LSTM's other five, then a scale and a zero point for `w` and for `r`."""
    products = _quantized(w, *inputs[5:7]), _quantized(r, *inputs[7:])
    return lstm_with(*products, x, w.T, r.T, *inputs[:5], **attributes)
