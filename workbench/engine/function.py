"""A function on tensors, made callable on arrays."""

import gc
import os
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import count
from typing import Any, NamedTuple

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
from workbench.engine.call_shapes import (
    TYPICAL_SIZE,
    CallShape,
    DeclaredAxes,
    FreeAxes,
    has_free_length,
)
from workbench.engine.pytree import Known, KnownIntegers, leaves, map_leaves, structure
from workbench.errors import ModelError, WorkbenchError
from workbench.primitives.loops.rolled import rolling
from workbench.primitives.movement import reshape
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
from workbench.sizes.binding import NO_SIZES, Binder, Binding
from workbench.sizes.symbols import StaleSize, Symbols, current_symbols

Values = Mapping[str, Any]

_CACHE_BYTES = 256 << 20
_PROFILE_RUNS = 15
_RECENT_CALLS = 8


@dataclass(eq=False)
class _Compiled:
    shape: CallShape
    """Of the call that it was traced for."""
    executable: Executable | None = None  # None: these feeds run eagerly
    nested_results: Values | None = None  # unless all feeds and results are plain arrays
    symbols: Sequence[int | None] = ()
    """For each size, the position of the first that has the same symbol, if it is one."""
    binder: Binder | None = None
    late_feeds: Sequence[Any] = ()
    last_used: int = 0

    @property
    def nbytes(self) -> int:
        return self.executable.nbytes if self.executable else 1 << 12

    def bind(self, sizes: tuple[int, ...]) -> Binding | None:
        """None if it is not for these sizes."""
        if self.binder is None:
            return NO_SIZES if sizes == self.shape.sizes else None
        traced = zip(self.shape.sizes, self.symbols, strict=True)
        if sizes != tuple([size if first is None else sizes[first] for size, first in traced]):
            return None
        try:
            return self.binder.bind(
                [sizes[i] for i, first in enumerate(self.symbols) if first == i]
            )
        except (ArithmeticError, LookupError, ValueError, StaleSize, WorkbenchError):
            return None  # a new trace words the error


class _Call(NamedTuple):
    compiled: _Compiled
    sizes: Binding


_remembering = threading.Lock()
if hasattr(os, "register_at_fork"):  # a child must not inherit it from a thread that it lacks
    os.register_at_fork(
        before=_remembering.acquire,
        after_in_parent=_remembering.release,
        after_in_child=_remembering.release,
    )


class Function:
    """Calls `build(feeds, *buffers)`, whose arguments are dicts of tensors, and runs its `Program`.

    One executable serves all sizes that pass its guards. Where `free_axes` has a free length, its
    free axes are symbols from the first call on. Otherwise a size becomes one once it has changed.

    If `build` looks at the values of the feeds, it is evaluated eagerly at every call. Every call
    must pass flat buffers of the same specs, from this back end. Feeds and results may be nested;
    see `pytree`.
    """

    def __init__(
        self, build: Callable[..., Program], backend: Backend, free_axes: FreeAxes | None = None
    ) -> None:
        self._build, self._backend, self._free_axes = build, backend, free_axes or {}
        self._has_free_length = has_free_length(self._free_axes)
        self._takes_symbols = True
        self._cache: list[_Compiled] = []
        self._recent: dict[Hashable, _Call] = {}
        """By exact shapes. Both are replaced and never changed, so that any thread may read."""
        self._clock = count()

    def __call__(self, feeds: Values, *buffers: FlatBuffer) -> dict[str, Any]:
        call = self._lookup(feeds, buffers)
        if call is None or (executable := call.compiled.executable) is None:
            return self.run_eagerly(feeds, *buffers)
        compiled, sizes = call
        is_plain = compiled.nested_results is None and not compiled.late_feeds
        try:
            results = executable.run(
                feeds.values() if is_plain else _arrays(feeds, call), buffers, sizes
            )
        except StaleSize:
            self._takes_symbols, self._cache, self._recent = False, [], {}
            return self(feeds, *buffers)
        if compiled.nested_results is None:
            return results
        arrays = iter(results.values())
        return _each(lambda _: next(arrays), compiled.nested_results, _Slot)

    def run_eagerly(self, feeds: Values, *buffers: FlatBuffer) -> dict[str, Any]:
        stored = [_constants(buffer.borrow()) for buffer in buffers]
        entries = _entries(stored)
        with (
            setting(evaluator, eager_evaluator(self._backend)),
            setting(tracing, False),
            setting(rolling, False),
        ):
            program = self._build(_constants(feeds), *stored)
        results = _each(lambda x: result_copy(x.numpy()), program.results, Tensor)
        commit(buffers, {entries[entry]: x.numpy() for entry, x in program.writes.items()})
        return results

    def profile(self, feeds: Values, *buffers: FlatBuffer) -> list[Timing]:
        """Times each step of the executable, on copies of the buffers."""
        call = self._lookup(feeds, buffers)
        if call is None or (executable := call.compiled.executable) is None:
            raise ModelError(
                "There is no executable to profile: the model works on text or maps, or has "
                "shapes that depend on the values of its inputs."
            )
        copies = tuple(buffer.copy() for buffer in buffers)
        return executable.profile(_arrays(feeds, call), copies, call.sizes, _PROFILE_RUNS)

    def executable(self, feeds: Values, *buffers: FlatBuffer) -> Executable | None:
        """The one for feeds of these shapes, or None if they run eagerly."""
        call = self._lookup(feeds, buffers)
        return call.compiled.executable if call else None

    def _lookup(self, feeds: Values, buffers: Sequence[FlatBuffer]) -> _Call | None:
        key = tuple([(name, structure(feed)) for name, feed in feeds.items()])
        try:
            call = self._recent.get(key)
        except TypeError:  # a map is all value and no shape
            return None
        if call is None:
            call = self._bound(feeds, buffers)
            kept = list(self._recent.items())[-_RECENT_CALLS:]
            self._recent = {k: x for k, x in kept if x.compiled in self._cache} | {key: call}
        call.compiled.last_used = next(self._clock)
        return call

    def _axes_of(self, feeds: Values) -> FreeAxes:
        """Those that `build` has declared for its own results, if these feeds are such."""
        carried = [x.axes for x in feeds.values() if isinstance(x, DeclaredAxes)]
        return dict(carried[0]) if carried else self._free_axes

    def _bound(self, feeds: Values, buffers: Sequence[FlatBuffer]) -> _Call:
        shape = CallShape.of(feeds, self._axes_of(feeds))
        relatives = [compiled for compiled in self._cache if compiled.shape.kind == shape.kind]
        for compiled in sorted(relatives, key=lambda compiled: -compiled.last_used):
            if sizes := compiled.bind(shape.sizes):
                return _Call(compiled, sizes)
        seen = zip(shape.sizes, *(compiled.shape.sizes for compiled in relatives), strict=True)
        symbolic = shape.free if self._has_free_length else [len(set(each)) > 1 for each in seen]
        with _without_collections():
            compiled, sizes = self._with_symbols(feeds, buffers, shape, symbolic) or _Call(
                self._compile(feeds, buffers, _Compiled(shape), None), NO_SIZES
            )
        self._remember(compiled)
        return _Call(compiled, sizes)

    def _with_symbols(
        self,
        feeds: Values,
        buffers: Sequence[FlatBuffer],
        shape: CallShape,
        symbolic: Sequence[bool],
    ) -> _Call | None:
        """Equal sizes share a symbol, as the lengths of tokens and of their mask do."""
        if not (self._takes_symbols and any(symbolic)):
            return None
        firsts: dict[int, int] = {}
        pairs = enumerate(zip(shape.sizes, symbolic, strict=True))
        places = [
            firsts.setdefault(size, i) if is_symbol else None for i, (size, is_symbol) in pairs
        ]
        symbols = Symbols(TYPICAL_SIZE if self._has_free_length else None)
        try:
            compiled = self._compile(feeds, buffers, _Compiled(shape, symbols=places), symbols)
        except Exception:  # plain sizes word the error, or get past a user's code that needs ints
            return None
        sizes = compiled.bind(shape.sizes)
        return _Call(compiled, sizes) if sizes else None

    def _remember(self, compiled: _Compiled) -> None:
        with _remembering:
            kept = sorted(self._cache, key=lambda old: old.last_used)
            size = compiled.nbytes + sum(old.nbytes for old in kept)
            # Two always stay, or an epoch with a short last batch would compile for ever.
            while size > _CACHE_BYTES and len(kept) > 1:
                size -= kept.pop(0).nbytes
            self._cache = [*kept, compiled]

    def _compile(
        self,
        feeds: Values,
        buffers: Sequence[FlatBuffer],
        compiled: _Compiled,
        symbols: Symbols | None,
    ) -> _Compiled:
        """Fills in `compiled`. Without an executable, it stays good for the eager sizes."""
        binder = Binder(symbols) if symbols else None
        want = binder.want if binder else _itself
        stored = [{name: Tensor(*spec) for name, spec in x.specs.items()} for x in buffers]
        entries = _entries(stored)
        with (
            setting(current_symbols, symbols),
            setting(evaluator, evaluate_in_numpy),
            setting(tracing, True),
            setting(rolling, True),
            suppress(ValueNeeded),
        ):
            traced, fed = _placeholders(feeds, compiled, symbols)
            program = self._build(traced, *stored)
            results = list(program.results.values())
            if not all(isinstance(x, Tensor | np.ndarray) for x in [*feeds.values(), *results]):
                compiled.nested_results = _each(lambda _: _Slot(), program.results, Tensor)
                flat = {str(index): x for index, x in enumerate(leaves(results, Tensor))}
                program = replace(program, results=flat)
            trace = ancestry(program.roots)
            if not any(x.dtype.hasobject for x in [*fed, *trace]):  # no device holds strings
                late = [x for x in trace if x.late and not x.origin]
                compiled.late_feeds = [want(x.late) for x in late]
                whole = Trace(program, [*fed, *late], entries, want)
                compiled.executable = self._backend.compile(whole, buffers)
        if binder:
            binder.finish()
        compiled.binder = binder
        return compiled


def _placeholders(
    feeds: Values, compiled: _Compiled, symbols: Symbols | None
) -> tuple[dict[str, Any], list[Tensor]]:
    """The feeds as tensors, and those that stand for arrays. Sizes come as in `CallShape`."""
    sizes, fed = list(compiled.shape.sizes), list[Tensor]()
    for position, first in enumerate(compiled.symbols):
        if symbols and first is not None:
            sizes[position] = symbols.symbol(sizes[first]) if first == position else sizes[first]
    upcoming = iter(sizes)

    def traced(feed: Any) -> Any:
        if isinstance(feed, np.ndarray):
            fed.append(
                Tensor(tuple(n if n < 2 else next(upcoming) for n in feed.shape), feed.dtype)
            )
            return fed[-1]
        if isinstance(feed, KnownIntegers):
            values = [n if n < 2 else next(upcoming) for n in feed.values]
            return reshape(constant(values, feed.dtype), feed.shape)
        return feed.tensor if isinstance(feed, Known) else feed

    return _each(traced, feeds, object), fed


def _arrays(feeds: Values, call: _Call) -> list[Array]:
    late = (call.sizes[key] for key in call.compiled.late_feeds)
    return [*leaves(list(feeds.values()), np.ndarray), *late]


def _itself(value: Any) -> Any:
    return value


@contextmanager
def _without_collections() -> Iterator[None]:
    """Tracing makes many objects and no garbage, and each collection would visit all of them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Slot:
    """Where an executable's next result goes."""


def _entries(stored: Sequence[Mapping[str, Tensor]]) -> dict[Tensor, Entry]:
    return {x: Entry(i, name) for i, tensors in enumerate(stored) for name, x in tensors.items()}


def _each(function: Callable[[Any], Any], values: Values, kind: type) -> dict[str, Any]:
    return {name: map_leaves(function, value, kind) for name, value in values.items()}


def _constants(values: Values) -> dict[str, Any]:
    def as_tensor(value: Any) -> Any:
        if isinstance(value, KnownIntegers):
            return constant(np.reshape(value.values, value.shape), value.dtype)
        if isinstance(value, Known):
            return value.tensor
        return constant(value) if isinstance(value, np.ndarray) else value

    return _each(as_tensor, values, object)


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
