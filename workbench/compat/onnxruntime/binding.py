"""`IOBinding`: inputs, and places for outputs, that stay from run to run."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from workbench.arrays import Array
from workbench.compat.onnxruntime.providers import require_cpu
from workbench.compat.onnxruntime.values import (
    ElementType,
    OrtValue,
    checked_shape,
    dtype_for,
    require_ortvalue,
    unwrapped,
)
from workbench.errors import ArgumentError

_Run = Callable[[Sequence[str], Mapping[str, Any]], list[Any]]


class IOBinding:
    """Inputs are read where they lie at each run. Results are copied into bound memory."""

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, Any] = {}
        self._places: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        """Binds an input to an array."""
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Binds an input to an `OrtValue`."""
        self._inputs[name] = require_ortvalue(ortvalue, f"Input {name!r}")

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """The caller keeps the memory at `buffer_ptr` alive."""
        require_cpu(device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Has each run copy an output into an `OrtValue`."""
        if not require_ortvalue(ortvalue, f"Output {name!r}").numpy().flags.writeable:
            raise ArgumentError(f"The array for output {name!r} is read-only. Bind a copy.")
        self._places[name] = self._results[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run gives a new array."""
        require_cpu(device_type)
        if buffer_ptr is None:
            self._places[name], self._results[name] = None, OrtValue(None)
        elif element_type is None or shape is None:
            raise ArgumentError("With a buffer_ptr, give the element_type and the shape too.")
        else:
            self.bind_ortvalue_output(name, OrtValue(_array_at(buffer_ptr, element_type, shape)))

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return list(self._results.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        """The last run's outputs, as arrays."""
        results = map(unwrapped, self._results.values())
        return [x.copy() if isinstance(x, np.ndarray) else x for x in results]

    def clear_binding_inputs(self) -> None:
        """Forgets the bound inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forgets the bound outputs."""
        self._places.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """There is nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def _run(self, run: _Run) -> None:
        if not self._places:
            raise ArgumentError(
                "No output is bound. Call bind_output(name) for each that you want."
            )
        results = dict(zip(self._places, run(list(self._places), self._inputs), strict=True))
        bound = {name: place.numpy() for name, place in self._places.items() if place is not None}
        for name, place in bound.items():
            result = np.asarray(results[name])
            if (result.dtype, result.shape) != (place.dtype, place.shape):
                raise ArgumentError(
                    f"Output {name!r} is {result.dtype} of shape {result.shape}, but is bound to "
                    f"{place.dtype} of shape {place.shape}. Bind just the name instead."
                )
        for name, result in results.items():
            if name in bound:
                bound[name][...] = result
            else:
                self._results[name] = OrtValue(result)


def run_bound(binding: IOBinding, run: _Run) -> None:
    if not isinstance(binding, IOBinding):
        raise ArgumentError("The binding must come from session.io_binding().")
    binding._run(run)  # noqa: SLF001 - ONNX Runtime's class has no public name for it


def _array_at(address: int, element_type: ElementType, shape: Sequence[int]) -> Array:
    dtype, sizes = dtype_for(element_type), checked_shape(shape)
    if not prod(sizes):  # PyTorch gives an empty tensor no address
        return np.empty(sizes, dtype)
    if not isinstance(address, int) or address <= 0:
        raise ArgumentError(f"buffer_ptr must be an address, as data_ptr() gives, not {address!r}.")
    memory = (ctypes.c_byte * (prod(sizes) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(sizes)
