"""Traces a function for the shapes of one call, and has a back end compile the trace."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress, repeat
from typing import Any, NamedTuple

import numpy as np

from workbench.arrays import Array
from workbench.backends.interface import Backend, Entry, Executable, FlatBuffer, Trace
from workbench.compiler.program import Program
from workbench.engine.asking import Question, asking
from workbench.engine.call_shapes import CallShape
from workbench.engine.pytree import Known, KnownIntegers, Values, leaves, map_values
from workbench.errors import WorkbenchError
from workbench.primitives.loops.rolled import rolling, with_bodies
from workbench.primitives.movement import reshape
from workbench.primitives.tensor import (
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


@dataclass(eq=False)
class Compiled:
    shape: CallShape
    """Of the call that it was traced for."""
    symbols: Sequence[int | None] = ()
    """For each size, the position of the first that has the same symbol, if it is one."""
    executable: Executable | None = None  # None: these feeds run eagerly
    nested_results: Values | None = None  # unless all feeds and results are plain arrays
    binder: Binder | None = None
    reads: Sequence[bool] | None = None
    """Which of the arrays it reads, unless it takes just the feeds as they are."""
    late_feeds: Sequence[Any] = ()
    asks: bool = False
    """Whether it only finds a value that the whole program needs; see `asking`."""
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


class BoundCall(NamedTuple):
    compiled: Compiled
    sizes: Binding

    def arrays(self, feeds: Values) -> list[Array]:
        late = (self.sizes[key] for key in self.compiled.late_feeds)
        reads = repeat(True) if self.compiled.reads is None else self.compiled.reads
        return [*compress(leaves(list(feeds.values()), np.ndarray), reads), *late]

    def run(self, feeds: Values, buffers: tuple[FlatBuffer, ...]) -> dict[str, Any]:
        compiled, sizes = self
        assert compiled.executable
        arrays = feeds.values() if compiled.reads is None else self.arrays(feeds)
        results = compiled.executable.run(arrays, buffers, sizes)
        if compiled.nested_results is None:
            return results
        flat = iter(results.values())
        return map_values(lambda _: next(flat), compiled.nested_results, _Slot)


class _Slot:
    """Where an executable's next result goes."""


def compile_call(
    build: Callable[..., Program],
    backend: Backend,
    feeds: Values,
    buffers: Sequence[FlatBuffer],
    compiled: Compiled,
    symbols: Symbols | None,
) -> Compiled:
    """Fills in `compiled`. Without an executable, it stays good for the eager sizes."""
    binder = Binder(symbols) if symbols else None
    want = binder.want if binder else _itself
    stored = [{name: Tensor(*spec) for name, spec in x.specs.items()} for x in buffers]
    with (
        setting(current_symbols, symbols),
        setting(evaluator, evaluate_in_numpy),
        setting(tracing, True),
        setting(rolling, True),
        suppress(ValueNeeded),
    ):
        traced, fed = _placeholders(feeds, compiled, symbols)
        program = asking(build, traced, *stored)
        compiled.asks = isinstance(program, Question)
        results = list(program.results.values())
        if not all(isinstance(x, Tensor | np.ndarray) for x in [*feeds.values(), *results]):
            compiled.nested_results = map_values(lambda _: _Slot(), program.results, Tensor)
            flat = {str(index): x for index, x in enumerate(leaves(results, Tensor))}
            program = replace(program, results=flat)
        trace = ancestry(program.roots)
        if not any(
            x.dtype.hasobject for x in [*fed, *with_bodies(trace)]
        ):  # no device holds strings
            late = [x for x in trace if x.late and not x.origin]
            compiled.late_feeds = [want(x.late) for x in late]
            reads = list(map({*trace}.__contains__, fed))
            if late or compiled.nested_results is not None or not all(reads):
                compiled.reads = reads
            whole = Trace(program, [*compress(fed, reads), *late], entries_of(stored), want)
            compiled.executable = backend.compile(whole, buffers)
    if binder:
        binder.finish()
    compiled.binder = binder
    return compiled


def entries_of(stored: Sequence[Values]) -> dict[Tensor, Entry]:
    return {x: Entry(i, name) for i, tensors in enumerate(stored) for name, x in tensors.items()}


def _placeholders(
    feeds: Values, compiled: Compiled, symbols: Symbols | None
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

    return map_values(traced, feeds, object), fed


def _itself(value: Any) -> Any:
    return value
