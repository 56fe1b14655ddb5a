"""One run. It queues commands, and submits them only when the host needs a value."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from workbench.arrays import Array
from workbench.backends.gpu.codegen.elements import WORD, from_words, to_words, words_per
from workbench.backends.gpu.runtime.device import Command, PageSpan
from workbench.backends.gpu.runtime.link import Linkage
from workbench.backends.gpu.runtime.schedule import Elements, HostCall, Repetition, ScheduledStep
from workbench.compiler.views import View
from workbench.primitives.tensor import evaluate_in_numpy
from workbench.sizes.binding import Binding

_MAX_QUEUED = 1 << 13  # commands, so that Ctrl-C can land in a long loop

Rounds = tuple[int, ...]
"""Those that the loops around a step have reached, from the outermost."""


class GpuRun:
    def __init__(self, link: Linkage, sizes: Binding) -> None:
        self._link, self._sizes, self._device = link, sizes, link.device
        self._commands: list[Command] = []
        self._checks: list[tuple[HostCall, Rounds]] = []
        """Those among the commands, by their tickets."""
        self._device.write(link.status, 0, np.zeros(1, np.uint32))

    def take(self, steps: Sequence[ScheduledStep], rounds: Rounds = ()) -> None:
        for _, _, action in steps:
            if isinstance(action, HostCall):
                self._call(action, rounds)
            elif isinstance(action, Repetition):
                self._repeat(action, rounds)
            else:
                for prepared in self._link.prepared(action, self._sizes):
                    self._commands.append(prepared.at(rounds, len(self._checks)))
                    self._checks += [(check, rounds) for check in prepared.checks]

    def write(self, target: Elements, value: Array, rounds: Rounds = ()) -> None:
        """To a dense view. No command may be waiting."""
        array = np.broadcast_to(value, self._sizes[target.geometry][0])
        with np.errstate(all="ignore"):
            words = to_words(array.astype(target.dtype, copy=False))
        page, start, _ = self._link.spans[target.buffer]
        self._device.write(page, start + self._offset(target, rounds), words)

    def read(
        self, views: Sequence[Elements], rounds: Rounds = (), spans: Sequence[PageSpan] = ()
    ) -> list[Array]:
        """The views and then the spans, once all commands are done. It raises if a check failed."""
        commands, checks, self._commands, self._checks = self._commands, self._checks, [], []
        extents = [self._extent(view, rounds) for view in views]
        reads = [PageSpan(self._link.status, 0, 1), *(span for span, _ in extents), *spans]
        (refusal,), *parts = self._device.run(commands, reads)
        if refusal and checks:
            self._call(*checks[~refusal])  # no shader has written since, so its operand is intact
            raise AssertionError("a shader stopped the run, but its check passes in NumPy")
        arrays = [
            self._array(view, words, first, rounds)
            for view, words, (_, first) in zip(views, parts, extents, strict=False)
        ]
        return arrays + parts[len(views) :]

    def _repeat(self, loop: Repetition, rounds: Rounds) -> None:
        for index in range(self._sizes[loop.rounds]):
            self.take(loop.body, (*rounds, index))
            if loop.going and not self.read([loop.going], rounds)[0]:
                break
            if len(self._commands) > _MAX_QUEUED:
                self.read([])

    def _call(self, call: HostCall, rounds: Rounds) -> None:
        value = evaluate_in_numpy(self._sizes[call.primitive], self.read(call.inputs, rounds))
        if call.output:
            self.write(call.output, value, rounds)

    def _offset(self, view: Elements, rounds: Rounds) -> int:
        moved = sum(rounds[depth] * self._sizes[step] for depth, step in view.steps.items())
        return self._sizes[view.offset] + moved

    def _extent(self, view: Elements, rounds: Rounds) -> tuple[PageSpan, int]:
        """The words between its ends, and how many elements come before its first."""
        shape, strides = self._sizes[view.geometry]
        if view.buffer.is_known or 0 in shape:
            return PageSpan(self._link.status, 0, 0), 0
        reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        before, count = -sum(min(x, 0) for x in reaches), sum(map(abs, reaches)) + 1
        (page, start, _), width = self._link.spans[view.buffer], words_per(view.dtype)
        return PageSpan(
            page, start + self._offset(view, rounds) - before * width, count * width
        ), before

    def _array(self, view: Elements, words: Array, first: int, rounds: Rounds) -> Array:
        buffer, dtype = view.buffer, view.dtype
        shape, strides = self._sizes[view.geometry]
        if 0 in shape:
            return np.empty(shape, dtype)
        if buffer.is_known:
            offset = self._offset(view, rounds) * min(dtype.itemsize, WORD)
            return View(buffer, dtype, shape, strides, offset).array_at(buffer.address)
        # NumPy cannot stride through the types that it does not know, such as bfloat16.
        elements = from_words(words, dtype)[first:].view(f"V{dtype.itemsize}")
        return as_strided(elements, shape, [x * dtype.itemsize for x in strides]).view(dtype)
