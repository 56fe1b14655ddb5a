"""A GRU that hands its gates on, and the gradient that takes them."""

from functools import partial
from typing import Any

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
from workbench.primitives.movement import concatenate, split, stack, unstack
from workbench.primitives.tensor import Tensor

_ACTIVATIONS = ["sigmoid", "tanh"]


def _gates_and_candidate(x: Tensor, axis: int) -> list[Tensor]:
    hidden = x.shape[axis] // 3
    return split(x, [2 * hidden, hidden], axis)


def _gru(reset_last: int, x: Tensor, w: Tensor, r: Tensor, bias: Tensor, h: Tensor) -> Tensors:
    input_bias, state_bias = equal_parts(bias, 2)
    gate_weights, candidate_weights = _gates_and_candidate(r, 0)
    gate_bias, candidate_bias = _gates_and_candidate(state_bias, 0)
    steps = []
    for projected in unstack(x @ w.T + input_bias, 0):
        x_gates, x_candidate = _gates_and_candidate(projected, 1)
        update, reset = equal_parts(sigmoid(x_gates + h @ gate_weights.T + gate_bias), 2)
        linear = (h if reset_last else reset * h) @ candidate_weights.T + candidate_bias
        candidate = tanh(x_candidate + (reset * linear if reset_last else linear))
        h = (1 - update) * candidate + update * h
        steps.append((h, concatenate([update, reset, candidate], -1)))
    all_h, all_gates = (stack(parts, 0) for parts in zip(*steps, strict=True))
    return all_h, h, all_gates


def _gru_grad(reset_last: int, x: Tensor, w: Tensor, r: Tensor, *inputs: Tensor) -> Tensors:
    bias, first_h, all_h, all_gates, all_dh, dh = inputs
    gate_weights, candidate_weights = _gates_and_candidate(r, 0)
    earlier_h, all_reset = before_each_step(first_h, all_h), equal_parts(all_gates, 3)[1]
    # What the reset gate multiplied, and what the candidate's weights did.
    all_gated, weighted = earlier_h, all_reset * earlier_h
    if reset_last:
        all_gated, weighted = earlier_h @ candidate_weights.T + equal_parts(bias, 6)[5], earlier_h
    steps = []
    for gates, h, gated, from_output in last_to_first(all_gates, earlier_h, all_gated, all_dh):
        update, reset, candidate = equal_parts(gates, 3)
        dh = dh + from_output
        d_candidate = dh * (1 - update) * (1 - candidate * candidate)
        d_linear = d_candidate * reset if reset_last else d_candidate
        d_weighted = d_linear @ candidate_weights
        d_reset = (d_candidate if reset_last else d_weighted) * gated * reset * (1 - reset)
        d_gates = concatenate([dh * (h - candidate) * update * (1 - update), d_reset], -1)
        steps.append((d_gates, d_candidate, d_linear))
        dh = (
            dh * update
            + d_gates @ gate_weights
            + (d_weighted if reset_last else d_weighted * reset)
        )
    d_gates, d_candidate, d_linear = (stack(parts, 0) for parts in zip(*steps[::-1], strict=True))
    grad, state_grad = (concatenate([d_gates, last], -1) for last in (d_candidate, d_linear))
    dr = concatenate([weight_grad(d_gates, earlier_h), weight_grad(d_linear, weighted)], 0)
    return grad @ w, weight_grad(grad, x), dr, bias_grad(grad, state_grad), dh


@ort_operator("GRUTraining")
def gru_training(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    first_h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> Tensors:
    layer = checked_layer((x, w, r), lengths, 3, _ACTIVATIONS, **attributes)
    return layer.run(partial(_gru, linear_before_reset), layer.bias(bias), layer.state(first_h))


@ort_operator("GRUGrad")
def gru_grad(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    first_h: Tensor | None,
    all_h: Tensor,
    all_gates: Tensor,
    all_dh: Tensor | None = None,
    last_dh: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> Tensors:
    layer = checked_layer((x, w, r), lengths, 3, _ACTIVATIONS, **attributes)
    given = layer.bias(bias), layer.state(first_h)
    saved = layer.sequence(all_h), layer.sequence(all_gates, 3)
    arriving = layer.sequence(all_dh), layer.state(last_dh)
    return layer.run_gradient(partial(_gru_grad, linear_before_reset), *given, *saved, *arriving)
