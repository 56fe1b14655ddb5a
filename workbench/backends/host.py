"""The flat buffer of the back ends that compute in the host's own memory."""

from collections.abc import Mapping

import numpy as np

from workbench.arrays import Array, Spec, aligned_zeros
from workbench.backends.interface import Backend, FlatBuffer


class HostBuffer(FlatBuffer):
    def __init__(self, backend: Backend, specs: Mapping[str, Spec]) -> None:
        super().__init__(backend, specs)
        self.memory = aligned_zeros((self.nbytes,), np.uint8)
        locked = self.memory.view()
        locked.flags.writeable = False
        self.arrays, self._read_only = self._carved(self.memory), self._carved(locked)

    def _carved(self, memory: Array) -> dict[str, Array]:
        return {n: np.ndarray(*spec, memory, self.offsets[n]) for n, spec in self.specs.items()}

    def download(self, name: str) -> Array:
        return self._read_only[name]

    def clear(self) -> None:
        self.memory[:] = 0
        self.version += 1

    def upload(self, name: str, value: Array | float) -> None:
        self.arrays[name][...] = value
