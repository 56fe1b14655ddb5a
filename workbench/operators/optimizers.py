"""The optimizer steps of ai.onnx.preview.training, with the specification's formulas."""

from collections.abc import Callable, Sequence

import numpy as np

from workbench.operators.registry import operator
from workbench.primitives.elementwise import cast, power, sqrt, where
from workbench.primitives.movement import reshape
from workbench.primitives.tensor import Tensor, constant

_DOMAIN = "ai.onnx.preview.training"


def _scalar(x: Tensor) -> Tensor:
    """In float64, since 1 - beta**T loses most of float32's digits."""
    return cast(reshape(x, ()), np.float64)


def _update_each(
    update: Callable[..., tuple[Tensor, ...]], inputs: Sequence[Tensor], kinds: int
) -> tuple[Tensor, ...]:
    """Inputs and outputs are grouped by kind: all parameters, then all gradients, and so on."""
    count, extra = divmod(len(inputs), kinds)
    if extra or not count:
        raise ValueError(f"it needs {kinds} tensors for each parameter, but has {len(inputs)}")
    updated = [update(*inputs[index::count]) for index in range(count)]
    return tuple(tensor for kind in zip(*updated, strict=True) for tensor in kind)


@operator("Adagrad", since=1, domain=_DOMAIN)
def adagrad(
    rate: Tensor,
    step: Tensor,
    *inputs: Tensor,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> tuple[Tensor, ...]:
    rate = _scalar(rate) / (1 + _scalar(step) * decay_factor)

    def update(x: Tensor, grad: Tensor, squares: Tensor) -> tuple[Tensor, ...]:
        grad = norm_coefficient * x + grad
        squares = squares + grad * grad
        return x - cast(rate, x.dtype) * grad / (sqrt(squares) + epsilon), squares

    return _update_each(update, inputs, 3)


@operator("Adam", since=1, domain=_DOMAIN)
def adam(
    rate: Tensor,
    step: Tensor,
    *inputs: Tensor,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> tuple[Tensor, ...]:
    step = _scalar(step)
    mean_bias, square_bias = (1 - power(constant(b, step.dtype), step) for b in (alpha, beta))
    rate = _scalar(rate) * where(step > 0, sqrt(square_bias) / mean_bias, 1)

    def update(x: Tensor, grad: Tensor, mean: Tensor, squares: Tensor) -> tuple[Tensor, ...]:
        grad = norm_coefficient * x + grad
        mean = alpha * mean + (1 - alpha) * grad
        squares = beta * squares + (1 - beta) * grad * grad
        moved = x - cast(rate, x.dtype) * mean / (sqrt(squares) + epsilon)
        return (1 - norm_coefficient_post) * moved, mean, squares

    return _update_each(update, inputs, 4)


@operator("Momentum", since=1, domain=_DOMAIN)
def momentum(
    rate: Tensor,
    step: Tensor,
    *inputs: Tensor,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> tuple[Tensor, ...]:
    if mode not in ("standard", "nesterov"):
        raise ValueError(f"mode is {mode!r}, but must be 'standard' or 'nesterov'")

    def update(x: Tensor, grad: Tensor, velocity: Tensor) -> tuple[Tensor, ...]:
        grad = norm_coefficient * x + grad
        velocity = alpha * velocity + where(_scalar(step) > 0, beta * grad, grad)
        direction = grad + alpha * velocity if mode == "nesterov" else velocity
        return x - cast(_scalar(rate), x.dtype) * direction, velocity

    return _update_each(update, inputs, 3)
