"""An LSTM that hands its cells and gates on, and the gradient that takes them."""

from typing import Any

from workbench.operators.operands import present
from workbench.operators.ort.recurrence import (
    Tensors,
    before_each_step,
    bias_grad,
    checked_layer,
    last_to_first,
    weight_grad,
)
from workbench.operators.ort.registration import ort_operator
from workbench.operators.recurrent import equal_parts
from workbench.primitives.elementwise import sigmoid, tanh
from workbench.primitives.movement import concatenate, stack, unstack
from workbench.primitives.tensor import Tensor

_ACTIVATIONS = ["sigmoid", "tanh", "tanh"]


def _lstm(x: Tensor, w: Tensor, r: Tensor, bias: Tensor, h: Tensor, c: Tensor) -> Tensors:
    input_bias, state_bias = equal_parts(bias, 2)
    steps = []
    for projected in unstack(x @ w.T + (input_bias + state_bias), 0):
        *linear, candidate = equal_parts(projected + h @ r.T, 4)
        gates = [*map(sigmoid, linear), tanh(candidate)]
        input_gate, output_gate, forget_gate, candidate = gates
        c = forget_gate * c + input_gate * candidate
        h = output_gate * tanh(c)
        steps.append((h, c, concatenate(gates, -1)))
    all_h, all_c, all_gates = (stack(parts, 0) for parts in zip(*steps, strict=True))
    return all_h, h, c, all_c, all_gates


def _lstm_grad(x: Tensor, w: Tensor, r: Tensor, *inputs: Tensor) -> Tensors:
    first_h, first_c, all_h, all_c, all_gates, all_dh, dh, dc = inputs
    earlier_c, grads = before_each_step(first_c, all_c), []
    for gates, c, previous_c, from_output in last_to_first(all_gates, all_c, earlier_c, all_dh):
        input_gate, output_gate, forget_gate, candidate = equal_parts(gates, 4)
        dh, squashed = dh + from_output, tanh(c)
        dc = dc + dh * output_gate * (1 - squashed * squashed)
        by_gate = [
            dc * candidate * input_gate * (1 - input_gate),
            dh * squashed * output_gate * (1 - output_gate),
            dc * previous_c * forget_gate * (1 - forget_gate),
            dc * input_gate * (1 - candidate * candidate),
        ]
        grads.append(concatenate(by_gate, -1))
        dh, dc = grads[-1] @ r, dc * forget_gate
    grad = stack(grads[::-1], 0)
    dr = weight_grad(grad, before_each_step(first_h, all_h))
    return grad @ w, weight_grad(grad, x), dr, bias_grad(grad, grad), dh, dc


def _refuse_peepholes(used: bool) -> None:
    if used:
        raise NotImplementedError("peepholes in a training graph, which LSTMGrad does not receive")


@ort_operator("LSTMTraining")
def lstm_training(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    first_h: Tensor | None = None,
    first_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    **attributes: Any,
) -> Tensors:
    _refuse_peepholes(present(peepholes) is not None)
    layer = checked_layer((x, w, r), lengths, 4, _ACTIVATIONS, **attributes)
    return layer.run(_lstm, layer.bias(bias), layer.state(first_h), layer.state(first_c))


@ort_operator("LSTMGrad")
def lstm_grad(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    lengths: Tensor | None,
    first_h: Tensor | None,
    first_c: Tensor | None,
    all_h: Tensor,
    all_c: Tensor,
    all_gates: Tensor,
    all_dh: Tensor | None = None,
    last_dh: Tensor | None = None,
    last_dc: Tensor | None = None,
    *,
    output_count: int,
    **attributes: Any,
) -> Tensors:
    _refuse_peepholes(output_count > 6)
    layer = checked_layer((x, w, r), lengths, 4, _ACTIVATIONS, **attributes)
    first = layer.state(first_h), layer.state(first_c)
    saved = layer.sequence(all_h), layer.sequence(all_c), layer.sequence(all_gates, 4)
    arriving = layer.sequence(all_dh), layer.state(last_dh), layer.state(last_dc)
    return layer.run_gradient(_lstm_grad, *first, *saved, *arriving)
