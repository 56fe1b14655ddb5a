"""Schedules: from the number of updates made to the factor on the optimizer's learning rate."""

import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass

from workbench.errors import ArgumentError
from workbench.training.settings import Checked


@dataclass(frozen=True)
class Schedule(Checked, ABC):
    """Each begins with a linear warm-up, whose first step already moves."""

    _: KW_ONLY
    warmup_steps: int = 0

    def __post_init__(self) -> None:
        self._whole_number("warmup_steps", minimum=0)

    def __call__(self, step: int) -> float:
        if step < self.warmup_steps:
            return (step + 1) / self.warmup_steps
        return self._after_warmup(step - self.warmup_steps)

    @abstractmethod
    def _after_warmup(self, step: int) -> float: ...


@dataclass(frozen=True)
class Constant(Schedule):
    """Stays at 1 after the warm-up."""

    def _after_warmup(self, step: int) -> float:
        return 1.0


@dataclass(frozen=True)
class _Decay(Schedule):
    total_steps: int
    _: KW_ONLY
    final: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._whole_number("total_steps", minimum=1)
        self._numbers("final")
        if self.total_steps <= self.warmup_steps:
            raise ArgumentError(
                f"total_steps ({self.total_steps}) includes the warm-up, so it must be above "
                f"warmup_steps ({self.warmup_steps})."
            )

    def _after_warmup(self, step: int) -> float:
        progress = min(step / (self.total_steps - self.warmup_steps), 1)
        return self.final + (1 - self.final) * self._remaining(progress)

    @abstractmethod
    def _remaining(self, progress: float) -> float: ...


class Linear(_Decay):
    """Falls in a straight line to `final`. It gets there at `total_steps`, and stays."""

    def _remaining(self, progress: float) -> float:
        return 1 - progress


class Cosine(_Decay):
    """Falls along half a cosine to `final`. It gets there at `total_steps`, and stays."""

    def _remaining(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


@dataclass(frozen=True)
class Step(Schedule):
    """Multiplies by `gamma` after every `step_size` updates."""

    step_size: int
    _: KW_ONLY
    gamma: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._whole_number("step_size", minimum=1)
        self._numbers("gamma", below=1 + 1e-9)

    def _after_warmup(self, step: int) -> float:
        return self.gamma ** (step // self.step_size)


SCHEDULES: dict[str, type[Schedule]] = {
    kind.__name__: kind for kind in (Constant, Linear, Cosine, Step)
}
