"""The flat buffer of the back ends that compute in the host's own memory."""

from collections.abc import Mapping
from typing import Protocol
from weakref import WeakSet

import numpy as np

from workbench.arrays import Array, Spec, aligned_zeros
from workbench.backends.interface import Backend, FlatBuffer


class AddressReader(Protocol):
    is_stale: bool
    """Set when an entry moves."""


class HostBuffer(FlatBuffer):
    def __init__(self, backend: Backend, specs: Mapping[str, Spec]) -> None:
        super().__init__(backend, specs)
        self.memory = aligned_zeros((self.nbytes,), np.uint8)
        locked = self.memory.view()
        locked.flags.writeable = False
        self.arrays, self._own = self._carved(self.memory), self._carved(locked)
        self._read_only = dict(self._own)
        """For a shared entry, the array that it shares. Its own pages then take no memory."""
        self.readers: WeakSet[AddressReader] = WeakSet()

    def _carved(self, memory: Array) -> dict[str, Array]:
        return {n: np.ndarray(*spec, memory, self.offsets[n]) for n, spec in self.specs.items()}

    def download(self, name: str) -> Array:
        return self._read_only[name]

    def upload(self, name: str, value: Array | float) -> None:
        if value is not self._read_only[name]:
            self.arrays[name][...] = value
            self._read_from(name, self._own[name])

    def share(self, name: str, array: Array) -> None:
        if (array.shape, array.dtype) == self.specs[name] and array.flags.c_contiguous:
            self._read_from(name, array)
        else:
            self.upload(name, array)

    def own(self, name: str) -> None:
        """For a kernel that is to write to it."""
        if (shared := self._read_only[name]) is not self._own[name]:
            self.upload(name, shared.view())

    def _read_from(self, name: str, array: Array) -> None:
        if array is not self._read_only[name]:
            for reader in list(self.readers):
                reader.is_stale = True
            self._read_only[name] = array

    def copy(self) -> FlatBuffer:
        copy = HostBuffer(self.backend, self.specs)
        for name, array in self._read_only.items():
            (copy.upload if array is self._own[name] else copy.share)(name, array)
        return copy
