"""What a traced function asks the engine to compute."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from workbench.primitives.tensor import Tensor


@dataclass
class Program:
    """A pure computation. The keys of `stores` and `updates` are tensors of flat buffers.

    It runs in three phases: compute, check, commit.
    """

    results: Mapping[str, Any]
    checks: list[Tensor] = field(default_factory=list)
    """Computed even if nothing uses them, so that they can refuse the run."""
    stores: Mapping[Tensor, Tensor] = field(default_factory=dict)
    """Written at any time, even by a refused run, to entries that the program does not read."""
    updates: Mapping[Tensor, Tensor] = field(default_factory=dict)
    """Written only after every check has passed."""
    keeps_denormals: bool = False
    """For a reason that its own trace does not show."""

    @property
    def writes(self) -> dict[Tensor, Tensor]:
        return {**self.stores, **self.updates}

    @property
    def roots(self) -> list[Tensor]:
        return [*self.results.values(), *self.checks, *self.writes.values()]
