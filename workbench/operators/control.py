"""If, Loop and Scan. They unroll while tracing, so they compile and differentiate."""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from itertools import count
from typing import Any

from workbench.arrays import BOOL, INT64
from workbench.interrupts import raise_lost_interrupt, recovering_interrupts
from workbench.operators.operands import integers
from workbench.operators.registry import Subgraph, operator
from workbench.primitives.movement import move_axis, stack, unstack
from workbench.primitives.reductions import Sum
from workbench.primitives.tensor import ShapeError, Tensor, constant, require_eager, setting

# A longer loop is cheaper to evaluate than to trace, and one that never ends can be interrupted.
_MAX_UNROLLED = 512
_MAX_UNROLLED_IN_ALL = 16_384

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


@operator("If", since=1)
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    return then_branch() if condition else else_branch()


@operator("Loop", since=1)
@recovering_interrupts()
def loop(
    trip_count: Tensor | None = None, condition: Tensor | None = None, *carried: Any, body: Subgraph
) -> tuple[Any, ...]:
    going = constant(True, BOOL) if condition is None else condition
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
    columns = [
        unstack(x, option(scan_input_axes, i))[:: -1 if option(scan_input_directions, i) else 1]
        for i, x in enumerate(inputs[len(states) :])
    ]
    if len(set(map(len, columns))) != 1:
        raise ShapeError(f"the scanned inputs have different lengths: {list(map(len, columns))}")
    if len(columns[0]) > _MAX_UNROLLED:
        require_eager()
    steps, run_body = [], _counted(body)
    for elements in zip(*columns, strict=True):
        outputs = run_body(*states, *elements)
        states = outputs[: len(states)]
        steps.append(outputs[len(states) :])
    if not steps:
        scanned = enumerate(inputs[len(states) :])
        examples = (Sum.of(x, [option(scan_input_axes, i)]) for i, x in scanned)
        empties = enumerate(body.empty_outputs(*states, *examples)[len(states) :])
        return *states, *(move_axis(x, 0, option(scan_output_axes, i)) for i, x in empties)
    return *states, *(
        stack(
            column[:: -1 if option(scan_output_directions, i) else 1], option(scan_output_axes, i)
        )
        for i, column in enumerate(zip(*steps, strict=True))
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
