"""A function on tensors, made callable on arrays."""

import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from itertools import count

import numpy as np

from workbench.arrays import Array
from workbench.engine.compiler import compile_program
from workbench.engine.program import Bank, Program
from workbench.engine.tape import BankEntry, Tape, Timing
from workbench.errors import ModelError
from workbench.kernels.views import View
from workbench.primitives.tensor import Tensor, ValueNeeded, ancestry, constant

_CACHE_BYTES = 256 << 20
_PROFILE_RUNS = 15


@dataclass
class _Cached:
    tape: Tape | None  # None: these shapes run eagerly
    last_used: int = 0

    @property
    def nbytes(self) -> int:
        return self.tape.nbytes if self.tape else 1 << 12


class Function:
    """Calls `build(feeds, *banks)`, whose arguments are dicts of tensors, and runs its `Program`.

    With `compiled`, it is traced once for each set of feed shapes, and runs as a tape. Otherwise,
    or when it looks at the values of the feeds, it is evaluated eagerly at every call. Every call
    must pass banks of the same layout.
    """

    def __init__(self, build: Callable[..., Program], *, compiled: bool = True) -> None:
        self._build = build
        self._compiled = compiled
        self._cache: dict[Hashable, _Cached] = {}
        self._clock = count()
        self._lock = threading.Lock()

    def __call__(self, feeds: Mapping[str, Array], *banks: Bank) -> dict[str, Array]:
        tape = self.tape(feeds, *banks)
        return tape.run(feeds.values(), banks) if tape else self._run_eagerly(feeds, banks)

    def profile(self, feeds: Mapping[str, Array], *banks: Bank) -> list[Timing]:
        """Times each step of the tape, on copies of the banks."""
        tape = self.tape(feeds, *banks)
        if tape is None:
            raise ModelError(
                "There is no tape to profile: either the model was loaded with "
                "engine='reference', or its shapes depend on the values of its inputs."
            )
        return tape.time(list(feeds.values()), tuple(map(Bank.of, banks)), _PROFILE_RUNS)

    def tape(self, feeds: Mapping[str, Array], *banks: Bank) -> Tape | None:
        """The tape for feeds of these shapes, or None if they run eagerly."""
        if not self._compiled:
            return None
        key = tuple([(name, array.shape, array.dtype) for name, array in feeds.items()])
        cached = self._cache.get(key)
        if cached is None:
            cached = _Cached(self._trace(feeds, banks))
            self._remember(key, cached)
        cached.last_used = next(self._clock)
        return cached.tape

    def _remember(self, key: Hashable, cached: _Cached) -> None:
        with self._lock:
            size = cached.nbytes + sum(entry.nbytes for entry in self._cache.values())
            for old in sorted(self._cache, key=lambda key: self._cache[key].last_used):
                # Two always stay, or an epoch with a short last batch would compile for ever.
                if size <= _CACHE_BYTES or len(self._cache) < 2:
                    break
                size -= self._cache.pop(old).nbytes
            self._cache[key] = cached

    def _trace(self, feeds: Mapping[str, Array], banks: tuple[Bank, ...]) -> Tape | None:
        groups = [{k: Tensor(x.shape, x.dtype) for k, x in g.items()} for g in (feeds, *banks)]
        try:
            program = self._build(*groups)
        except ValueNeeded:
            return None
        if any(tensor.dtype.hasobject for tensor in ancestry(program.roots)):
            return None  # strings cannot live in an arena
        views = {x: View.fresh(x.shape, x.dtype) for group in groups for x in group.values()}
        entries = {
            views[tensor].buffer: BankEntry(index, bank.offsets[name])
            for index, (bank, group) in enumerate(zip(banks, groups[1:], strict=True))
            for name, tensor in group.items()
        }
        plan = compile_program(program, views)
        return Tape(plan, [views[tensor] for tensor in groups[0].values()], entries)

    def _run_eagerly(self, feeds: Mapping[str, Array], banks: tuple[Bank, ...]) -> dict[str, Array]:
        groups = ({name: constant(x) for name, x in group.items()} for group in (feeds, *banks))
        program = self._build(*groups)
        # Copy first: any of these values may be a view of an entry that is about to change.
        results = {name: np.array(x.numpy(), order="C") for name, x in program.results.items()}
        writes = {**program.stores, **program.updates}
        for entry, value in [(entry, x.numpy().copy()) for entry, x in writes.items()]:
            entry.numpy()[...] = value
        return results
