"""Runs a graph in segments, with a graph break at each node that needs to see a value.

A segment is one executable, and reaches as far as shapes alone decide the work. If the node there
needs a few numbers, such as a shape or a condition, the next segment is traced with them as
constants. Otherwise that one node runs eagerly. So a trailing NonMaxSuppression leaves the rest
compiled.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

from workbench.arrays import is_float
from workbench.backends.interface import Backend, FlatBuffer, Timing
from workbench.compiler.denormals import relies_on_denormals
from workbench.compiler.program import Program
from workbench.engine.asking import QUESTION, is_worth_asking
from workbench.engine.call_shapes import DeclaredAxes, free_axes_of
from workbench.engine.function import Function, Values
from workbench.engine.pytree import Known, known, leaves
from workbench.engine.support import nodes_to_run
from workbench.engine.walk import Scope, as_stored
from workbench.graph.graph import Graph
from workbench.graph.nodes import values_read
from workbench.operators.mode import BatchNorm, Mode, current_mode
from workbench.primitives.tensor import (
    Tensor,
    ValueNeeded,
    ancestry,
    require_eager,
    setting,
)
from workbench.sizes.arithmetic import is_symbolic
from workbench.sizes.symbols import current_symbols

# Among a segment's feeds, where it begins; among its results, where it ended. No value's name.
_MARK = ""
_INNER = f"{QUESTION}0"
_FEW_INTEGERS, _FEW_FLOATS = 16, 5


@dataclass(frozen=True)
class _Mark(DeclaredAxes):
    position: int = 0
    needed: str | None = None
    """The value that the node there needs to know, if it is small."""
    alone: bool = False
    """Whether the node there runs eagerly, as a segment of its own."""
    passed: tuple[str, ...] = ()
    """The feeds that later nodes need, which go round the executable."""
    sizes: tuple[str, ...] = ()
    """The values that are shapes or parts of them, and so stay known."""
    keeps_denormals: bool = False
    """Whether an earlier segment relies on them, and so may hand some on."""


class SegmentedGraph:
    """`prepare(feeds, first, *buffers)` checks a segment's feeds, and adds the parameters."""

    def __init__(
        self,
        graph: Graph,
        outputs: Sequence[str],
        prepare: Callable[..., Values],
        backend: Backend,
        batch_norm: BatchNorm,
    ) -> None:
        self._graph, self._outputs, self._prepare = graph, outputs, prepare
        self._nodes = nodes_to_run(graph, outputs)
        self._last_use = {
            value: position
            for position, node in enumerate(self._nodes)
            for value in values_read(node)
        }
        self._last_use.update((graph.values[name], len(self._nodes)) for name in outputs)
        self._batch_norm = batch_norm
        self._function = Function(self._build_in_mode, backend, free_axes_of(graph))

    def __call__(self, feeds: Values, *buffers: FlatBuffer) -> dict[str, Any]:
        values = self._function(feeds, *buffers)
        while _MARK in values:
            values = self._run(feeds := _carried_on(feeds, values), buffers)
        return values

    def profile(self, feeds: Values, *buffers: FlatBuffer) -> list[Timing]:
        timings: list[Timing] = []
        while True:
            started = perf_counter()
            values = self._run(feeds, buffers)
            if (mark := feeds.get(_MARK, _Mark())).alone:
                node = self._graph.node_ids[self._nodes[mark.position]]
                timings.append(Timing(node, "eager", False, perf_counter() - started))
            else:
                timings += self._function.profile(feeds, *buffers)
            if _MARK not in values:
                return timings
            feeds = _carried_on(feeds, values)

    def _run(self, feeds: Values, buffers: tuple[FlatBuffer, ...]) -> dict[str, Any]:
        alone = feeds.get(_MARK, _Mark()).alone
        return (self._function.run_eagerly if alone else self._function)(feeds, *buffers)

    def _build_in_mode(self, feeds: dict[str, Any], *buffers: Mapping[str, Tensor]) -> Program:
        with setting(current_mode, current_mode.get() or Mode(self._batch_norm)):
            return self._build(feeds, *buffers)

    def _build(self, feeds: dict[str, Any], *buffers: Mapping[str, Tensor]) -> Program:
        graph, first = self._graph, _MARK not in feeds
        mark = feeds.pop(_MARK, _Mark())
        scope = Scope.of(graph, self._prepare(feeds, first, *buffers))
        for position in range(mark.position, len(self._nodes)):
            if mark.alone and position > mark.position:
                return self._stop(scope, feeds, mark, _Mark(position=position))
            try:
                scope.run(node := self._nodes[position], graph.node_ids[node])
                if any(_is_text(scope.values.get(value)) for value in node.outputs):
                    require_eager()  # for this node alone, rather than for the whole segment
            except ValueNeeded as need:
                names = (name.name for name, x in scope.values.items() if x is need.tensor)
                needed = next(
                    (n for n in names if self._is_worth_knowing(n, need.tensor, position)), None
                )
                # One that the node itself computes, as NonZero does its count, has no name.
                inner = None if needed else need.tensor
                is_first = position > mark.position or mark.needed != _INNER
                if inner is not None and is_first and is_worth_asking(inner):
                    stop = _Mark(position=position, needed=_INNER)
                    return self._stop(scope, feeds, mark, stop, {_INNER: inner})
                stop = _Mark(position=position, needed=needed, alone=not needed)
                return self._stop(scope, feeds, mark, stop)
        wanted = {name: graph.values[name] for name in self._outputs}
        results = {name: as_stored(value, scope.read(value)) for name, value in wanted.items()}
        return Program(results, keeps_denormals=mark.keeps_denormals)

    def _is_worth_knowing(self, name: str | None, tensor: Tensor | None, position: int) -> bool:
        value = self._graph.values.get(name or "")
        if tensor is None or value is None or self._last_use.get(value, -1) < position:
            return False
        few = _FEW_FLOATS if is_float(tensor.dtype) else _FEW_INTEGERS
        return tensor.size <= few and name not in self._graph.parameters

    def _stop(
        self, scope: Scope, feeds: Values, start: _Mark, mark: _Mark, inner: Values | None = None
    ) -> Program:
        """Hands on the values that later nodes use. Constants stay constants."""
        results: dict[str, Any] = {}
        stopped_at = self._nodes[mark.position]
        for name, value in scope.values.items():
            if self._last_use.get(name, -1) < mark.position or name.producer() is stopped_at:
                continue
            if name.name in feeds or not name.is_initializer():
                stays = isinstance(value, Tensor) and value.is_constant and not start.alone
                results[name.name or ""] = Known.of(value) if stays else value
        shapes = {name: x.shape for name, x in results.items() if isinstance(x, Tensor)}
        axes = tuple((name, tuple(map(is_symbolic, shape))) for name, shape in shapes.items())
        if not current_symbols.get():  # which is so while a node runs eagerly
            axes = tuple(pair for pair in start.axes if pair[0] in shapes)
        sizes = tuple(name for name, x in results.items() if _holds_sizes(x))
        passed = tuple(name for name in results if name in feeds)
        results = {name: x for name, x in results.items() if name not in feeds}
        results |= inner or {}
        trace = ancestry(leaves(list(results.values()), Tensor))
        keeps = start.keeps_denormals or relies_on_denormals(trace)
        results[_MARK] = replace(mark, axes=axes, passed=passed, sizes=sizes, keeps_denormals=keeps)
        return Program(results, keeps_denormals=keeps)


def _holds_sizes(value: Any) -> bool:
    if not isinstance(value, Tensor) or value.late is None or value.dtype.kind != "i":
        return False
    return type(value.size) is int and value.size <= _FEW_INTEGERS


def _is_text(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype.hasobject and not value.is_constant


def _carried_on(feeds: Values, results: Values) -> dict[str, Any]:
    values = {name: feeds[name] for name in results[_MARK].passed} | {**results}
    if needed := values[_MARK].needed:
        values[needed] = known(values[needed])
    for name in values[_MARK].sizes:
        values[name] = known(values[name])
    return values
