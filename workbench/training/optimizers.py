"""Optimizers, with PyTorch's formulas, argument names and defaults.

An optimizer is only settings. Its `_update` is written on primitives, and fuses into one loop per
parameter. The numbers reach that loop as data, so changing the learning rate compiles nothing.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from workbench.arrays import FLOAT32
from workbench.errors import ArgumentError
from workbench.primitives.elementwise import cast, expm1, maximum, sqrt, where
from workbench.primitives.tensor import Tensor
from workbench.training.settings import Checked, number

Named: TypeAlias = Mapping[str, Tensor]
Update: TypeAlias = tuple[Tensor, Named]
Updates: TypeAlias = dict[Tensor, Tensor]


@dataclass(frozen=True, kw_only=True)
class Optimizer(Checked, ABC):
    lr: float = 1e-3

    @property
    @abstractmethod
    def slots(self) -> tuple[str, ...]:
        """The tensors that it keeps beside each parameter. They start at zero."""

    def coefficients(self, lr: float) -> dict[str, float]:
        """The numbers that `_update` needs at this rate, worked out in double precision."""
        return {"lr": lr}

    @abstractmethod
    def apply(
        self, values: Named, grads: Named, state: Named, step: Tensor, k: Named
    ) -> tuple[Updates, Named]:
        """New values for parameters and slots, and the gradients as the update leaves them."""


@dataclass(frozen=True, kw_only=True)
class PerParameter(Optimizer):
    weight_decay: float = 0.0

    def apply(
        self, values: Named, grads: Named, state: Named, step: Tensor, k: Named
    ) -> tuple[Updates, Named]:
        updates = {}
        for name, grad in grads.items():
            slots = {slot: state[f"{slot}/{name}"] for slot in self.slots}
            own_step = cast(state[f"step/{name}"] + 1, FLOAT32)
            updates[values[name]], new = self._update(values[name], grad, slots, own_step, k)
            updates.update((slots[slot], new[slot]) for slot in slots)
        return updates, grads

    @abstractmethod
    def _update(self, value: Tensor, grad: Tensor, slots: Named, step: Tensor, k: Named) -> Update:
        """The new value and slots. `step` counts this parameter's updates from 1."""

    def _decayed(self, grad: Tensor, value: Tensor) -> Tensor:
        return grad + self.weight_decay * value if self.weight_decay else grad


def _blend(average: Tensor, sample: Tensor, decay: float) -> Tensor:
    return decay * average + (1 - decay) * sample


@dataclass(frozen=True, kw_only=True)
class SGD(PerParameter):
    """Stochastic gradient descent. Weight decay is added to the gradient."""

    momentum: float = 0.0
    dampening: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        self._numbers("lr", "momentum", "dampening", "weight_decay")
        self._flags("nesterov")
        if self.nesterov and (not self.momentum or self.dampening):
            raise ArgumentError("nesterov needs a momentum above 0 and no dampening.")

    @property
    def slots(self) -> tuple[str, ...]:
        return ("momentum",) if self.momentum else ()

    def _update(self, value: Tensor, grad: Tensor, slots: Named, step: Tensor, k: Named) -> Update:
        grad = self._decayed(grad, value)
        if not self.momentum:
            return value - k["lr"] * grad, {}
        # The first gradient starts the momentum undamped.
        velocity = self.momentum * slots["momentum"] + where(step > 1, 1 - self.dampening, 1) * grad
        direction = grad + self.momentum * velocity if self.nesterov else velocity
        return value - k["lr"] * direction, {"momentum": velocity}


@dataclass(frozen=True, kw_only=True)
class Adam(PerParameter):
    """An optimizer that scales each step by running moments of the gradient.

    Weight decay is added to the gradient.
    """

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    amsgrad: bool = False

    def __post_init__(self) -> None:
        self._numbers("lr", "weight_decay")
        self._numbers("eps", zero=False)
        self._flags("amsgrad")
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise ArgumentError(f"betas must be a pair, such as (0.9, 0.999), not {self.betas!r}.")
        object.__setattr__(self, "betas", tuple(number("A beta", b, below=1) for b in self.betas))

    @property
    def slots(self) -> tuple[str, ...]:
        return "first_moment", "second_moment", *["max_second_moment"] * self.amsgrad

    def _update(self, value: Tensor, grad: Tensor, slots: Named, step: Tensor, k: Named) -> Update:
        return self._descend(value, self._decayed(grad, value), slots, step, k["lr"])

    def _descend(
        self, value: Tensor, grad: Tensor, slots: Named, step: Tensor, lr: Tensor
    ) -> Update:
        # 1 - beta^step, without the cancellation that float32 would suffer near beta = 1.
        bias1, bias2 = (-expm1(step * (math.log(b) if b else -math.inf)) for b in self.betas)
        root_bias2 = sqrt(bias2)
        step_size, eps = lr * root_bias2 / bias1, self.eps * root_bias2
        first = _blend(slots["first_moment"], grad, self.betas[0])
        second = _blend(slots["second_moment"], grad * grad, self.betas[1])
        new = {"first_moment": first, "second_moment": second}
        if self.amsgrad:
            second = new["max_second_moment"] = maximum(slots["max_second_moment"], second)
        return value - step_size * first / (sqrt(second) + eps), new


@dataclass(frozen=True, kw_only=True)
class AdamW(Adam):
    """Adam with decoupled weight decay, and a session's default optimizer.

    Unlike in the paper, the decay scales with `lr` itself. All optimizers have PyTorch's formulas.

    >>> wb.TrainingSession(model, optimizer=wb.AdamW(lr=0.01))
    """

    weight_decay: float = 1e-2

    def coefficients(self, lr: float) -> dict[str, float]:
        return {"lr": lr, "kept": 1 - lr * self.weight_decay}

    def _update(self, value: Tensor, grad: Tensor, slots: Named, step: Tensor, k: Named) -> Update:
        return self._descend(k["kept"] * value, grad, slots, step, k["lr"])


@dataclass(frozen=True, kw_only=True)
class RMSprop(PerParameter):
    """An optimizer that divides each step by the gradient's running root mean square.

    `eps` is added after the root.
    """

    lr: float = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    momentum: float = 0.0
    centered: bool = False

    def __post_init__(self) -> None:
        self._numbers("lr", "weight_decay", "momentum")
        self._numbers("alpha", below=1)
        self._numbers("eps", zero=False)
        self._flags("centered")

    @property
    def slots(self) -> tuple[str, ...]:
        return (
            "second_moment",
            *["first_moment"] * self.centered,
            *["momentum"] * (self.momentum > 0),
        )

    def _update(self, value: Tensor, grad: Tensor, slots: Named, step: Tensor, k: Named) -> Update:
        grad = self._decayed(grad, value)
        spread = _blend(slots["second_moment"], grad * grad, self.alpha)
        new = {"second_moment": spread}
        if self.centered:
            mean = new["first_moment"] = _blend(slots["first_moment"], grad, self.alpha)
            spread = maximum(spread - mean * mean, 0)  # rounding must not make a root of less
        direction = grad / (sqrt(spread) + self.eps)
        if self.momentum:
            direction = new["momentum"] = self.momentum * slots["momentum"] + direction
        return value - k["lr"] * direction, new


@dataclass(frozen=True, kw_only=True)
class Adagrad(PerParameter):
    """An optimizer that divides each step by the root of the sum of all squared gradients."""

    lr: float = 1e-2
    lr_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10

    def __post_init__(self) -> None:
        self._numbers("lr", "weight_decay", "lr_decay", "initial_accumulator_value")
        self._numbers("eps", zero=False)

    @property
    def slots(self) -> tuple[str, ...]:
        return ("sum_of_squares",)

    def _update(self, value: Tensor, grad: Tensor, slots: Named, step: Tensor, k: Named) -> Update:
        rate = k["lr"] / (1 + (step - 1) * self.lr_decay)
        grad = self._decayed(grad, value)
        squares = slots["sum_of_squares"] + grad * grad
        root = sqrt(squares + self.initial_accumulator_value)
        return value - rate * grad / (root + self.eps), {"sum_of_squares": squares}


OPTIMIZERS: dict[str, type[Optimizer]] = {
    kind.__name__: kind for kind in (AdamW, Adam, SGD, RMSprop, Adagrad)
}
