"""Optimizers, with PyTorch's formulas, argument names and defaults.

An optimizer is only settings. Its `_update` is written on primitives, and fuses into one loop per
parameter. The numbers reach that loop as data, so changing one compiles nothing.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import TypeAlias

from workbench.errors import ArgumentError
from workbench.primitives.elementwise import expm1, sqrt, where
from workbench.primitives.tensor import Tensor

Named: TypeAlias = Mapping[str, Tensor]

_LARGEST = 1e38  # that float32 holds


@dataclass(frozen=True, kw_only=True)
class Optimizer(ABC):
    lr: float = 1e-3

    @property
    @abstractmethod
    def _slots(self) -> tuple[str, ...]:
        """The tensors that it keeps beside each parameter. They start at zero."""

    @abstractmethod
    def _coefficients(self) -> dict[str, float]:
        """The numbers that `_update` needs, worked out in double precision."""

    @abstractmethod
    def _update(
        self, value: Tensor, grad: Tensor, slots: Named, step: Tensor, k: Named
    ) -> tuple[Tensor, Named]:
        """The new value and slots. `step` counts this parameter's updates from 1."""

    def _require(self, *names: str, below: float = _LARGEST) -> None:
        for name in names:
            object.__setattr__(self, name, _number(name, getattr(self, name), below))


def _number(name: str, value: object, below: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < below:
        limit = "" if below == _LARGEST else f" and below {below:g}"
        raise ArgumentError(f"{name} must be a finite number of at least 0{limit}, not {value!r}.")
    return float(value)


@dataclass(frozen=True, kw_only=True)
class SGD(Optimizer):
    """Stochastic gradient descent. Weight decay is added to the gradient."""

    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        self._require("lr", "momentum", "dampening", "weight_decay")
        if self.nesterov and (not self.momentum or self.dampening):
            raise ArgumentError("nesterov needs a momentum above 0 and no dampening.")

    @property
    def _slots(self) -> tuple[str, ...]:
        return ("momentum",) if self.momentum else ()

    def _coefficients(self) -> dict[str, float]:
        return {
            "lr": self.lr,
            "momentum": self.momentum,
            "undamped": 1 - self.dampening,
            "weight_decay": self.weight_decay,
        }

    def _update(
        self, value: Tensor, grad: Tensor, slots: Named, step: Tensor, k: Named
    ) -> tuple[Tensor, Named]:
        grad = grad + k["weight_decay"] * value
        if not self.momentum:
            return value - k["lr"] * grad, {}
        # The first gradient starts the momentum undamped.
        velocity = k["momentum"] * slots["momentum"] + where(step > 1, k["undamped"], 1) * grad
        direction = grad + k["momentum"] * velocity if self.nesterov else velocity
        return value - k["lr"] * direction, {"momentum": velocity}


@dataclass(frozen=True, kw_only=True)
class AdamW(Optimizer):
    """Adam with decoupled weight decay. Unlike in the paper, the decay scales with `lr` itself."""

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 1e-2

    def __post_init__(self) -> None:
        self._require("lr", "eps", "weight_decay")
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise ArgumentError(f"betas must be a pair, such as (0.9, 0.999), not {self.betas!r}.")
        object.__setattr__(self, "betas", tuple(_number("A beta", b, 1) for b in self.betas))

    @property
    def _slots(self) -> tuple[str, ...]:
        return "first_moment", "second_moment"

    def _coefficients(self) -> dict[str, float]:
        k = {"lr": self.lr, "eps": self.eps, "kept": 1 - self.lr * self.weight_decay}
        for index, beta in enumerate(self.betas, 1):
            k[f"beta{index}"], k[f"rest{index}"] = beta, 1 - beta
            k[f"log_beta{index}"] = math.log(beta) if beta else -math.inf
        return k

    def _update(
        self, value: Tensor, grad: Tensor, slots: Named, step: Tensor, k: Named
    ) -> tuple[Tensor, Named]:
        # 1 - beta^step, without the cancellation that float32 would suffer near beta = 1.
        bias1, bias2 = (-expm1(step * k[name]) for name in ("log_beta1", "log_beta2"))
        root_bias2 = sqrt(bias2)
        step_size, eps = k["lr"] * root_bias2 / bias1, k["eps"] * root_bias2
        first = k["beta1"] * slots["first_moment"] + k["rest1"] * grad
        second = k["beta2"] * slots["second_moment"] + k["rest2"] * grad * grad
        updated = k["kept"] * value - step_size * first / (sqrt(second) + eps)
        return updated, {"first_moment": first, "second_moment": second}


OPTIMIZERS: dict[str, type[Optimizer]] = {kind.__name__: kind for kind in (SGD, AdamW)}
