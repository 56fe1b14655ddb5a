"""Named arrays that stay on the device."""

from collections.abc import Iterable, Mapping
from math import prod

import numpy as np

from workbench.arrays import Array, Spec
from workbench.backends.gpu.codegen.elements import from_words, to_words, words_per
from workbench.backends.gpu.runtime.device import Device, PageSpan
from workbench.backends.gpu.runtime.pages import pages_of, side_by_side
from workbench.backends.interface import Backend, FlatBuffer

_WORTH_MIRRORING = 256  # words


class GpuBuffer(FlatBuffer):
    def __init__(self, backend: Backend, device: Device, specs: Mapping[str, Spec]) -> None:
        super().__init__(backend, specs)
        self._device = device
        counts = {name: prod(shape) * words_per(dtype) for name, (shape, dtype) in specs.items()}
        self.spans = side_by_side(device, counts)
        self._pages = pages_of(self.spans.values())
        is_small = len(self._pages) == 1 and self._pages[0].words <= _WORTH_MIRRORING
        self.mirrored = PageSpan(self._pages[0], 0, self._pages[0].words) if is_small else None
        """All of a small buffer, such as a step's counters. A run that writes it reads it back."""
        self.mirror: Array | None = None

    def download(self, name: str) -> Array:
        return self.borrow([name])[name]

    def borrow(self, names: Iterable[str] | None = None) -> dict[str, Array]:
        spans = {name: self.spans[name] for name in (self if names is None else names)}
        if self.mirrored:
            if (mirror := self.mirror) is None:
                mirror = self.mirror = self._device.run([], [self.mirrored])[0]
            parts = [mirror[start : start + count] for _, start, count in spans.values()]
        else:
            parts = self._device.run([], list(spans.values()))
        arrays = {}
        for name, words in zip(spans, parts, strict=True):
            shape, dtype = self.specs[name]
            arrays[name] = from_words(words, dtype).reshape(shape)
            arrays[name].flags.writeable = False
        return arrays

    def copies(self) -> dict[str, Array]:
        return {name: array.copy() for name, array in self.borrow().items()}

    def upload(self, name: str, value: Array | float) -> None:
        array = np.empty(*self.specs[name])
        array[...] = value
        page, start, _ = self.spans[name]
        self.mirror = None
        self._device.write(page, start, to_words(array))

    def clear(self) -> None:
        self.mirror = None
        self._device.clear(self._pages)
        self.version += 1

    def copy(self) -> FlatBuffer:
        copy = GpuBuffer(self.backend, self._device, self.specs)
        self._device.copy(self._pages, pages_of(copy.spans.values()))
        return copy
