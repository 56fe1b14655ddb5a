"""How gradients become updates, and its form in a snapshot."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, get_args

from workbench.errors import ArgumentError
from workbench.operators.mode import BatchNorm
from workbench.primitives.tensor import Tensor
from workbench.training.groups import ParameterGroup
from workbench.training.optimizers import OPTIMIZERS, Named, Optimizer, PerParameter, Updates
from workbench.training.schedules import SCHEDULES
from workbench.training.settings import Checked, number

# Stands for a user's schedule function or a supplied optimizer graph, which a snapshot cannot hold.
_OWN = "own"


@dataclass(frozen=True)
class Recipe(Checked):
    optimizer: Optimizer
    schedule: Callable[[int], float] | None = None
    clip_norm: float | None = None
    accumulate: int = 1
    batch_norm: BatchNorm = "as_exported"
    own_schedule: Callable[[int], float] | None = field(default=None, compare=False)
    """The user's function. It outlives its use, so that an earlier snapshot can be restored."""
    own_optimizer: Optimizer | None = field(default=None, compare=False)
    """Likewise, a supplied optimizer graph."""
    loss_parts: int = 0
    """The objective's, for which `accumulate` keeps means of their own."""
    groups: tuple[ParameterGroup, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.optimizer, Optimizer):
            raise ArgumentError(
                f"{self.optimizer!r} is no optimizer. Pass one, as in workbench.AdamW(lr=1e-3)."
            )
        if self.schedule is not None and (
            isinstance(self.schedule, type) or not callable(self.schedule)
        ):
            raise ArgumentError(
                f"{self.schedule!r} is no schedule. Pass one, as in schedules.Cosine(1000)."
            )
        if self.schedule is not None and type(self.schedule) not in SCHEDULES.values():
            object.__setattr__(self, "own_schedule", self.schedule)
        if type(self.optimizer) not in OPTIMIZERS.values():
            object.__setattr__(self, "own_optimizer", self.optimizer)
        if self.groups and not isinstance(self.optimizer, PerParameter):
            raise ArgumentError("A supplied optimizer graph has one rate for all parameters.")
        if self.batch_norm not in (modes := get_args(BatchNorm)):
            raise ArgumentError(f"batch_norm must be one of {modes}, not {self.batch_norm!r}.")
        if self.clip_norm is not None:
            self._numbers("clip_norm", zero=False)
        self._whole_number("accumulate", minimum=1)

    def rate_at(self, step: int) -> float:
        if self.schedule is None:
            return self.optimizer.lr
        return self.optimizer.lr * number(f"The schedule at step {step}", self.schedule(step))

    def at_rate(self, rate: float) -> "Recipe":
        return replace(self, optimizer=replace(self.optimizer, lr=rate), schedule=None)

    @cached_property
    def _rules(self) -> tuple[list[tuple[Optimizer, float]], dict[str, int]]:
        """Each distinct optimizer with its factor on the rate, and which one a parameter has."""
        settings: dict[str, dict[str, Any]] = {}
        for group in self.groups:
            settings |= {name: settings.get(name, {}) | group.settings for name in group.names}
        rules, chosen = {(self.optimizer, 1.0): 0}, {}
        for name, own in settings.items():
            scale = own.pop("lr_scale", 1.0)
            chosen[name] = rules.setdefault((replace(self.optimizer, **own), scale), len(rules))
        return list(rules), chosen

    def rule_of(self, name: str) -> int:
        """The same for parameters that are updated alike."""
        return self._rules[1].get(name, 0)

    def coefficients(self, rate: float) -> dict[str, float]:
        return {
            f"{index}/{name}": value
            for index, (optimizer, scale) in enumerate(self._rules[0])
            for name, value in optimizer.coefficients(scale * rate).items()
        }

    def apply(
        self, values: Named, grads: Named, state: Named, step: Tensor, k: Named
    ) -> tuple[Updates, Named]:
        """As `Optimizer.apply`, with the `coefficients` of all groups."""
        updates, left = dict[Tensor, Tensor](), dict(grads)
        for index, (optimizer, _) in enumerate(self._rules[0]):
            own = {name: x for name, x in grads.items() if self.rule_of(name) == index}
            numbers = {name: k[f"{index}/{name}"] for name in optimizer.coefficients(0)}
            new, kept = optimizer.apply(values, own, state, step, numbers)
            updates |= new
            left |= kept
        return updates, left

    def as_data(self) -> dict[str, Any]:
        def described(setting: Any) -> dict[str, Any]:
            return {"kind": type(setting).__name__, **asdict(setting)}

        data: dict[str, Any] = {"optimizer": {"kind": _OWN, "lr": self.optimizer.lr}}
        data |= {x: getattr(self, x) for x in ("schedule", "clip_norm", "accumulate", "batch_norm")}
        if self.groups:
            data["groups"] = [{**vars(x), "names": list(x.names)} for x in self.groups]
        if type(self.optimizer) in OPTIMIZERS.values():
            data["optimizer"] = described(self.optimizer)
        if self.schedule is not None:
            is_own = self.schedule is self.own_schedule
            data["schedule"] = {"kind": _OWN} if is_own else described(self.schedule)
        return data

    def from_data(self, data: Mapping[str, Any]) -> "Recipe":
        """The recipe that `data` describes. What a file cannot hold comes from this one."""

        def made(kinds: Mapping[str, Any], kind: str, **settings: Any) -> Any:
            return kinds[kind](**settings)

        def own_schedule() -> Callable[[int], float]:
            if self.own_schedule is None:
                raise ArgumentError("its schedule was a function; give this session the same one")
            return self.own_schedule

        def own_optimizer(lr: float) -> Optimizer:
            if self.own_optimizer is None:
                raise ArgumentError("its optimizer was a graph; open it with from_artifacts")
            return replace(self.own_optimizer, lr=lr)

        if data["batch_norm"] != self.batch_norm:
            raise ArgumentError(f"give this session batch_norm={data['batch_norm']!r} too")
        schedule = data["schedule"] and made({**SCHEDULES, _OWN: own_schedule}, **data["schedule"])
        optimizer = made({**OPTIMIZERS, _OWN: own_optimizer}, **data["optimizer"])
        groups = tuple(ParameterGroup(**group) for group in data.get("groups", ()))
        made_anew = {"optimizer": optimizer, "schedule": schedule, "groups": groups}
        return replace(self, **{**data, **made_anew})
