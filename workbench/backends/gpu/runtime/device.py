"""The only file that calls wgpu."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from workbench.arrays import Array, round_up
from workbench.backends.gpu.codegen.elements import WORD
from workbench.backends.gpu.codegen.shader import ceil_div
from workbench.backends.interface import GpuAdapter
from workbench.errors import DeviceError, MissingExtraError
from workbench.interrupts import deferring_interrupts
from workbench.limits import MemoryLimitError, format_bytes, require_memory

ARGUMENT_BYTES = 16 << 10
"""What one dispatch sees of the table of arguments. Every adapter binds so much."""

_TABLE_BYTES = 4 << 20
_LARGEST_PAGE = 2**31 - 256  # so that a shader's int32 reaches all of it
_CACHED_PIPELINES = 1024
# Mesa's software driver silently ends all loops of a thread after 65,535 iterations.
_LLVMPIPE_ITERATIONS = 60_000

_ON_THE_CPU = 'Leave out device="gpu" to use the CPU.'


class Page:
    """One buffer of the device, which a shader can bind whole. It starts as zeros."""

    def __init__(self, handle: Any, words: int) -> None:
        self.handle, self.words = handle, words
        self.source: object = None
        """What it is a copy of: alive, so that its address keeps identifying it."""


class PageSpan(NamedTuple):
    """It counts words."""

    page: Page
    start: int
    words: int


class Command(NamedTuple):
    pipeline: Any
    bindings: Any
    arguments: bytes
    groups: int
    batch: int = 1


class Device:
    """Any number of threads may use it."""

    def __init__(self) -> None:
        try:
            import wgpu
        except ImportError as error:
            raise MissingExtraError(
                'device="gpu" needs the package wgpu, which is not installed. In a clone of the '
                'project, run: pip install ".[gpu]"'
            ) from error
        self._wgpu: Any = wgpu
        try:
            adapter = self._wgpu.gpu.request_adapter_sync(power_preference="high-performance")
            self._device = adapter.request_device_sync()  # with all that the adapter's limits allow
        except (RuntimeError, ValueError, wgpu.GPUError) as error:
            raise DeviceError(
                "No GPU adapter could be opened. Install the GPU's driver, on Linux with its "
                f"Vulkan part. {_ON_THE_CPU} wgpu says: {_last_line(error)}"
            ) from error
        name, limits = adapter.info["device"], self._device.limits
        self.adapter = GpuAdapter(name, adapter.info["adapter_type"] == "CPU")
        largest = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"])
        self.page_words: int = min(largest, _LARGEST_PAGE) // WORD
        self.max_pages: int = limits["max-storage-buffers-per-shader-stage"]
        self.max_groups: int = limits["max-compute-workgroups-per-dimension"]
        self.max_iterations = _LLVMPIPE_ITERATIONS if "llvmpipe" in name else 2**62
        self.is_lost = False
        self.constants: WeakValueDictionary[Hashable, Page] = WeakValueDictionary()
        """Large ones, which all executables share."""
        self._alignment: int = limits["min-uniform-buffer-offset-alignment"]
        self._lock = threading.Lock()
        self._table = self._create(_TABLE_BYTES + ARGUMENT_BYTES, "UNIFORM|COPY_DST")
        self._layout = lru_cache(None)(self._make_layout)
        self.pipeline = lru_cache(_CACHED_PIPELINES)(self._make_pipeline)

    def allocate(self, words: int, *, uniform: bool = False) -> Page:
        if words > self.page_words:
            raise MemoryLimitError(
                f"A tensor needs {format_bytes(words * WORD)}, but {self.adapter} takes at most "
                f"{format_bytes(self.page_words * WORD)} in one piece. Use a smaller batch or "
                f"model. {_ON_THE_CPU}"
            )
        usage = "STORAGE|COPY_SRC|COPY_DST" + "|UNIFORM" * uniform
        return Page(self._create(round_up(max(words, 1) * WORD, 16), usage), words)

    def write(self, page: Page, start: int, words: Array) -> None:
        """After all that has been submitted, and before all that will be."""
        if words.size:
            with self._reporting(words.nbytes):
                self._device.queue.write_buffer(page.handle, start * WORD, words)

    def clear(self, pages: Sequence[Page]) -> None:
        with self._encoding() as encoder:
            for page in pages:
                encoder.clear_buffer(page.handle)

    def copy(self, sources: Sequence[Page], targets: Sequence[Page]) -> None:
        with self._encoding() as encoder:
            for old, new in zip(sources, targets, strict=True):
                encoder.copy_buffer_to_buffer(old.handle, 0, new.handle, 0, old.handle.size)

    def bind(
        self, status: Page, pages: Sequence[Page], writable: tuple[bool, ...], checks: bool
    ) -> Any:
        resources = [
            {"buffer": self._table, "offset": 0, "size": ARGUMENT_BYTES},
            *({"buffer": x.handle, "offset": 0, "size": x.handle.size} for x in (status, *pages)),
        ]
        entries = [{"binding": index, "resource": x} for index, x in enumerate(resources)]
        with self._reporting():
            layout = self._layout(writable, checks)
            return self._device.create_bind_group(layout=layout, entries=entries)

    def run(self, commands: Sequence[Command], reads: Sequence[PageSpan] = ()) -> list[Array]:
        """One submission, unless the arguments outgrow their table, and one wait for `reads`."""
        spans = [span for span in reads if span.words]
        if sum(span.words for span in spans) > self.page_words:
            half = len(reads) // 2
            return self.run(commands, reads[:half]) + self.run([], reads[half:])
        size = WORD * sum(span.words for span in spans)
        staging = self._create(size, "MAP_READ|COPY_DST") if size else None
        done = 0
        # Ctrl-C would leave wgpu's objects half made, and a step half submitted.
        with deferring_interrupts():
            while True:
                with self._encoding() as encoder:
                    done += self._dispatch(encoder, commands[done:])
                    if done == len(commands):
                        offset = 0
                        for page, start, count in spans:
                            encoder.copy_buffer_to_buffer(
                                page.handle, start * WORD, staging, offset, count * WORD
                            )
                            offset += count * WORD
                        break
            words = self._fetch(staging) if staging else np.empty(0, np.uint32)
        return np.split(words, np.cumsum([span.words for span in reads], dtype=int))[:-1]

    def _dispatch(self, encoder: Any, commands: Sequence[Command]) -> int:
        """Returns how many of them the table had room for."""
        table, count, last = bytearray(), 0, None
        if not commands:
            return 0
        compute = encoder.begin_compute_pass()
        for pipeline, bindings, arguments, groups, batch in commands:
            if len(table) > _TABLE_BYTES - ARGUMENT_BYTES:
                break
            if pipeline is not last:
                compute.set_pipeline(last := pipeline)
            compute.set_bind_group(0, bindings, [len(table)])
            rows = ceil_div(groups, self.max_groups)
            compute.dispatch_workgroups(ceil_div(groups, rows), rows, batch)
            table += arguments + bytes(-len(arguments) % self._alignment)
            count += 1
        compute.end()
        self._device.queue.write_buffer(self._table, 0, table)
        return count

    def _fetch(self, staging: Any) -> Array:
        require_memory(staging.size, "A result")
        with self._reporting():
            try:
                staging.map_sync("READ_NOSYNC")  # plain READ would submit once more
            except RuntimeError as error:
                raise self._lost() from error
            words = np.frombuffer(staging.read_mapped(), np.uint32)
            staging.destroy()
        return words

    @contextmanager
    def _encoding(self) -> Iterator[Any]:
        with self._lock, self._reporting():
            encoder = self._device.create_command_encoder()
            yield encoder
            self._device.queue.submit([encoder.finish()])

    def _create(self, size: int, usage: str) -> Any:
        if self.adapter.is_software:  # whose memory is ours, and which Linux would overcommit
            require_memory(size, "The GPU back end")
        with self._reporting(size):
            return self._device.create_buffer(size=size, usage=usage)

    def _make_layout(self, writable: tuple[bool, ...], checks: bool) -> Any:
        kinds = [
            {"type": "uniform", "has_dynamic_offset": True},
            {"type": "storage" if checks else "uniform"},
            *({"type": "storage" if writes else "read-only-storage"} for writes in writable),
        ]
        entries = [
            {"binding": index, "visibility": "COMPUTE", "buffer": kind}
            for index, kind in enumerate(kinds)
        ]
        return self._device.create_bind_group_layout(entries=entries)

    def _make_pipeline(self, source: str, writable: tuple[bool, ...], checks: bool) -> Any:
        device = self._device
        with self._reporting():
            layout = device.create_pipeline_layout(
                bind_group_layouts=[self._layout(writable, checks)]
            )
            stage = {"module": device.create_shader_module(code=source), "entry_point": "main"}
            return device.create_compute_pipeline(layout=layout, compute=stage)

    @contextmanager
    def _reporting(self, size: int = 0) -> Iterator[None]:
        """wgpu calls nearly everything a validation error, so only its words tell."""
        if self.is_lost:
            raise self._lost()
        try:
            yield
        except self._wgpu.GPUError as error:
            if "is lost" in str(error):
                raise self._lost() from error
            if isinstance(error, MemoryError) or "enough memory" in str(error):
                raise MemoryLimitError(
                    f"{self.adapter} has too little memory left"
                    f"{f' for {format_bytes(size)}' * bool(size)}. Use a smaller batch or model, "
                    f"or close other models and programs. {_ON_THE_CPU}"
                ) from error
            raise DeviceError(
                f"{self.adapter} refused some work: {_last_line(error)} {_ON_THE_CPU}"
            ) from error

    def _lost(self) -> DeviceError:
        self.is_lost = True
        return DeviceError(
            f"The connection to {self.adapter} was lost, and with it all that lay in its memory. "
            "A driver resets a GPU that takes too long, so a smaller batch may help. Load the "
            "model again, and continue from a checkpoint."
        )


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2].strip().rstrip(".") + "."
