"""Gradient buffers and optimizers. Programs are pure, so what these overwrite is only recorded."""

import math
from collections.abc import Sequence
from functools import reduce

from workbench.operators.mode import mode
from workbench.operators.operands import require_choice, require_shape
from workbench.operators.ort.registration import ort_operator
from workbench.primitives import elementwise as ew
from workbench.primitives.movement import reshape
from workbench.primitives.reductions import SumSquares
from workbench.primitives.tensor import ShapeError, Tensor, constant

Tensors = list[Tensor]


def latest(tensor: Tensor) -> Tensor:
    """What lies in the place of `tensor` by now."""
    return mode().statistics.get(tensor, tensor)


def overwrite(tensor: Tensor, value: Tensor) -> Tensor:
    mode().statistics[tensor] = value
    return value


def _choose(flag: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    flag = reshape(flag, ())
    if flag.is_constant:
        return if_true if flag else if_false
    return ew.where(flag, if_true, if_false)


@ort_operator("InPlaceAccumulatorV2")
def accumulate(buffer: Tensor, value: Tensor, reset: Tensor | None = None) -> tuple[Tensor, Tensor]:
    # The gradient of a single number comes with or without an axis.
    value = ew.cast(reshape(value, buffer.shape) if value.size == 1 else value, buffer.dtype)
    require_shape("the gradient", value, buffer.shape)
    total = latest(buffer) + value
    return constant([True]), overwrite(
        buffer, total if reset is None else _choose(reset, value, total)
    )


@ort_operator("InplaceClipGradNorm")
def clip_grad_norm(grads: Tensors, *, max_norm: float = 1.0, norm_type: str = "fro") -> Tensors:
    require_choice("norm_type", norm_type, ["fro"])
    if not grads:
        return []
    norm = ew.sqrt(reduce(ew.add, (SumSquares.of(latest(grad)) for grad in grads)))
    factor = ew.minimum(max_norm / (norm + 1e-6), 1)
    return [overwrite(grad, latest(grad) * factor) for grad in grads]


def _per_parameter(weights: Tensors, *others: Tensors) -> list[Tensors]:
    """Each weight with what belongs to it, all at their latest values."""
    if any([x.shape for x in other] != [w.shape for w in weights] for other in others):
        raise ShapeError("the gradients and moments do not have the shapes of the weights")
    return [[latest(x) for x in group] for group in zip(weights, *others, strict=True)]


def _update(wanted: Tensor | None, old: Tensors, new: Sequence[Tensor]) -> Tensors:
    return [
        overwrite(x, value if wanted is None else _choose(wanted, value, latest(x)))
        for x, value in zip(old, new, strict=True)
    ]


def _updated_flag(wanted: Tensor | None) -> Tensor:
    return constant([True]) if wanted is None else reshape(wanted, [1])


@ort_operator("SGDOptimizerV2")
def sgd(
    rate: Tensor, weights: Tensors, grads: Tensors, do_update: Tensor | None = None
) -> tuple[Tensor, Tensors]:
    rate = reshape(rate, ())
    stepped = [w - rate * grad for w, grad in _per_parameter(weights, grads)]
    return _updated_flag(do_update), _update(do_update, weights, stepped)


def _bias_correction(beta: float, step: Tensor) -> Tensor:
    """1 - beta ** step, without the cancellation that a beta near 1 would bring."""
    return -ew.expm1(step * math.log(beta)) if beta else constant(1, step.dtype)


@ort_operator("AdamWOptimizer")
def adamw(
    rate: Tensor,
    step: Tensor,
    weights: Tensors,
    grads: Tensors,
    first_moments: Tensors,
    second_moments: Tensors,
    do_update: Tensor | None = None,
    *,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-8,
    weight_decay: float = 0.01,
    correct_bias: int = 1,
    adam_mode: int = 0,
) -> tuple[Tensor, Tensors, Tensors, Tensors]:
    """Mode 0 is PyTorch's rule. In mode 1, epsilon acts before the correction and decay last."""
    require_choice("(adam_mode, correct_bias)", (adam_mode, correct_bias), [(0, 1), (1, 0), (1, 1)])
    rate, step = reshape(rate, ()), ew.cast(reshape(step, ()), rate.dtype)
    first, second = (_bias_correction(b if correct_bias else 0, step) for b in (alpha, beta))
    # Multiplied through by the root of the second correction, the modes differ only in epsilon.
    step_size = rate * ew.sqrt(second) / first
    floor = epsilon if adam_mode else epsilon * ew.sqrt(second)
    decay = rate * weight_decay

    def decayed(w: Tensor) -> Tensor:
        return w - decay * w if weight_decay else w

    new_weights, new_first, new_second = [], [], []
    for w, grad, m, v in _per_parameter(weights, grads, first_moments, second_moments):
        m, v = alpha * m + (1 - alpha) * grad, beta * v + (1 - beta) * grad * grad
        change = step_size * m / (ew.sqrt(v) + floor)
        new_weights.append(decayed(w - change) if adam_mode else decayed(w) - change)
        new_first.append(m)
        new_second.append(v)
    return (
        _updated_flag(do_update),
        _update(do_update, weights, new_weights),
        _update(do_update, first_moments, new_first),
        _update(do_update, second_moments, new_second),
    )
