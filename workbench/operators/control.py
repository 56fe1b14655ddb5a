"""If, Loop and Scan.

A loop stays rolled if its rounds can be counted beforehand, and its body needs no value and keeps
the shapes of its states. Any other unrolls while tracing.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from itertools import count
from typing import Any

from workbench.arrays import BOOL, INT64
from workbench.errors import WorkbenchError
from workbench.interrupts import raise_lost_interrupt, recovering_interrupts
from workbench.operators.mode import current_mode, mode
from workbench.operators.operands import integers
from workbench.operators.registry import Subgraph, operator
from workbench.operators.trip_counts import counted
from workbench.primitives.loops import rolled as loops
from workbench.primitives.loops.rolled import can_roll, rolling
from workbench.primitives.movement import move_axis, slice_along, stack, unstack
from workbench.primitives.reductions import Sum
from workbench.primitives.tensor import (
    ShapeError,
    Tensor,
    ValueNeeded,
    constant,
    require_eager,
    setting,
)
from workbench.sizes.arithmetic import span

# A longer loop is cheaper to evaluate than to trace, and one that never ends can be interrupted.
_MAX_UNROLLED = 512
_MAX_UNROLLED_IN_ALL = 16_384

_rounds: ContextVar[Iterator[int] | None] = ContextVar("rounds", default=None)


def _counted(body: Subgraph) -> Any:
    """Loops inside each other multiply their rounds, so they share the outermost one's count."""
    rounds = _rounds.get() or count()

    def run(*inputs: Any) -> tuple[Any, ...]:
        if next(rounds) >= _MAX_UNROLLED_IN_ALL:
            require_eager()
        with setting(_rounds, rounds):
            return body(*inputs)

    return run


def _pure(body: Subgraph) -> Any:
    """The body for a rolled loop. Random keys and running statistics would have to be states."""

    def run(*inputs: Tensor) -> tuple[Any, ...]:
        with setting(current_mode, trial := replace(mode(), statistics={})):
            outputs = body(*inputs)
        is_pure = trial.random_key is mode().random_key and not trial.statistics
        if not is_pure or not all(map(_is_numeric, outputs)):
            raise ValueNeeded
        return outputs

    return run


def _rolled_loop(
    body: Subgraph, limit: int | None, carried: Sequence[Tensor], *, has_condition: bool
) -> tuple[Tensor, ...]:
    rounds, counters, fixed = counted(body, limit, carried, has_condition=has_condition)
    if not can_roll(rounds):
        raise ValueNeeded
    places = range(2, 2 + len(carried))
    changing = [i for i in places if i not in counters and i not in fixed]

    def step(states: Sequence[Tensor], elements: Sequence[Tensor]) -> tuple[Any, Any]:
        inputs = fixed | dict(zip([*changing, *counters], [*states, *elements], strict=True))
        outputs = (None, *body(*(inputs[i] for i in range(places.stop))))
        return [outputs[i] for i in changing], outputs[places.stop :]

    sequences = [counter.values(rounds) for counter in counters.values()]
    last, stacks = loops.scan(step, [carried[i - 2] for i in changing], sequences, rounds)
    ends = {i: counter.after(constant(rounds, INT64)) for i, counter in counters.items()}
    ends |= fixed | dict(zip(changing, last, strict=True))
    return *(ends[i] for i in places), *stacks


def _is_numeric(value: object) -> bool:
    return isinstance(value, Tensor) and not value.dtype.hasobject


def _reversed_if(backwards: int, x: Tensor) -> Tensor:
    return slice_along(x, 0, span(x.shape[0] - 1, -1, -1)) if backwards else x


@operator("If", since=1)
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    return then_branch() if condition else else_branch()


@operator("Loop", since=1)
@recovering_interrupts()
def loop(
    trip_count: Tensor | None = None, condition: Tensor | None = None, *carried: Any, body: Subgraph
) -> tuple[Any, ...]:
    going = constant(True, BOOL) if condition is None else condition
    if rolling.get() and going and all(map(_is_numeric, carried)):
        (limit,) = [None] if trip_count is None else integers(trip_count)
        has_condition = condition is not None or limit is None
        with suppress(ValueNeeded, WorkbenchError):
            return _rolled_loop(_pure(body), limit, carried, has_condition=has_condition)
    steps: list[Sequence[Tensor]] = []
    run_body = _counted(body)
    for step in count() if trip_count is None else range(*integers(trip_count)):
        raise_lost_interrupt()
        if not going:
            break
        if step == _MAX_UNROLLED:
            require_eager()
        going, *outputs = run_body(constant(step, INT64), going, *carried)
        if condition is None and trip_count is not None:  # a plain for loop ignores it
            going = constant(True, BOOL)
        carried, scanned = tuple(outputs[: len(carried)]), outputs[len(carried) :]
        if scanned or not steps:
            steps.append(scanned)
    if not steps:
        empties = body.empty_outputs(constant(0, INT64), going, *carried)
        return *carried, *empties[1 + len(carried) :]
    return *carried, *(stack(column, 0) for column in zip(*steps, strict=True))


@operator("Scan", since=9)
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    def option(values: Sequence[int], index: int) -> int:
        return values[index] if values else 0

    states = inputs[:-num_scan_inputs]
    sequences = [
        _reversed_if(option(scan_input_directions, i), move_axis(x, option(scan_input_axes, i), 0))
        for i, x in enumerate(inputs[len(states) :])
    ]
    rounds, *others = counts = [x.shape[0] for x in sequences]
    if any(other != rounds for other in others):
        raise ShapeError(f"the scanned inputs have different lengths: {counts}")
    if not rounds:
        scanned = enumerate(inputs[len(states) :])
        examples = (Sum.of(x, [option(scan_input_axes, i)]) for i, x in scanned)
        empties = enumerate(body.empty_outputs(*states, *examples)[len(states) :])
        return *states, *(move_axis(x, 0, option(scan_output_axes, i)) for i, x in empties)

    def scanned_by(run: Subgraph) -> tuple[list[Tensor], list[Tensor]]:
        def step(old: Sequence[Tensor], elements: Sequence[Tensor]) -> tuple[Any, Any]:
            outputs = run(*old, *elements)
            return outputs[: len(old)], outputs[len(old) :]

        return loops.scan(step, states, sequences, rounds)

    results = None
    if can_roll(rounds) and all(map(_is_numeric, inputs)):
        with suppress(ValueNeeded, WorkbenchError):
            results = scanned_by(_pure(body))
    if results is None:
        if rounds > _MAX_UNROLLED:
            require_eager()
        with setting(rolling, False):
            results = scanned_by(_counted(body))
    return *results[0], *(
        move_axis(
            _reversed_if(option(scan_output_directions, i), y), 0, option(scan_output_axes, i)
        )
        for i, y in enumerate(results[1])
    )


@operator("Scan", since=8)
def scan_8(
    lengths: Tensor | None,
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    """Has a batch axis in front, and scans each sample on its own."""
    longest = inputs[-1].shape[1]
    if lengths is not None and set(integers(lengths)) - {longest}:
        raise NotImplementedError("sequences of several lengths; export with opset 9 or later")
    samples = [
        scan(*sample, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)
        for sample in zip(*(unstack(x, 0) for x in inputs), strict=True)
    ]
    return tuple(stack(column, 0) for column in zip(*samples, strict=True))
