"""A compiled program, and the memory in which it runs."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from itertools import pairwise
from time import perf_counter
from typing import Any, NamedTuple, cast

import numpy as np

from workbench.arrays import FLOAT32, Array, DType, Shape, aligned_zeros, result_copy
from workbench.backends.cpu.kernel import Instruction
from workbench.backends.cpu.runtime import threads
from workbench.backends.cpu.runtime.arena import ArenaLayout, ArenaPlanner
from workbench.backends.cpu.runtime.buffer_pool import SPARES, BufferPool
from workbench.backends.cpu.runtime.executor import ENTRY_BYTES
from workbench.backends.cpu.runtime.instruction_table import InstructionTable
from workbench.backends.host import HostBuffer
from workbench.backends.interface import Entry, FlatBuffer, Timing
from workbench.compiler.memory import ArenaUse
from workbench.compiler.plan import WORTH_NO_COPY, LoopEnd, NumpyCall, Plan
from workbench.compiler.views import Buffer, Cursor, View
from workbench.interrupts import deferring_interrupts
from workbench.primitives.tensor import Primitive, evaluate_in_numpy
from workbench.sizes.arithmetic import current, is_symbolic, seems_large
from workbench.sizes.binding import NO_SIZES, Binding

# A session alternates between two gradient buffers; more links than this are stale.
_MAX_LINKS = 4
_BYTES_PER_STEP = 2_000  # of Python objects, roughly


class _Stretch(NamedTuple):
    """Steps that one native call runs, or a single NumPy step."""

    start: int
    steps: int
    native: bool
    shared: bool
    loop: int = 0
    """If it ends a loop, how many stretches that has."""


class _Elements(NamedTuple):
    """A view whose shape, strides and offset a binding has."""

    buffer: Buffer
    dtype: DType
    geometry: tuple[Shape, tuple[int, ...], int]
    step: int = 0
    """From round to round of a loop."""


class _HostCall(NamedTuple):
    primitive: Primitive
    inputs: Sequence[_Elements]
    output: _Elements | None


class CpuExecutable:
    def __init__(
        self,
        plan: Plan,
        feeds: Sequence[View],
        entries: Mapping[Buffer, Entry],
        written: Sequence[Entry],
        want: Callable[[Any], Any],
        *,
        flushes_denormals: bool,
    ) -> None:
        def elements(view: View) -> _Elements:
            buffer, offset, step = view.buffer, view.offset, 0
            if isinstance(buffer, Cursor):
                offset, step, buffer = offset + buffer.start, buffer.step, buffer.base
            return _Elements(
                buffer, view.dtype, want((view.shape, view.strides, offset)), want(step)
            )

        self.flushes_denormals, self.steps, self.entries = flushes_denormals, plan.steps, entries
        self.written = written
        self.feeds = list(map(elements, feeds))
        self.results = {name: elements(view) for name, view in plan.results.items()}
        self.host_calls = {
            index: _HostCall(
                want(call.primitive),
                [*map(elements, call.inputs)],
                elements(call.output) if call.output else None,
            )
            for index, step in enumerate(self.steps)
            if (call := step.action if isinstance(step.action, NumpyCall) else step.explanation)
        }
        instructions = [s.action if isinstance(s.action, Instruction) else None for s in self.steps]
        self.table = InstructionTable([step.action for step in self.steps], want)
        self.stretches = _stretches([step.action for step in self.steps])
        # NumPy steps may part the commit into several calls, between which Ctrl-C must not land.
        early = sum(x.start + x.steps <= plan.commit_start for x in self.stretches)
        early = early if len(self.stretches) - early > 1 else len(self.stretches)
        self._early, self._inseparable = self.stretches[:early], self.stretches[early:]
        self.scratch_bytes = max((call.scratch_bytes for call in instructions if call), default=0)

        self.outside = _outside(feeds, plan.results.values(), entries)
        elsewhere = {*entries, *self.outside}
        uses = [feeds, *(list(step.views()) for step in self.steps), plan.results.values()]
        touched = [
            [
                view.buffer
                for view in views
                if view.buffer not in elsewhere and not isinstance(view.buffer, Cursor)
            ]
            for views in uses
        ]
        overwrites = [call.overwrites if call else () for call in [None, *instructions, None]]
        in_arena = ([buffer for buffer in step if not buffer.is_known] for step in touched)
        self._arena = ArenaPlanner(list(map(ArenaUse, in_arena, overwrites)), want)
        folded = sum(b.nbytes for b in {b for step in touched for b in step} if b.is_folded)
        spares = SPARES * sum(
            current(v.buffer.nbytes) for v in plan.results.values() if v.buffer in self.outside
        )
        self._other_bytes = folded + spares + self.scratch_bytes + _BYTES_PER_STEP * len(self.steps)
        self._idle_frames: list[_Frame] = []

    @property
    def arena_bytes(self) -> int:
        return self._arena.layout.nbytes

    @property
    def nbytes(self) -> int:
        return self.arena_bytes + self._other_bytes

    def run(
        self, feeds: Iterable[Array], buffers: tuple[FlatBuffer, ...], sizes: Binding
    ) -> dict[str, Array]:
        """Runs in an arena that no other caller is using. The results are the caller's own."""
        try:
            frame = self._idle_frames.pop()
        except IndexError:
            frame = _Frame(self, self._arena.layout_for(sizes))
        link = frame.links.get(buffers)
        if link is None or link.sizes is not sizes or link.is_stale:
            if not self._arena.fits(frame.layout, sizes):
                del frame, link  # before the next arena comes
                frame = _Frame(self, self._arena.layout_for(sizes))
            link = frame.link(self, buffers, sizes)
        link.feed(feeds)
        try:
            link.run(self._early)
            if self._inseparable:
                with deferring_interrupts():
                    link.run(self._inseparable)
            results = link.results()
        finally:
            link.outside.clear()
        self._idle_frames.append(frame)
        return results

    def profile(
        self, feeds: Sequence[Array], buffers: tuple[FlatBuffer, ...], sizes: Binding, runs: int
    ) -> list[Timing]:
        """Each step's median time, less that of the quickest of many empty native calls.

        A typical empty call would not do: calls vary by more than a tiny step takes.
        """
        link = _Frame(self, self._arena.layout_for(sizes)).link(self, buffers, sizes)
        parts = _separable(self.stretches)
        idle, busy = np.empty((2, len(parts), runs))
        empty = [_Stretch(0, 0, native=True, shared=False)]
        for run in range(runs):
            link.feed(feeds)
            for index, part in enumerate(parts):
                before = perf_counter()
                link.run(empty)
                started = perf_counter()
                link.run(part)
                busy[index, run], idle[index, run] = perf_counter() - started, started - before
        seconds = np.maximum(np.median(busy, axis=1) - idle.min(initial=np.inf), 0).tolist()
        lasts = (self.steps[part[-1].start + part[-1].steps - 1] for part in parts)
        return [
            Timing(step.node, step.name, all(stretch.native for stretch in part), time)
            for step, part, time in zip(lasts, parts, seconds, strict=True)
        ]


def _separable(stretches: Sequence[_Stretch]) -> list[Sequence[_Stretch]]:
    """Each step alone, but a loop as a whole."""
    parts: list[Sequence[_Stretch]] = []
    end = len(stretches)
    while end:
        start, steps, native, shared, loop = stretches[end - 1]
        singles = ([_Stretch(start + i, 1, native, shared)] for i in reversed(range(steps)))
        parts += [stretches[end - loop : end]] if loop else singles
        end -= loop or 1
    return parts[::-1]


def _outside(
    feeds: Sequence[View], results: Iterable[View], entries: Container[Buffer]
) -> set[Buffer]:
    """Integer feeds are always copied, so that no other thread can change a checked index."""
    fed = {view.buffer: view.dtype == FLOAT32 for view in feeds}
    views = [*feeds, *results]
    uses = Counter(view.buffer for view in views)
    return {
        buffer
        for view in views
        if seems_large((buffer := view.buffer).nbytes, WORTH_NO_COPY) and view.fills_buffer
        if uses[buffer] == 1 and fed.get(buffer, True)
        if buffer.constant is None and buffer not in entries
    }


def _stretches(actions: Sequence[object]) -> list[_Stretch]:
    cuts = {0, len(actions)}
    for index, action in enumerate(actions):
        if not isinstance(action, Instruction):
            cuts |= {index - action.steps if isinstance(action, LoopEnd) else index, index + 1}
    starts, stretches = sorted(cuts), []
    for number, (start, stop) in enumerate(pairwise(starts)):
        calls = [x for x in actions[start:stop] if isinstance(x, Instruction)]
        shared = any(is_symbolic(call.chunks) or call.chunks > 1 for call in calls)
        last = actions[stop - 1]
        loop = number + 1 - starts.index(stop - 1 - last.steps) if isinstance(last, LoopEnd) else 0
        native = not isinstance(last, NumpyCall)
        stretches.append(_Stretch(start, stop - start, native, shared, loop))
    return stretches


class _Frame:
    """One caller's arena."""

    def __init__(self, executable: CpuExecutable, layout: ArenaLayout) -> None:
        self.layout = layout
        self.memory = aligned_zeros((executable.scratch_bytes + layout.nbytes,), np.uint8)
        self.links: dict[tuple[FlatBuffer, ...], _Link] = {}
        self.pools = {
            buffer: BufferPool(dtype)
            for buffer, dtype, *_ in executable.results.values()
            if buffer in executable.outside
        }

    def link(
        self, executable: CpuExecutable, buffers: tuple[FlatBuffer, ...], sizes: Binding
    ) -> "_Link":
        if buffers not in self.links or self.links[buffers].is_stale:
            if len(self.links) == _MAX_LINKS:
                self.links.clear()
            self.links[buffers] = _Link(executable, self, buffers)
        self.links[buffers].resize(executable, sizes)
        return self.links[buffers]


class _Link:
    """An executable with all its addresses known: those of one arena and one set of buffers."""

    def __init__(
        self, executable: CpuExecutable, frame: _Frame, buffers: tuple[FlatBuffer, ...]
    ) -> None:
        self._alive, self._pools = frame.memory, frame.pools
        self._offsets, self._entries = frame.layout.offsets, executable.entries
        self._counters = executable.table.counters
        self._host_calls, self._flush = executable.host_calls, executable.flushes_denormals
        self._scratch = frame.memory.ctypes.data
        self._arena = self._scratch + executable.scratch_bytes
        self._buffers, self.is_stale = cast("Sequence[HostBuffer]", buffers), False
        for index, name in executable.written:
            self._buffers[index].own(name)
        for buffer in self._buffers:
            buffer.readers.add(self)
        self.outside: dict[Buffer, Array] = dict.fromkeys(executable.outside, frame.memory)
        """The arrays outside the arena, during a run."""
        self._table = table = executable.table.link(self._address_of)
        self._table_address = table.words.ctypes.data
        self._movers = {x: executable.table.mover(table, x) for x in executable.outside}
        self.sizes = NO_SIZES

    def resize(self, executable: CpuExecutable, sizes: Binding) -> None:
        self.sizes = sizes
        executable.table.resize(self._table, sizes)
        self._feeds = list(map(self._place, executable.feeds))
        self._results = {name: self._place(x) for name, x in executable.results.items()}
        self._pooled = [
            (x.buffer, sizes[x.geometry][0])
            for x in self._results.values()
            if isinstance(x, _Elements)
        ]

    def feed(self, feeds: Iterable[Array]) -> None:
        for place, feed in zip(self._feeds, feeds, strict=True):
            if isinstance(place, _Elements):
                self.outside[place.buffer] = array = np.ascontiguousarray(feed, place.dtype)
                self._movers[place.buffer](array.ctypes.data)
            else:
                place[...] = feed
        for buffer, shape in self._pooled:
            self.outside[buffer], address = self._pools[buffer].take(shape)
            self._movers[buffer](address)

    def results(self) -> dict[str, Array]:
        return {
            name: self.outside[x.buffer] if isinstance(x, _Elements) else result_copy(x)
            for name, x in self._results.items()
        }

    def _place(self, elements: _Elements) -> Array | _Elements:
        return elements if elements.buffer in self._movers else self._array(elements)

    def run(self, stretches: Sequence[_Stretch]) -> None:
        index = 0
        while index < len(stretches):
            start, count, native, shared, loop = stretches[index]
            index += 1
            if not native:
                self._call_numpy(start)
                continue
            address = self._table_address + start * ENTRY_BYTES
            passed = threads.run(address, count, self._scratch, shared, self._flush)
            if loop and passed == count - 1:
                index -= loop
            elif passed < count:
                self._call_numpy(start + passed)
                raise AssertionError("a kernel stopped the run, but its check passes in NumPy")

    def _call_numpy(self, step: int) -> None:
        primitive, inputs, output = self._host_calls[step]
        done = int(self._table.words[self._counters[step]]) if step in self._counters else 0
        value = evaluate_in_numpy(self.sizes[primitive], [self._array(x, done) for x in inputs])
        if output:
            with np.errstate(all="ignore"):
                self._array(output, done)[...] = value

    def _array(self, elements: _Elements, rounds_done: int = 0) -> Array:
        buffer, dtype, geometry, step = elements
        address = self._address_of(buffer) + rounds_done * self.sizes[step]
        return View(buffer, dtype, *self.sizes[geometry]).array_at(address)

    def _address_of(self, buffer: Buffer) -> int:
        if buffer.constant is not None:
            return buffer.address
        if buffer in self.outside:
            return self.outside[buffer].ctypes.data
        if entry := self._entries.get(buffer):
            return self._buffers[entry.buffer].download(entry.name).ctypes.data
        return self._arena + self._offsets[buffer]
