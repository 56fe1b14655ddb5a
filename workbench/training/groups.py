"""Parameters that have a learning rate or a weight decay of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from workbench.errors import ArgumentError, unknown_name
from workbench.graph.graph import Graph
from workbench.training.settings import Checked

GroupChoice: TypeAlias = Mapping[str, Mapping[str, float]]

_SETTINGS = ("lr_scale", "weight_decay")


@dataclass(frozen=True)
class ParameterGroup(Checked):
    pattern: str
    names: Sequence[str]
    """What the pattern matched, frozen parameters too."""
    lr_scale: float | None = None
    weight_decay: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", tuple(self.names))
        self._numbers(*self.settings)

    @property
    def settings(self) -> dict[str, float]:
        return {name: x for name in _SETTINGS if (x := getattr(self, name)) is not None}

    def __str__(self) -> str:
        return f"{self.pattern}: {', '.join(f'{k}={x:g}' for k, x in self.settings.items())}"


def groups_of(graph: Graph, choice: GroupChoice | None) -> tuple[ParameterGroup, ...]:
    choice = {} if choice is None else choice
    if not isinstance(choice, Mapping) or not all(
        isinstance(pattern, str) and isinstance(x, Mapping) and x for pattern, x in choice.items()
    ):
        raise ArgumentError(
            "parameter_groups must be a dict of settings by pattern, as in "
            "{'encoder.*': {'lr_scale': 0.1}, '*.bias': {'weight_decay': 0}}."
        )
    for name in (name for settings in choice.values() for name in settings):
        if name == "lr":
            raise ArgumentError(
                "A group's rate follows the session's, so that a schedule moves all together. "
                "Give it as a factor, as in {'lr_scale': 0.1}."
            )
        if name not in _SETTINGS:
            raise unknown_name("setting of a parameter group", name, _SETTINGS)
    return tuple(
        ParameterGroup(pattern, graph.match_parameters(pattern), **settings)
        for pattern, settings in choice.items()
    )
