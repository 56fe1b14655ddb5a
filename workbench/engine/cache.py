"""Keeps a function's executables, and decides which sizes the next one takes as symbols."""

import os
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import count

from workbench.backends.interface import Backend, FlatBuffer
from workbench.compiler.program import Program
from workbench.engine.call_shapes import (
    TYPICAL_SIZE,
    CallShape,
    DeclaredAxes,
    FreeAxes,
    has_free_length,
)
from workbench.engine.pytree import Values, structure
from workbench.engine.tracing import BoundCall, Compiled, compile_call
from workbench.limits import pausing_collection
from workbench.sizes.binding import NO_SIZES
from workbench.sizes.symbols import Symbols

_CACHE_BYTES = 256 << 20
_RECENT_CALLS = 8

_remembering = threading.Lock()
if hasattr(os, "register_at_fork"):  # a child must not inherit it from a thread that it lacks
    os.register_at_fork(
        before=_remembering.acquire,
        after_in_parent=_remembering.release,
        after_in_child=_remembering.release,
    )


class ExecutableCache:
    """One executable serves all sizes that pass its guards.

    Where `free_axes` has a free length, its free axes are symbols from the first call on. Otherwise
    a size becomes one once it has changed.
    """

    def __init__(
        self, build: Callable[..., Program], backend: Backend, free_axes: FreeAxes
    ) -> None:
        self._build, self._backend, self._free_axes = build, backend, free_axes
        self._has_free_length = has_free_length(free_axes)
        self._takes_symbols = True
        self._kept: list[Compiled] = []
        self._recent: dict[Hashable, BoundCall] = {}
        """By exact shapes. Both are replaced and never changed, so that any thread may read."""
        self._clock = count()

    def lookup(self, feeds: Values, buffers: Sequence[FlatBuffer]) -> BoundCall | None:
        """It compiles if it has to. None if these feeds run eagerly."""
        key = tuple([(name, structure(feed)) for name, feed in feeds.items()])
        try:
            call = self._recent.get(key)
        except TypeError:  # a map is all value and no shape
            return None
        if call is None:
            call = self._bound(feeds, buffers)
            recent = self._recent | {key: call}  # which hashes no old key again
            if len(recent) > _RECENT_CALLS:
                del recent[next(iter(recent))]
            self._recent = recent
        call.compiled.last_used = next(self._clock)
        return call if call.compiled.executable else None

    def give_up_symbols(self) -> None:
        self._takes_symbols, self._kept, self._recent = False, [], {}

    def _axes_of(self, feeds: Values) -> FreeAxes:
        """Those that `build` has declared for its own results, if these feeds are such."""
        carried = [x.axes for x in feeds.values() if isinstance(x, DeclaredAxes)]
        return dict(carried[0]) if carried else self._free_axes

    def _bound(self, feeds: Values, buffers: Sequence[FlatBuffer]) -> BoundCall:
        shape = CallShape.of(feeds, self._axes_of(feeds))
        relatives = [compiled for compiled in self._kept if compiled.shape.kind == shape.kind]
        for compiled in sorted(relatives, key=lambda compiled: -compiled.last_used):
            if sizes := compiled.bind(shape.sizes):
                return BoundCall(compiled, sizes)
        seen = zip(shape.sizes, *(compiled.shape.sizes for compiled in relatives), strict=True)
        symbolic = shape.free if self._has_free_length else [len(set(each)) > 1 for each in seen]
        fill_in = partial(compile_call, self._build, self._backend, feeds, buffers)
        with pausing_collection():
            call = self._with_symbols(fill_in, shape, symbolic)
            call = call or BoundCall(fill_in(Compiled(shape), None), NO_SIZES)
        self._remember(call.compiled)
        return call

    def _with_symbols(
        self,
        fill_in: Callable[[Compiled, Symbols], Compiled],
        shape: CallShape,
        symbolic: Sequence[bool],
    ) -> BoundCall | None:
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
            compiled = fill_in(Compiled(shape, places), symbols)
        except Exception:  # plain sizes word the error, or get past a user's code that needs ints
            return None
        sizes = compiled.bind(shape.sizes)
        return BoundCall(compiled, sizes) if sizes else None

    def _remember(self, compiled: Compiled) -> None:
        with _remembering:
            kept = sorted(self._kept, key=lambda old: old.last_used)
            size = compiled.nbytes + sum(old.nbytes for old in kept)
            # Two always stay, or an epoch with a short last batch would compile for ever.
            while size > _CACHE_BYTES and len(kept) > 1:
                size -= kept.pop(0).nbytes
            self._kept = [*kept, compiled]
            self._recent = {
                key: call for key, call in self._recent.items() if call.compiled in kept
            }
