"""A program compiled for one set of shapes, and the memory in which it runs."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import groupby
from time import perf_counter
from typing import NamedTuple, cast

import numpy as np

from workbench.arrays import FLOAT32, Array, aligned_zeros, result_copy
from workbench.backends.cpu.kernel import Instruction
from workbench.backends.cpu.runtime import threads
from workbench.backends.cpu.runtime.buffer_pool import SPARES, BufferPool
from workbench.backends.cpu.runtime.executor import ENTRY_BYTES
from workbench.backends.cpu.runtime.instruction_table import InstructionTable
from workbench.backends.host import HostBuffer
from workbench.backends.interface import FlatBuffer, Timing
from workbench.compiler.memory import ArenaUse, plan_memory
from workbench.compiler.plan import WORTH_NO_COPY, NumpyCall, Plan
from workbench.compiler.views import Buffer, View
from workbench.interrupts import deferring_interrupts
from workbench.primitives.tensor import evaluate_in_numpy

# A session alternates between two gradient buffers; more links than this are stale.
_MAX_LINKS = 4
_BYTES_PER_STEP = 2_000  # of Python objects, roughly


class BufferOffset(NamedTuple):
    """In one of the flat buffers of a call."""

    buffer: int
    offset: int


class _Stretch(NamedTuple):
    """Steps that one native call runs, or a single NumPy step."""

    start: int
    steps: int
    native: bool
    shared: bool


class CpuExecutable:
    def __init__(
        self,
        plan: Plan,
        feeds: Sequence[View],
        entries: Mapping[Buffer, BufferOffset],
        *,
        flushes_denormals: bool,
    ) -> None:
        self.flushes_denormals = flushes_denormals
        self.steps, self.feeds, self.results, self.entries = (
            plan.steps,
            feeds,
            plan.results,
            entries,
        )
        instructions = [s.action if isinstance(s.action, Instruction) else None for s in self.steps]
        self.table = InstructionTable(instructions)
        self.stretches = list(_stretches(instructions))
        # NumPy steps may part the commit into several calls, between which Ctrl-C must not land.
        early = sum(x.start + x.steps <= plan.commit_start for x in self.stretches)
        early = early if len(self.stretches) - early > 1 else len(self.stretches)
        self._early, self._inseparable = self.stretches[:early], self.stretches[early:]
        self.scratch_bytes = max((call.scratch_bytes for call in instructions if call), default=0)

        self.outside = _outside(feeds, self.results.values(), entries)
        elsewhere = {*entries, *self.outside}
        uses = [feeds, *(list(step.views()) for step in self.steps), self.results.values()]
        touched = [
            [view.buffer for view in views if view.buffer not in elsewhere] for views in uses
        ]
        overwrites = [call.overwrites if call else () for call in [None, *instructions, None]]
        in_arena = ([buffer for buffer in step if buffer.constant is None] for step in touched)
        self.offsets, self.arena_bytes = plan_memory(list(map(ArenaUse, in_arena, overwrites)))
        folded = sum(b.nbytes for b in {b for step in touched for b in step} if b.is_folded)
        spares = SPARES * sum(
            v.buffer.nbytes for v in plan.results.values() if v.buffer in self.outside
        )
        objects = _BYTES_PER_STEP * len(self.steps)
        self.nbytes = self.arena_bytes + folded + spares + self.scratch_bytes + objects
        self._idle_frames: list[_Frame] = []

    def run(self, feeds: Iterable[Array], buffers: tuple[FlatBuffer, ...]) -> dict[str, Array]:
        """Runs in an arena that no other caller is using. The results are the caller's own."""
        try:
            frame = self._idle_frames.pop()
        except IndexError:
            frame = _Frame(self)
        link = frame.links.get(buffers) or frame.link(self, buffers)
        link.feed(feeds)
        try:
            for stretch in self._early:
                link.run(stretch)
            if self._inseparable:
                with deferring_interrupts():
                    for stretch in self._inseparable:
                        link.run(stretch)
            results = link.results()
        finally:
            link.outside.clear()
        self._idle_frames.append(frame)
        return results

    def profile(
        self, feeds: Sequence[Array], buffers: tuple[FlatBuffer, ...], runs: int
    ) -> list[Timing]:
        """Each step's median time, less that of the quickest of many empty native calls.

        A typical empty call would not do: calls vary by more than a tiny step takes.
        """
        link = _Frame(self).link(self, buffers)
        alone = [
            _Stretch(index, 1, stretch.native, stretch.shared)
            for stretch in self.stretches
            for index in range(stretch.start, stretch.start + stretch.steps)
        ]
        idle, busy = np.empty((2, len(alone), runs))
        for run in range(runs):
            link.feed(feeds)
            for stretch in alone:
                empty = stretch._replace(steps=0, native=True)
                before = perf_counter()
                link.run(empty)
                started = perf_counter()
                link.run(stretch)
                busy[stretch.start, run] = perf_counter() - started
                idle[stretch.start, run] = started - before
        seconds = np.maximum(np.median(busy, axis=1) - idle.min(initial=np.inf), 0).tolist()
        return [
            Timing(step.node, step.name, stretch.native, time)
            for step, stretch, time in zip(self.steps, alone, seconds, strict=True)
        ]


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
        if (buffer := view.buffer).nbytes >= WORTH_NO_COPY and view.fills_buffer
        if uses[buffer] == 1 and fed.get(buffer, True)
        if buffer.constant is None and buffer not in entries
    }


def _stretches(instructions: Sequence[Instruction | None]) -> Iterable[_Stretch]:
    for native, run in groupby(enumerate(instructions), key=lambda item: item[1] is not None):
        items = list(run)
        if native:
            shared = any(call and call.chunks > 1 for _, call in items)
            yield _Stretch(items[0][0], len(items), native=True, shared=shared)
        else:
            yield from (_Stretch(index, 1, native=False, shared=False) for index, _ in items)


class _Frame:
    """One caller's arena."""

    def __init__(self, executable: CpuExecutable) -> None:
        self.memory = aligned_zeros((executable.scratch_bytes + executable.arena_bytes,), np.uint8)
        self.links: dict[tuple[FlatBuffer, ...], _Link] = {}

    def link(self, executable: CpuExecutable, buffers: tuple[FlatBuffer, ...]) -> "_Link":
        if len(self.links) == _MAX_LINKS:
            self.links.clear()
        self.links[buffers] = _Link(executable, self.memory, buffers)
        return self.links[buffers]


class _Link:
    """A executable with all its addresses known: those of one arena and one set of buffers."""

    def __init__(
        self, executable: CpuExecutable, memory: Array, buffers: tuple[FlatBuffer, ...]
    ) -> None:
        self._alive = memory, buffers
        self._steps, self._offsets, self._entries = (
            executable.steps,
            executable.offsets,
            executable.entries,
        )
        self._flush = executable.flushes_denormals
        self._scratch = memory.ctypes.data
        self._arena = self._scratch + executable.scratch_bytes
        self._addresses = [cast(HostBuffer, flat).memory.ctypes.data for flat in buffers]
        self.outside: dict[Buffer, Array] = dict.fromkeys(executable.outside, memory)
        """The arrays outside the arena, during a run."""
        self._table = executable.table.link(self._address_of)
        self._table_address = self._table.ctypes.data
        self._movers = {
            buffer: executable.table.mover(self._table, buffer) for buffer in executable.outside
        }
        self._feeds = list(map(self._place, executable.feeds))
        self._results = {name: self._place(view) for name, view in executable.results.items()}
        self._pools = {
            view.buffer: BufferPool(view.shape, view.dtype)
            for view in self._results.values()
            if isinstance(view, View)
        }

    def feed(self, feeds: Iterable[Array]) -> None:
        for place, feed in zip(self._feeds, feeds, strict=True):
            if isinstance(place, View):
                self.outside[place.buffer] = array = np.ascontiguousarray(feed, place.dtype)
                self._movers[place.buffer](array.ctypes.data)
            else:
                place[...] = feed
        for buffer, pool in self._pools.items():
            self.outside[buffer], address = pool.take()
            self._movers[buffer](address)

    def results(self) -> dict[str, Array]:
        return {
            name: self.outside[place.buffer] if isinstance(place, View) else result_copy(place)
            for name, place in self._results.items()
        }

    def _place(self, view: View) -> Array | View:
        return view if view.buffer in self._movers else self._array(view)

    def run(self, stretch: _Stretch) -> None:
        start, count, native, shared = stretch
        if not native:
            self._call_numpy(self._steps[start].action)
            return
        address = self._table_address + start * ENTRY_BYTES
        passed = threads.run(address, count, self._scratch, shared, self._flush)
        if passed < count:
            self._call_numpy(self._steps[start + passed].explanation)
            raise AssertionError("a kernel stopped the run, but its check passes in NumPy")

    def _call_numpy(self, call: object) -> None:
        assert isinstance(call, NumpyCall)
        value = evaluate_in_numpy(call.primitive, [self._array(view) for view in call.inputs])
        if call.output:
            with np.errstate(all="ignore"):
                self._array(call.output)[...] = value

    def _array(self, view: View) -> Array:
        return view.array_at(self._address_of(view.buffer))

    def _address_of(self, buffer: Buffer) -> int:
        if buffer.constant is not None:
            return buffer.address
        if buffer in self.outside:
            return self.outside[buffer].ctypes.data
        if entry := self._entries.get(buffer):
            return self._addresses[entry.buffer] + entry.offset
        return self._arena + self._offsets[buffer]
