"""If, Loop and Scan.

A loop stays rolled if its rounds can be counted beforehand, and its body needs no value and keeps
the shapes of its states. Any other unrolls while tracing.
"""

from collections.abc import Callable, Iterator, Sequence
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
from workbench.primitives import loops
from workbench.primitives.folding import positions
from workbench.primitives.loops import Round, can_roll, rolling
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
_MAX_ROLLED = 1 << 24

_rounds: ContextVar[Iterator[int] | None] = ContextVar("rounds", default=None)


def _counted(body: Subgraph) -> Callable[..., tuple[Any, ...]]:
    """Loops inside each other multiply their rounds, so they share the outermost one's count."""
    rounds = _rounds.get() or count()

    def run(*inputs: Any) -> tuple[Any, ...]:
        if next(rounds) >= _MAX_UNROLLED_IN_ALL:
            require_eager()
        with setting(_rounds, rounds):
            return body(*inputs)

    return run


def _rolled(
    step: Round, states: Sequence[Any], sequences: Sequence[Tensor], rounds: int
) -> tuple[list[Tensor], list[Tensor]] | None:
    def checked(old: Sequence[Tensor], elements: Sequence[Tensor]) -> tuple[Any, Any]:
        # Random keys and running statistics would have to be states too.
        with setting(current_mode, trial := replace(mode(), statistics={})):
            new, outputs = step(old, elements)
        is_pure = trial.random_key is mode().random_key and not trial.statistics
        if not is_pure or not all(map(_is_numeric, [*new, *outputs])):
            raise ValueNeeded
        return new, outputs

    if can_roll(rounds) and all(map(_is_numeric, [*states, *sequences])):
        with suppress(ValueNeeded, WorkbenchError):
            return loops.scan(checked, states, sequences, rounds)
    return None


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

    def counted_round(states: Sequence[Tensor], elements: Sequence[Tensor]) -> tuple[Any, Any]:
        goes_on, *outputs = body(elements[0], going, *states)
        if condition is not None and not goes_on:
            raise ValueNeeded
        return outputs[: len(states)], outputs[len(states) :]

    if trip_count is not None and going:
        (rounds,) = integers(trip_count)
        # Exporters write a while loop as a for loop that would never end.
        if 1 < rounds <= _MAX_ROLLED and (
            rolled := rolling.get() and _rolled(counted_round, carried, [positions(rounds)], rounds)
        ):
            return *rolled[0], *rolled[1]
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
    run_body = _counted(body)

    def step(old: Sequence[Tensor], elements: Sequence[Tensor]) -> tuple[Any, Any]:
        outputs = run_body(*old, *elements)
        return outputs[: len(old)], outputs[len(old) :]

    if (results := _rolled(step, states, sequences, rounds)) is None:
        if rounds > _MAX_UNROLLED:
            require_eager()
        with setting(rolling, False):
            results = loops.scan(step, states, sequences, rounds)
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
