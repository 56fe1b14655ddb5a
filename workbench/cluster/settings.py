"""From the values that a sweep may try to the settings of each run."""

import inspect
import itertools
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from workbench.errors import ArgumentError, unknown_name, whole_number
from workbench.training.optimizers import AdamW, Optimizer
from workbench.training.session import TrainingSession
from workbench.training.step.recipe import Recipe

Settings: TypeAlias = Mapping[str, Any]

MAX_RUNS = 10_000
_SESSION = list(inspect.signature(TrainingSession).parameters)[1:]
_OTHERS = ["batch_size", "learning_rate", "shuffle"]


@dataclass(frozen=True)
class Uniform:
    """A setting that a sweep draws at random, from `low` to `high`. The sweep needs `samples`."""

    low: float
    high: float

    def __post_init__(self) -> None:
        ends: tuple[Any, Any] = self.low, self.high
        if not all(isinstance(x, Real) and math.isfinite(x) for x in ends) or ends[0] >= ends[1]:
            raise ArgumentError(f"{self!r} needs two finite numbers, the lower one first.")

    def at(self, share: float) -> float:
        return self.low + share * (self.high - self.low)


class LogUniform(Uniform):
    """Like `Uniform`, but each power of ten is as likely as the next. It suits a learning rate."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low <= 0:
            raise ArgumentError(f"{self!r} must start above 0.")

    def at(self, share: float) -> float:
        return self.low * math.pow(self.high / self.low, share)


def runs_of(space: Settings | Sequence[Settings], samples: int | None, seed: int) -> list[Settings]:
    """A list holds a setting's choices; any other value is the same for every run."""
    if isinstance(space, list | tuple) and space and all(isinstance(x, Mapping) for x in space):
        if samples is not None:
            raise ArgumentError("A list of runs is not sampled. Leave out samples, or pass a dict.")
        return [dict(run) for run in space]
    if not isinstance(space, Mapping):
        raise ArgumentError(
            "settings must be a dict such as {'learning_rate': [0.1, 0.01]}, or a list with a dict "
            f"for each run, not {space!r}."
        )
    ranges = {name: x for name, x in space.items() if isinstance(x, Uniform)}
    choices = {name: _choices(name, x) for name, x in space.items()}
    size = math.prod(map(len, choices.values()))
    if samples is None and ranges:
        raise ArgumentError(f"{next(iter(ranges))!r} is a range. Say how many runs: samples=20.")
    count = size if samples is None else whole_number("samples", samples, minimum=1)
    if (count := count if ranges else min(count, size)) > MAX_RUNS:
        raise ArgumentError(f"{count:,} runs are more than {MAX_RUNS:,}. Draw some: samples=100.")
    if samples is None:
        return [dict(zip(choices, x, strict=True)) for x in itertools.product(*choices.values())]
    dice = random.Random(whole_number("seed", seed, minimum=0))
    if not ranges:
        return [_point(choices, index) for index in dice.sample(range(size), count)]
    return [
        _point(choices, dice.randrange(size)) | {n: x.at(dice.random()) for n, x in ranges.items()}
        for _ in range(count)
    ]


def _choices(name: str, values: Any) -> Sequence[Any]:
    if isinstance(values, set | frozenset):
        raise ArgumentError(f"The choices for {name!r} are a set, which has no order. Use a list.")
    values = values.tolist() if isinstance(values, np.ndarray) else values
    is_one_pair = name == "betas" and isinstance(values, tuple) and np.ndim(values) == 1
    if is_one_pair or not isinstance(values, list | tuple | range):
        return [values]
    if not values:
        raise ArgumentError(f"There is no choice for {name!r}. List at least one value.")
    return values


def _point(choices: Mapping[str, Sequence[Any]], index: int) -> dict[str, Any]:
    point = {}
    for name, values in choices.items():
        index, place = divmod(index, len(values))
        point[name] = values[place]
    return point


def session_arguments(settings: Settings) -> dict[str, Any]:
    """Checked as far as they can be without a model."""
    optimizer = Recipe(settings.get("optimizer", AdamW())).optimizer
    own = [field.name for field in fields(optimizer)]
    for name in settings:
        if name not in (known := [*_OTHERS, *_SESSION, *own]):
            raise unknown_name(f"setting of a run with {type(optimizer).__name__}", name, known)
    changes = {name: settings[name] for name in own if name in settings}
    if "learning_rate" in settings:
        if "lr" in changes:
            raise ArgumentError("'lr' and 'learning_rate' are the same setting. Keep one.")
        changes["lr"] = settings["learning_rate"]
    arguments = {name: settings[name] for name in _SESSION if name in settings}
    arguments["optimizer"] = replace(optimizer, **changes)
    Recipe(**{f.name: arguments[f.name] for f in fields(Recipe) if f.name in arguments})
    whole_number("seed", arguments.get("seed", 0), minimum=0)
    whole_number("batch_size", settings.get("batch_size", 1), minimum=1)
    return arguments


def as_cell(value: Any) -> Any:
    """A number or a short text, by which a table can sort and group."""
    if value is None or isinstance(value, Real | str):
        return value
    if isinstance(value, Optimizer):
        given = ((f.name, getattr(value, f.name), f.default) for f in fields(value))
        told = [f"{name}={x!r}" for name, x, usual in given if usual is MISSING or x != usual]
        return type(value).__name__ + (f"({', '.join(told)})" if told else "")
    return getattr(value, "__name__", None) or repr(value)


def labels_of(runs: Sequence[Settings]) -> list[str]:
    """What tells each run from the others."""
    cells = [{name: as_cell(value) for name, value in run.items()} for run in runs]
    names = {name for run in cells for name in run}
    varied = {name for name in names if len({run.get(name) for run in cells}) > 1}
    return [
        ", ".join(
            f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"
            for name, value in run.items()
            if name in varied
        )
        for run in cells
    ]
