"""What a traced function asks the engine to compute, and the memory that it may keep."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from workbench.arrays import CACHE_LINE, Array, DType, Shape, aligned_zeros, round_up
from workbench.primitives.tensor import Tensor


@dataclass
class Program:
    """A pure computation. The keys of `stores` and `updates` are tensors of the banks.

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
    def roots(self) -> list[Tensor]:
        return [*self.results.values(), *self.checks, *self.stores.values(), *self.updates.values()]


class Bank(Mapping[str, Array]):
    """Named arrays in one allocation, which a tape reads and writes where they lie."""

    __hash__ = object.__hash__
    __eq__ = object.__eq__

    def __init__(self, types: Mapping[str, tuple[Shape, DType]]) -> None:
        self.offsets: dict[str, int] = {}
        end = 0
        for name, (shape, dtype) in types.items():
            self.offsets[name] = end
            end += round_up(prod(shape) * dtype.itemsize, CACHE_LINE)
        self.memory = aligned_zeros((end,), np.uint8)
        self.writes = 0
        """How often `write` was called. Tapes do not count."""
        self._arrays: dict[str, Array] = {
            name: np.ndarray(shape, dtype, self.memory, self.offsets[name])
            for name, (shape, dtype) in types.items()
        }

    @classmethod
    def of(cls, arrays: Mapping[str, Array]) -> "Bank":
        """A bank that holds copies of `arrays`."""
        bank = cls({name: (array.shape, array.dtype) for name, array in arrays.items()})
        bank.write(arrays)
        return bank

    def write(self, arrays: Mapping[str, Array]) -> None:
        for name, array in arrays.items():
            self._arrays[name][...] = array
        self.writes += 1

    def copies(self) -> dict[str, Array]:
        return {name: array.copy() for name, array in self._arrays.items()}

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)
