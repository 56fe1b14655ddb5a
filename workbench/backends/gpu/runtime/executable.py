"""A compiled program, and the memory in which it runs."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import le
from time import perf_counter
from typing import Any, cast

import numpy as np

from workbench.arrays import Array, result_copy
from workbench.backends.gpu.codegen.elements import WORD
from workbench.backends.gpu.runtime.device import Device, PageSpan
from workbench.backends.gpu.runtime.flat_buffer import GpuBuffer
from workbench.backends.gpu.runtime.link import Linkage
from workbench.backends.gpu.runtime.pages import paged, pages_of, upload_constants
from workbench.backends.gpu.runtime.run import GpuRun
from workbench.backends.gpu.runtime.schedule import (
    GpuSchedule,
    HostCall,
    Repetition,
    ScheduledStep,
    in_words,
)
from workbench.backends.interface import Entry, FlatBuffer, Timing
from workbench.compiler.memory import ArenaUse, plan_memory
from workbench.compiler.plan import Plan
from workbench.compiler.views import Buffer, Cursor, View
from workbench.interrupts import deferring_interrupts
from workbench.sizes.arithmetic import current
from workbench.sizes.binding import Binding

# A session alternates between two gradient buffers; more links than this are stale.
_MAX_LINKS = 4
_BYTES_PER_STEP = 4_000  # of Python objects, roughly


class GpuExecutable:
    """Callers take turns at its one arena, as the device would make them anyway."""

    def __init__(
        self,
        device: Device,
        plan: Plan,
        feeds: Sequence[View],
        entries: Mapping[Buffer, Entry],
        written: Sequence[Entry],
        want: Callable[[Any], Any],
    ) -> None:
        self._device, self._entries, self._lock = device, entries, threading.RLock()
        self._written = sorted({entry.buffer for entry in written})
        self.schedule = schedule = GpuSchedule(plan, feeds, entries, want)
        uses = [[x for x in views if self._is_in_arena(x.buffer)] for views in schedule.uses]
        self._uses = [ArenaUse([view.buffer for view in views]) for views in uses]
        needs = {x.buffer: in_words(x.buffer.nbytes, x.dtype) for views in uses for x in views}
        self._in_arena, self._needs = list(needs), want(tuple(needs.values()))
        self._status = device.allocate(1, uniform=True)
        self._constants = upload_constants(device, schedule.operands)
        self._lay_out(current(self._needs))

    @property
    def nbytes(self) -> int:
        pages = pages_of([*self._arena.values(), *self._constants.values()])
        own = sum(page.words for page in pages if page.source is None)
        return WORD * own + _BYTES_PER_STEP * len(self.schedule.operands)

    def run(
        self, feeds: Iterable[Array], buffers: tuple[FlatBuffer, ...], sizes: Binding
    ) -> dict[str, Array]:
        schedule = self.schedule
        written = [cast(GpuBuffer, buffers[index]) for index in self._written]
        mirrored = {x: x.mirrored for x in written if x.mirrored}
        with self._lock:
            run = self._begin(feeds, buffers, sizes)
            for buffer in mirrored:
                buffer.mirror = None
            run.take(schedule.compute)
            with deferring_interrupts():  # NumPy steps may part the commit
                run.take(schedule.commit)
                arrays = iter(run.read([*schedule.results.values()], (), [*mirrored.values()]))
            results = {name: result_copy(next(arrays)) for name in schedule.results}
            for buffer in mirrored:
                buffer.mirror = next(arrays)
        return results

    def profile(
        self, feeds: Sequence[Array], buffers: tuple[FlatBuffer, ...], sizes: Binding, runs: int
    ) -> list[Timing]:
        """Each step is submitted alone and waited for. The quickest empty wait is subtracted."""
        steps = self.schedule.compute + self.schedule.commit
        busy, idle = np.empty((len(steps), runs)), np.inf
        with self._lock:
            for index in range(runs):
                run = self._begin(feeds, buffers, sizes)
                run.read([])
                idle = min(idle, _seconds(run, []))
                busy[:, index] = [_seconds(run, [step]) for step in steps]
        seconds = np.maximum(np.median(busy, axis=1) - idle, 0).tolist()
        return [
            Timing(step.node, step.name, is_native(step), time)
            for step, time in zip(steps, seconds, strict=True)
        ]

    def _begin(
        self, feeds: Iterable[Array], buffers: tuple[FlatBuffer, ...], sizes: Binding
    ) -> GpuRun:
        if not all(map(le, needs := sizes[self._needs], self._capacities)):
            # With room to grow, so that there are few layouts.
            roomy = (max(n, min(n + n // 4, self._device.page_words)) for n in needs)
            pairs = zip(needs, roomy, self._capacities, strict=True)
            self._lay_out([old if need <= old else new for need, new, old in pairs])
        if buffers not in self._links:
            if len(self._links) == _MAX_LINKS:
                self._links.clear()
            own = cast("Sequence[GpuBuffer]", buffers)
            stored = {x: own[index].spans[name] for x, (index, name) in self._entries.items()}
            spans = self._arena | self._constants | stored
            self._links[buffers] = Linkage(self._device, self._status, spans)
        run = GpuRun(self._links[buffers], sizes)
        for place, feed in zip(self.schedule.feeds, feeds, strict=True):
            run.write(place, feed)
        return run

    def _lay_out(self, capacities: Sequence[int]) -> None:
        """The old arena goes first. If the new one finds no room, the next call tries again."""
        self._capacities: Sequence[int] = [-1] * len(capacities)
        self._arena: dict[Buffer, PageSpan] = {}
        self._links: dict[tuple[FlatBuffer, ...], Linkage] = {}
        room = dict(zip(self._in_arena, capacities, strict=True))
        offsets, _ = plan_memory(self._uses, lambda buffer: room[buffer] * WORD)
        self._arena = paged(self._device, {x: (offsets[x] // WORD, n) for x, n in room.items()})
        self._capacities = capacities

    def _is_in_arena(self, buffer: Buffer) -> bool:
        return not (isinstance(buffer, Cursor) or buffer.is_known or buffer in self._entries)


def _seconds(run: GpuRun, steps: Sequence[ScheduledStep]) -> float:
    started = perf_counter()
    run.take(steps)
    run.read([])
    return perf_counter() - started


def is_native(step: ScheduledStep) -> bool:
    if isinstance(step.action, Repetition):
        return all(map(is_native, step.action.body))
    return not isinstance(step.action, HostCall)
