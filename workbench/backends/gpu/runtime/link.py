"""An executable with all its memory and sizes known."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from workbench.arrays import INT32, Array
from workbench.backends.gpu.codegen.shader import GROUPS, TICKET
from workbench.backends.gpu.runtime.device import Command, Device, Page, PageSpan
from workbench.backends.gpu.runtime.schedule import HostCall, ShaderCall
from workbench.backends.gpu.runtime.source import batch_limit, record_words, source_of
from workbench.compiler.views import Buffer
from workbench.errors import DeviceError
from workbench.limits import MemoryLimitError
from workbench.sizes.binding import Binding


class Prepared(NamedTuple):
    """A command as it is in the first round of its loops."""

    command: Command
    moves: Mapping[int, Array]
    """By the depth of a loop, what each round adds to the arguments."""
    checks: Sequence[HostCall]
    """The calls that word their errors."""

    def at(self, rounds: Sequence[int], ticket: int) -> Command:
        if not self.moves and not self.checks:
            return self.command
        arguments = (
            np.frombuffer(self.command.arguments, INT32).reshape(self.command.batch, -1).copy()
        )
        arguments[:, TICKET] = ticket
        for depth, move in self.moves.items():
            arguments += rounds[depth] * move
        return self.command._replace(arguments=arguments.tobytes())


class _Bound(NamedTuple):
    pipeline: Any
    bindings: Any
    starts: Mapping[int, int]
    """For each argument that is a view, where its buffer starts in its page."""


class _Member(NamedTuple):
    kind: tuple[Any, Any, int]
    """Launches of one kind can share a dispatch."""
    record: Array
    explanation: HostCall | None


class Linkage:
    """For one arena and one set of flat buffers."""

    def __init__(self, device: Device, status: Page, spans: Mapping[Buffer, PageSpan]) -> None:
        self.device, self.status, self.spans = device, status, spans
        self.sizes: Binding | None = None
        self._bindings: dict[Hashable, Any] = {}
        self._bound: dict[int, _Bound] = {}
        self._prepared: dict[int, list[Prepared]] = {}

    def prepared(self, batch: Sequence[ShaderCall], sizes: Binding) -> list[Prepared]:
        if sizes is not self.sizes:
            self._prepared, self.sizes = {}, sizes
        if id(batch) not in self._prepared:
            self._prepared[id(batch)] = self._prepare(batch, sizes)
        return self._prepared[id(batch)]

    def _prepare(self, batch: Sequence[ShaderCall], sizes: Binding) -> list[Prepared]:
        members = [self._member(launch, sizes) for launch in batch]
        dispatch, moves = batch[0].dispatch, dict[int, Array]()
        for index, view in batch[0].views.items():  # in a loop, a batch has only one
            for depth, step in view.steps.items():
                moves.setdefault(depth, np.zeros_like(members[0].record))[index] = sizes[step]
        if not dispatch.checks:  # whose order decides which error is raised
            kinds = list(dict.fromkeys(member.kind for member in members))
            members.sort(key=lambda member: kinds.index(member.kind))
        limit, prepared = batch_limit(dispatch), []
        for (pipeline, bindings, _), run in groupby(members, lambda member: member.kind):
            while together := list(islice(run, limit)):
                table = np.array([member.record for member in together])
                groups = int(table[:, GROUPS].max())
                command = Command(pipeline, bindings, table.tobytes(), groups, len(table))
                checks = [member.explanation for member in together if member.explanation]
                prepared.append(Prepared(command, moves, checks))
        return prepared

    def _member(self, launch: ShaderCall, sizes: Binding) -> _Member:
        if id(launch) not in self._bound:
            self._bound[id(launch)] = self._bind(launch)
        pipeline, bindings, starts = self._bound[id(launch)]
        record = self._record(launch, starts, sizes)
        # Each gets as many workgroups as the largest of its dispatch, so the very large go apart.
        magnitude = (int(record[GROUPS]) >> 6).bit_length() // 2
        return _Member((pipeline, bindings, magnitude), record, launch.explanation)

    def _record(self, launch: ShaderCall, starts: Mapping[int, int], sizes: Binding) -> Array:
        *numbers, iterations = sizes[launch.numbers]
        for index, view in launch.views.items():
            numbers[index] = starts[index] + sizes[view.offset]
        is_countable = min(numbers) >= -(2**31) and max(numbers) < 2**31
        if not is_countable or iterations > self.device.max_iterations:
            raise DeviceError(
                f"The step {launch.dispatch.label!r} is too large for {self.device.adapter}. Use "
                'smaller inputs, or leave out device="gpu" to use the CPU.'
            )
        padding = [0] * (record_words(launch.dispatch) - len(numbers))
        return np.array(numbers + padding, INT32)

    def _bind(self, launch: ShaderCall) -> _Bound:
        device, checks = self.device, launch.dispatch.checks
        spans = {index: self.spans[view.buffer] for index, view in launch.views.items()}
        pages = tuple(dict.fromkeys(span.page for span in spans.values()))
        if len(pages) + checks > device.max_pages:
            raise MemoryLimitError(
                f"The step {launch.dispatch.label!r} works on {len(pages)} pieces of memory, more "
                f"than {device.adapter} can bind at once. Use a smaller batch or model."
            )
        written = {self.spans[buffer].page for buffer in launch.written}
        writable = tuple(page in written for page in pages)
        numbers = {index: pages.index(span.page) for index, span in spans.items()}
        pipeline = device.pipeline(source_of(launch.dispatch, numbers, writable), writable, checks)
        if (key := (pages, writable, checks)) not in self._bindings:
            self._bindings[key] = device.bind(self.status, *key)
        return _Bound(pipeline, self._bindings[key], {i: span.start for i, span in spans.items()})
