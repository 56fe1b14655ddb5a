"""A function on tensors, made callable on arrays."""

import os
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import count
from typing import Any

import numpy as np

from workbench.arrays import FLOAT32, Array, result_copy
from workbench.backends.interface import (
    Backend,
    Entry,
    Executable,
    FlatBuffer,
    Timing,
    Trace,
    commit,
)
from workbench.compiler.program import Program
from workbench.engine.pytree import Known, leaves, map_leaves, structure
from workbench.errors import ModelError
from workbench.primitives.tensor import (
    Evaluator,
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
class _Compiled:
    executable: Executable | None = None  # None: these feeds run eagerly
    nested_results: Values | None = None  # unless all feeds and results are plain arrays
    last_used: int = 0

    @property
    def nbytes(self) -> int:
        return self.executable.nbytes if self.executable else 1 << 12


_remembering = threading.Lock()
if hasattr(os, "register_at_fork"):  # a child must not inherit it from a thread that it lacks
    os.register_at_fork(
        before=_remembering.acquire,
        after_in_parent=_remembering.release,
        after_in_child=_remembering.release,
    )


class Function:
    """Calls `build(feeds, *buffers)`, whose arguments are dicts of tensors, and runs its `Program`.

    It is traced and compiled once for each set of feed shapes. If it looks at the values of the
    feeds, it is evaluated eagerly at every call. Every call must pass flat buffers of the same
    specs, from this back end. Feeds and results may be nested; see `pytree`.
    """

    def __init__(self, build: Callable[..., Program], backend: Backend) -> None:
        self._build, self._backend = build, backend
        self._cache: dict[Hashable, _Compiled] = {}
        self._clock = count()

    def __call__(self, feeds: Values, *buffers: FlatBuffer) -> dict[str, Any]:
        compiled = self._lookup(feeds, buffers)
        if (executable := compiled.executable) is None:
            return self.run_eagerly(feeds, *buffers)
        if compiled.nested_results is None:
            return executable.run(feeds.values(), buffers)
        arrays = iter(executable.run(leaves(list(feeds.values()), np.ndarray), buffers).values())
        return _each(lambda _: next(arrays), compiled.nested_results, _Slot)

    def run_eagerly(self, feeds: Values, *buffers: FlatBuffer) -> dict[str, Any]:
        stored = [_tensors(constant, buffer.borrow()) for buffer in buffers]
        entries = _entries(stored)
        with setting(evaluator, eager_evaluator(self._backend)), setting(tracing, False):
            program = self._build(_tensors(constant, feeds), *stored)
        results = _each(lambda x: result_copy(x.numpy()), program.results, Tensor)
        commit(buffers, {entries[entry]: x.numpy() for entry, x in program.writes.items()})
        return results

    def profile(self, feeds: Values, *buffers: FlatBuffer) -> list[Timing]:
        """Times each step of the executable, on copies of the buffers."""
        if (executable := self.executable(feeds, *buffers)) is None:
            raise ModelError(
                "There is no executable to profile: the model works on text or maps, or has "
                "shapes that depend on the values of its inputs."
            )
        arrays = list(leaves(list(feeds.values()), np.ndarray))
        return executable.profile(arrays, tuple(x.copy() for x in buffers), _PROFILE_RUNS)

    def executable(self, feeds: Values, *buffers: FlatBuffer) -> Executable | None:
        """The one for feeds of these shapes, or None if they run eagerly."""
        return self._lookup(feeds, buffers).executable

    def _lookup(self, feeds: Values, buffers: Sequence[FlatBuffer]) -> _Compiled:
        key = tuple([(name, structure(feed)) for name, feed in feeds.items()])
        try:
            compiled = self._cache.get(key)
        except TypeError:  # a map is all value and no shape
            return _Compiled()
        if compiled is None:
            compiled = self._compile(feeds, buffers)
            self._remember(key, compiled)
        compiled.last_used = next(self._clock)
        return compiled

    def _remember(self, key: Hashable, compiled: _Compiled) -> None:
        with _remembering:
            size = compiled.nbytes + sum(entry.nbytes for entry in self._cache.values())
            for old in sorted(self._cache, key=lambda key: self._cache[key].last_used):
                # Two always stay, or an epoch with a short last batch would compile for ever.
                if size <= _CACHE_BYTES or len(self._cache) < 2:
                    break
                size -= self._cache.pop(old).nbytes
            self._cache[key] = compiled

    def _compile(self, feeds: Values, buffers: Sequence[FlatBuffer]) -> _Compiled:
        fed: list[Tensor] = []

        def placeholder(array: Array) -> Tensor:
            fed.append(Tensor(array.shape, array.dtype))
            return fed[-1]

        traced_feeds = _tensors(placeholder, feeds)
        stored = [{name: Tensor(*spec) for name, spec in x.specs.items()} for x in buffers]
        entries = _entries(stored)
        try:
            with setting(evaluator, evaluate_in_numpy), setting(tracing, True):
                program = self._build(traced_feeds, *stored)
        except ValueNeeded:
            return _Compiled()

        nested = None
        results = list(program.results.values())
        if not all(isinstance(x, Tensor | np.ndarray) for x in [*feeds.values(), *results]):
            nested = _each(lambda _: _Slot(), program.results, Tensor)
            flat = {str(index): x for index, x in enumerate(leaves(results, Tensor))}
            program = replace(program, results=flat)
        if any(tensor.dtype.hasobject for tensor in [*fed, *ancestry(program.roots)]):
            return _Compiled()  # strings cannot live on a device
        return _Compiled(self._backend.compile(Trace(program, fed, entries), buffers), nested)


class _Slot:
    """Where an executable's next result goes."""


def _entries(stored: Sequence[Mapping[str, Tensor]]) -> dict[Tensor, Entry]:
    return {x: Entry(i, name) for i, tensors in enumerate(stored) for name, x in tensors.items()}


def _each(function: Callable[[Any], Any], values: Values, kind: type) -> dict[str, Any]:
    return {name: map_leaves(function, value, kind) for name, value in values.items()}


def _tensors(convert: Callable[[Array], Tensor], values: Values) -> dict[str, Any]:
    return _each(lambda known: known.tensor, _each(convert, values, np.ndarray), Known)


# Below this many elements, compiling costs more than NumPy's whole evaluation.
_WORTH_A_KERNEL = 1 << 14


def eager_evaluator(backend: Backend) -> Evaluator:
    """Each heavy primitive runs as an executable of its own, and the others in NumPy."""
    return partial(_evaluate, backend)


def _evaluate(backend: Backend, primitive: Primitive, inputs: Sequence[Array]) -> Array:
    if primitive.heavy and inputs[0].dtype == FLOAT32 and inputs[0].size >= _WORTH_A_KERNEL:
        feeds = {str(index): x for index, x in enumerate(inputs)}
        return np.asarray(_alone(backend, primitive)(feeds)["result"])
    return evaluate_in_numpy(primitive, inputs)


@lru_cache(32)
def _alone(backend: Backend, primitive: Primitive) -> Function:
    return Function(lambda feeds: Program({"result": primitive(*feeds.values())}), backend)
