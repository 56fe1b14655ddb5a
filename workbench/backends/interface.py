"""What a back end is: it holds flat buffers, and compiles programs that work on them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple, Protocol

import numpy as np

from workbench.arrays import CACHE_LINE, Array, Spec, round_up
from workbench.compiler.program import Program
from workbench.interrupts import deferring_interrupts
from workbench.primitives.tensor import Tensor
from workbench.sizes.binding import Binding


class Backend(Protocol):
    """It pickles. Any number of threads may use it."""

    def __hash__(self) -> int: ...

    def allocate(self, specs: Mapping[str, Spec]) -> FlatBuffer:
        """Filled with zeros."""

    def compile(self, trace: Trace, buffers: Sequence[FlatBuffer]) -> Executable:
        """For these buffers, and for any others that have the same specs."""


class GpuAdapter(NamedTuple):
    """A GPU, or a driver that imitates one."""

    name: str
    is_software: bool

    def __str__(self) -> str:
        return f"the software adapter {self.name}" if self.is_software else f"the GPU {self.name}"


def adapter_of(backend: Backend) -> GpuAdapter | None:
    """None for one that computes on the host."""
    return getattr(backend, "adapter", None)


class Entry(NamedTuple):
    """An array in one of the flat buffers of a call."""

    buffer: int
    name: str


class Trace(NamedTuple):
    """A program, and what its placeholders stand for. No tensor in it holds Python objects."""

    program: Program
    feeds: Sequence[Tensor]
    entries: Mapping[Tensor, Entry]
    want: Callable[[Any], Any]
    """Takes anything with sizes in it, and gives the key by which each run's `Binding` has it."""


class Timing(NamedTuple):
    node: str
    step: str
    native: bool
    seconds: float


class Executable(Protocol):
    """A program compiled for all sizes that pass its guards.

    Any number of threads may run it at once.
    """

    @property
    def nbytes(self) -> int:
        """The memory that it keeps, roughly."""

    def run(
        self, feeds: Iterable[Array], buffers: tuple[FlatBuffer, ...], sizes: Binding
    ) -> dict[str, Array]:
        """The results are the caller's own. Ctrl-C leaves all of the updates done, or none."""

    def profile(
        self, feeds: Sequence[Array], buffers: tuple[FlatBuffer, ...], sizes: Binding, runs: int
    ) -> list[Timing]:
        """The median time of each step. It may write to the buffers."""


class FlatBuffer(Collection[str], ABC):
    """Named arrays in one allocation of a back end, such as all of a model's parameters."""

    def __init__(self, backend: Backend, specs: Mapping[str, Spec]) -> None:
        self.backend, self.specs = backend, dict(specs)
        self.offsets: dict[str, int] = {}
        self.nbytes = 0
        for name, (shape, dtype) in specs.items():
            self.offsets[name] = self.nbytes
            self.nbytes += round_up(prod(shape) * dtype.itemsize, CACHE_LINE)
        self.version = 0
        """Counts `write` and `clear`, but not what executables write."""

    @staticmethod
    def of(backend: Backend, arrays: Mapping[str, Array]) -> FlatBuffer:
        buffer = backend.allocate({name: Spec(x.shape, x.dtype) for name, x in arrays.items()})
        buffer.write(arrays)
        return buffer

    @property
    def size(self) -> int:
        """The number of values."""
        return sum(prod(spec.shape) for spec in self.specs.values())

    @abstractmethod
    def download(self, name: str) -> Array:
        """A read-only array, good until the buffer next changes. It need not be a copy."""

    @abstractmethod
    def upload(self, name: str, value: Array | float) -> None:
        """With broadcasting, and without counting as a new version."""

    def share(self, name: str, array: Array) -> None:
        """Like `upload`, of an array that will never change. It may be used where it lies."""
        self.upload(name, array)

    def write(self, values: Mapping[str, Array | float]) -> None:
        for name, value in values.items():
            self.upload(name, value)
        self.version += 1

    def clear(self) -> None:
        self.write(dict.fromkeys(self, 0))

    def item(self, name: str) -> Any:
        """A single value, as a Python number."""
        return self.download(name).item()

    def borrow(self, names: Iterable[str] | None = None) -> dict[str, Array]:
        """To look at before the next change, and never to keep."""
        return {name: self.download(name) for name in (self if names is None else names)}

    def copies(self) -> dict[str, Array]:
        return {name: np.array(self.download(name)) for name in self}

    def copy(self) -> FlatBuffer:
        return FlatBuffer.of(self.backend, self.borrow())

    def __contains__(self, name: object) -> bool:
        return name in self.specs

    def __iter__(self) -> Iterator[str]:
        return iter(self.specs)

    def __len__(self) -> int:
        return len(self.specs)


def commit(buffers: Sequence[FlatBuffer], values: Mapping[Entry, Array]) -> None:
    """Writes what was computed on the host: all of it, even if Ctrl-C comes meanwhile."""
    # Copy first: any of the values may be a view of an entry that is about to change.
    if copies := {entry: value.copy() for entry, value in values.items()}:
        with deferring_interrupts():
            for (index, name), value in copies.items():
                buffers[index].upload(name, value)
