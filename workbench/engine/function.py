"""A function on tensors, made callable on arrays."""

import os
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np

from workbench.arrays import FLOAT32, Array, result_copy
from workbench.backends.cpu.runtime.executable import BankEntry, Tape, Timing
from workbench.compiler.denormals import relies_on_denormals
from workbench.compiler.pipeline import compile_program
from workbench.compiler.program import Bank, Program
from workbench.compiler.views import View
from workbench.engine.pytree import Known, leaves, map_leaves, structure
from workbench.errors import ModelError
from workbench.interrupts import deferring_interrupts
from workbench.primitives.tensor import (
    Primitive,
    Tensor,
    ValueNeeded,
    ancestry,
    constant,
    evaluate_in_numpy,
    evaluator,
    setting,
    tracing,
)

Values = Mapping[str, Any]

_CACHE_BYTES = 256 << 20
_PROFILE_RUNS = 15


@dataclass
class _Trace:
    tape: Tape | None = None  # None: these feeds run eagerly
    nested_results: Values | None = None  # unless all feeds and results are plain arrays
    last_used: int = 0

    @property
    def nbytes(self) -> int:
        return self.tape.nbytes if self.tape else 1 << 12


_remembering = threading.Lock()
if hasattr(os, "register_at_fork"):  # a child must not inherit it from a thread that it lacks
    os.register_at_fork(
        before=_remembering.acquire,
        after_in_parent=_remembering.release,
        after_in_child=_remembering.release,
    )


class Function:
    """Calls `build(feeds, *banks)`, whose arguments are dicts of tensors, and runs its `Program`.

    With `compiled`, it is traced once for each set of feed shapes, and runs as a tape. Otherwise,
    or when it looks at the values of the feeds, it is evaluated eagerly at every call. Every call
    must pass banks of the same layout. Feeds and results may be nested; see `nests`.
    """

    def __init__(self, build: Callable[..., Program], *, compiled: bool = True) -> None:
        self._build = build
        self._compiled = compiled
        self._cache: dict[Hashable, _Trace] = {}
        self._clock = count()

    def __call__(self, feeds: Values, *banks: Bank) -> dict[str, Any]:
        trace = self._lookup(feeds, banks)
        if trace.tape is None:
            return self.run_eagerly(feeds, *banks)
        if trace.nested_results is None:
            return trace.tape.run(feeds.values(), banks)
        arrays = iter(trace.tape.run(leaves(list(feeds.values()), np.ndarray), banks).values())
        return _each(lambda _: next(arrays), trace.nested_results, _Slot)

    def run_eagerly(self, feeds: Values, *banks: Bank) -> dict[str, Any]:
        evaluate = evaluate_with_kernels if self._compiled else evaluate_in_numpy
        with setting(evaluator, evaluate), setting(tracing, False):
            program = self._build(*(_tensors(constant, group) for group in (feeds, *banks)))
        # Copy first: any of these values may be a view of an entry that is about to change.
        results = _each(lambda x: result_copy(x.numpy()), program.results, Tensor)
        writes = {**program.stores, **program.updates}
        if values := [(entry, x.numpy().copy()) for entry, x in writes.items()]:
            with deferring_interrupts():
                for entry, value in values:
                    entry.numpy()[...] = value
        return results

    def profile(self, feeds: Values, *banks: Bank) -> list[Timing]:
        """Times each step of the tape, on copies of the banks."""
        tape = self.tape(feeds, *banks)
        if tape is None:
            raise ModelError(
                "There is no tape to profile: the model was loaded with engine='reference', works "
                "on text or maps, or has shapes that depend on the values of its inputs."
            )
        arrays = list(leaves(list(feeds.values()), np.ndarray))
        return tape.time(arrays, tuple(map(Bank.of, banks)), _PROFILE_RUNS)

    def tape(self, feeds: Values, *banks: Bank) -> Tape | None:
        """The tape for feeds of these shapes, or None if they run eagerly."""
        return self._lookup(feeds, banks).tape

    def _lookup(self, feeds: Values, banks: tuple[Bank, ...]) -> _Trace:
        if not self._compiled:
            return _Trace()
        key = tuple([(name, structure(feed)) for name, feed in feeds.items()])
        try:
            trace = self._cache.get(key)
        except TypeError:  # a map is all value and no shape
            return _Trace()
        if trace is None:
            trace = self._trace(feeds, banks)
            self._remember(key, trace)
        trace.last_used = next(self._clock)
        return trace

    def _remember(self, key: Hashable, trace: _Trace) -> None:
        with _remembering:
            size = trace.nbytes + sum(entry.nbytes for entry in self._cache.values())
            for old in sorted(self._cache, key=lambda key: self._cache[key].last_used):
                # Two always stay, or an epoch with a short last batch would compile for ever.
                if size <= _CACHE_BYTES or len(self._cache) < 2:
                    break
                size -= self._cache.pop(old).nbytes
            self._cache[key] = trace

    def _trace(self, feeds: Values, banks: tuple[Bank, ...]) -> _Trace:
        views: dict[Tensor, View] = {}

        def placeholder(array: Array) -> Tensor:
            tensor = Tensor(array.shape, array.dtype)
            views[tensor] = View.fresh(array.shape, array.dtype)
            return tensor

        traced_feeds = _tensors(placeholder, feeds)
        feed_views = list(views.values())
        traced_banks = [_tensors(placeholder, bank) for bank in banks]
        try:
            with setting(evaluator, evaluate_in_numpy), setting(tracing, True):
                program = self._build(traced_feeds, *traced_banks)
        except ValueNeeded:
            return _Trace()

        nested = None
        results = list(program.results.values())
        if not all(isinstance(x, Tensor | np.ndarray) for x in [*feeds.values(), *results]):
            nested = _each(lambda _: _Slot(), program.results, Tensor)
            flat = {str(index): x for index, x in enumerate(leaves(results, Tensor))}
            program = replace(program, results=flat)
        trace = ancestry(program.roots)
        if any(tensor.dtype.hasobject for tensor in [*views, *trace]):
            return _Trace()  # strings cannot live in an arena
        entries = {
            views[tensor].buffer: BankEntry(index, bank.offsets[name])
            for index, (bank, traced) in enumerate(zip(banks, traced_banks, strict=True))
            for name, tensor in traced.items()
        }
        stored = {
            tensor: bank[name]
            for bank, traced in zip(banks, traced_banks, strict=True)
            for name, tensor in traced.items()
        }
        flush = not (program.keeps_denormals or relies_on_denormals(trace, stored))
        plan = compile_program(program, views)
        return _Trace(Tape(plan, feed_views, entries, flushes_denormals=flush), nested)


class _Slot:
    """Where a tape's next result goes."""


def _each(function: Callable[[Any], Any], values: Values, kind: type) -> dict[str, Any]:
    return {name: map_leaves(function, value, kind) for name, value in values.items()}


def _tensors(convert: Callable[[Array], Tensor], values: Values) -> dict[str, Any]:
    return _each(lambda known: known.tensor, _each(convert, values, np.ndarray), Known)


# Below this many elements, planning a tape costs more than NumPy's whole evaluation.
_WORTH_A_KERNEL = 1 << 14


def evaluate_with_kernels(primitive: Primitive, inputs: Sequence[Array]) -> Array:
    """Eager evaluation, in which each heavy primitive runs as a tape of its own."""
    if primitive.heavy and inputs[0].dtype == FLOAT32 and inputs[0].size >= _WORTH_A_KERNEL:
        return np.asarray(_alone(primitive)({str(i): x for i, x in enumerate(inputs)})["result"])
    return evaluate_in_numpy(primitive, inputs)


@lru_cache(32)
def _alone(primitive: Primitive) -> Function:
    return Function(lambda feeds: Program({"result": primitive(*feeds.values())}))
