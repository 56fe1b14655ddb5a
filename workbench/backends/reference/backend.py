"""Interprets a trace as it stands. It shares no pass with the back ends that it checks."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from workbench.arrays import Array, Spec, result_copy
from workbench.backends.host import HostBuffer
from workbench.backends.interface import Executable, FlatBuffer, Timing, Trace, commit
from workbench.limits import require_memory
from workbench.primitives.loops.rolled import LoopResult, RolledLoop, Stacked, loop_of
from workbench.primitives.tensor import Tensor, evaluate_in_numpy, operands_of, pending
from workbench.sizes.binding import Binding

_BYTES_PER_STEP = 600  # of Python objects, roughly


@dataclass(frozen=True)
class ReferenceBackend:
    def allocate(self, specs: Mapping[str, Spec]) -> FlatBuffer:
        return HostBuffer(self, specs)

    def compile(self, trace: Trace, buffers: Sequence[FlatBuffer]) -> Executable:
        return Interpreter(trace)


class _Steps:
    """What computes some tensors from placeholders: a whole program, or a loop's body."""

    def __init__(self, roots: Sequence[Tensor], want: Callable[[Any], Any]) -> None:
        self.tensors = pending(roots)
        self._primitives = {x: x.origin.primitive for x in self.tensors if x.origin}
        self.last_reader = {x: step for step in self.tensors for x in operands_of(step)}
        for root in roots:
            self.last_reader.pop(root, None)
        results = {x: p for x, p in self._primitives.items() if isinstance(p, LoopResult)}
        self._loops: dict[Tensor, tuple[int, _Steps, dict[Tensor, LoopResult]]] = {}
        for tensor, primitive in self._primitives.items():
            if isinstance(primitive, RolledLoop):
                own = {x: p for x, p in results.items() if operands_of(x)[0] is tensor}
                body = _Steps([*primitive.body.next_states, *(p.inner for p in own.values())], want)
                self._loops[tensor] = want(primitive.rounds), body, own
            elif tensor not in results:
                self._primitives[tensor] = want(primitive)

    def evaluating(self, values: dict[Tensor, Array], sizes: Binding) -> Iterator[None]:
        """Yields after each step, and drops each value after its last reader."""
        for step, primitive in self._primitives.items():
            inputs = operands_of(step)
            if step in self._loops:
                self._run_loop(step, values, sizes)
            elif step not in values:
                value = evaluate_in_numpy(sizes[primitive], [_value(x, values) for x in inputs])
                if value.base is None:  # so that the next step finds room too
                    require_memory(2 * value.nbytes, "A tensor")
                with np.errstate(all="ignore"):
                    values[step] = value.astype(step.dtype, copy=False)
            for operand in inputs:
                if self.last_reader.get(operand) is step:
                    values.pop(operand, None)
            yield

    def _run_loop(self, loop: Tensor, values: dict[Tensor, Array], sizes: Binding) -> None:
        (rounds, steps, results), rolled = self._loops[loop], loop_of(loop)
        body, way = rolled.body, -1 if rolled.backwards else 1
        given = {
            x: _value(y, values) for x, y in zip(body.placeholders, operands_of(loop), strict=True)
        }
        rows: dict[Tensor, list[Array]] = {
            x: [] for x, p in results.items() if isinstance(p, Stacked)
        }
        for index in range(sizes[rounds])[::way]:
            inner = given | {x: given[x][index, ...] for x in body.elements}
            deque(steps.evaluating(inner, sizes), 0)
            given.update(
                zip(body.states, [_value(x, inner) for x in body.next_states], strict=True)
            )
            for tensor, own in rows.items():
                own.append(_value(results[tensor].inner, inner))
            if rolled.going is not None and not given[rolled.going]:
                break
        for tensor, result in results.items():
            values[tensor] = (
                np.stack(rows[tensor][::way]) if tensor in rows else given[result.inner]
            )


class Interpreter:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._steps = trace, _Steps(trace.program.roots, trace.want)
        known = (x.value for x in self._steps.last_reader if x.value is not None)
        folded = sum(value.nbytes for value in known if value.flags.writeable)
        self.nbytes = folded + _BYTES_PER_STEP * len(self._steps.tensors)

    def run(
        self, feeds: Iterable[Array], buffers: tuple[FlatBuffer, ...], sizes: Binding
    ) -> dict[str, Array]:
        program, values = self._trace.program, self._inputs(feeds, buffers)
        deque(self._steps.evaluating(values, sizes), 0)
        results = {name: result_copy(_value(x, values)) for name, x in program.results.items()}
        entries = self._trace.entries
        commit(buffers, {entries[entry]: _value(x, values) for entry, x in program.writes.items()})
        return results

    def profile(
        self, feeds: Sequence[Array], buffers: tuple[FlatBuffer, ...], sizes: Binding, runs: int
    ) -> list[Timing]:
        clocks = [
            [perf_counter(), *(perf_counter() for _ in self._steps.evaluating(values, sizes))]
            for values in (self._inputs(feeds, buffers) for _ in range(runs))
        ]
        return [
            Timing(step.node, step.origin.primitive.name, False, float(seconds))
            for step, seconds in zip(
                self._steps.tensors, np.median(np.diff(clocks), 0), strict=True
            )
            if step.origin
        ]

    def _inputs(self, feeds: Iterable[Array], buffers: Sequence[FlatBuffer]) -> dict[Tensor, Array]:
        stored = {x: buffers[i].download(name) for x, (i, name) in self._trace.entries.items()}
        return dict(zip(self._trace.feeds, feeds, strict=True)) | stored


def _value(tensor: Tensor, values: Mapping[Tensor, Array]) -> Array:
    return values[tensor] if tensor.value is None else tensor.value


REFERENCE = ReferenceBackend()
