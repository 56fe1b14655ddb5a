"""If, Loop and Scan."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.arrays import BOOL, INT64
from workbench.operators.loops.iteration import Iteration, Results
from workbench.operators.loops.rolling import rolled
from workbench.operators.loops.unrolled import unrolled
from workbench.operators.operands import integers
from workbench.operators.registry import Subgraph, operator
from workbench.primitives.loops.rolled import rolling
from workbench.primitives.movement import move_axis, slice_along, stack, unstack
from workbench.primitives.reductions import Sum
from workbench.primitives.tensor import ShapeError, Tensor, constant
from workbench.sizes.arithmetic import span


def _run(iteration: Iteration) -> Results:
    """A loop that cannot stay rolled ends the trace, and so comes here again in an eager run."""
    return rolled(iteration) if rolling.get() and iteration.limit != 1 else unrolled(iteration)


def _reversed_if(backwards: int, x: Tensor) -> Tensor:
    return slice_along(x, 0, span(x.shape[0] - 1, -1, -1)) if backwards else x


@operator("If", since=1)
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    return then_branch() if condition else else_branch()


@operator("Loop", since=1)
def loop(
    trip_count: Tensor | None = None, condition: Tensor | None = None, *carried: Any, body: Subgraph
) -> tuple[Any, ...]:
    true = constant(True, BOOL)
    (limit,) = [None] if trip_count is None else integers(trip_count)
    if (limit is not None and limit <= 0) or (condition is not None and not condition):
        empties = body.empty_outputs(constant(0, INT64), true, *carried)
        return *carried, *empties[1 + len(carried) :]
    is_plain_for = condition is None and trip_count is not None  # which ignores the body's verdict
    entering = true if condition is None else constant(np.ones(condition.shape, BOOL))

    def apply(run: Callable[..., Any], number: Tensor, states: Sequence[Any]) -> Sequence[Any]:
        going, *results = run(number, entering, *states)
        return true if is_plain_for else going, *results

    states, stacks = _run(Iteration(body, apply, limit, carried))
    return *states, *stacks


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

    def apply(run: Callable[..., Any], _: Tensor, given: Sequence[Any]) -> Sequence[Any]:
        return constant(True, BOOL), *run(*given)

    results = _run(Iteration(body, apply, rounds, states, sequences))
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
