"""Interprets a trace as it stands. It shares no pass with the back ends that it checks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from workbench.arrays import Array, Spec, result_copy
from workbench.backends.host import HostBuffer
from workbench.backends.interface import Executable, FlatBuffer, Timing, Trace, commit
from workbench.primitives.tensor import Tensor, evaluate_in_numpy, operands_of, pending
from workbench.sizes.binding import Binding

_BYTES_PER_STEP = 600  # of Python objects, roughly


@dataclass(frozen=True)
class ReferenceBackend:
    def allocate(self, specs: Mapping[str, Spec]) -> FlatBuffer:
        return HostBuffer(self, specs)

    def compile(self, trace: Trace, buffers: Sequence[FlatBuffer]) -> Executable:
        return Interpreter(trace)


class Interpreter:
    def __init__(self, trace: Trace) -> None:
        self._trace, roots = trace, trace.program.roots
        self._steps = pending(roots)
        self._primitives = [
            trace.want(step.origin.primitive) for step in self._steps if step.origin
        ]
        self._last_reader = {x: step for step in self._steps for x in operands_of(step)}
        for root in roots:
            self._last_reader.pop(root, None)
        known = (x.value for x in self._last_reader if x.value is not None)
        folded = sum(value.nbytes for value in known if value.flags.writeable)
        self.nbytes = folded + _BYTES_PER_STEP * len(self._steps)

    def run(
        self, feeds: Iterable[Array], buffers: tuple[FlatBuffer, ...], sizes: Binding
    ) -> dict[str, Array]:
        program, values = self._trace.program, self._inputs(feeds, buffers)
        for _ in self._evaluating(values, sizes):
            pass
        results = {name: result_copy(_value(x, values)) for name, x in program.results.items()}
        entries = self._trace.entries
        commit(buffers, {entries[entry]: _value(x, values) for entry, x in program.writes.items()})
        return results

    def profile(
        self, feeds: Sequence[Array], buffers: tuple[FlatBuffer, ...], sizes: Binding, runs: int
    ) -> list[Timing]:
        clocks = [
            [perf_counter(), *(perf_counter() for _ in self._evaluating(values, sizes))]
            for values in (self._inputs(feeds, buffers) for _ in range(runs))
        ]
        return [
            Timing(step.node, step.origin.primitive.name, False, float(seconds))
            for step, seconds in zip(self._steps, np.median(np.diff(clocks), 0), strict=True)
            if step.origin
        ]

    def _inputs(self, feeds: Iterable[Array], buffers: Sequence[FlatBuffer]) -> dict[Tensor, Array]:
        stored = {x: buffers[i].download(name) for x, (i, name) in self._trace.entries.items()}
        return dict(zip(self._trace.feeds, feeds, strict=True)) | stored

    def _evaluating(self, values: dict[Tensor, Array], sizes: Binding) -> Iterator[None]:
        """Yields after each step, and drops each value after its last reader."""
        for step, primitive in zip(self._steps, self._primitives, strict=True):
            inputs = operands_of(step)
            value = evaluate_in_numpy(sizes[primitive], [_value(x, values) for x in inputs])
            with np.errstate(all="ignore"):
                values[step] = value.astype(step.dtype, copy=False)
            for operand in inputs:
                if self._last_reader.get(operand) is step:
                    values.pop(operand, None)
            yield


def _value(tensor: Tensor, values: Mapping[Tensor, Array]) -> Array:
    return values[tensor] if tensor.value is None else tensor.value


REFERENCE = ReferenceBackend()
