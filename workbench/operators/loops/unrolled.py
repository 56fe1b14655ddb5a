"""Runs a loop round by round, from Python."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from itertools import count
from typing import Any, TypeAlias

from workbench.arrays import INT64
from workbench.interrupts import raise_lost_interrupt, recovering_interrupts
from workbench.limits import require_memory
from workbench.operators.loops.iteration import Iteration, Results
from workbench.operators.mode import current_mode, mode
from workbench.operators.registry import Subgraph
from workbench.primitives.indexing import gather
from workbench.primitives.movement import stack
from workbench.primitives.tensor import Tensor, constant, require_tensors, setting, tracing

RoundRunner: TypeAlias = Callable[[Subgraph], Callable[..., tuple[Any, ...]]]

round_runner: ContextVar[RoundRunner | None] = ContextVar("round_runner", default=None)
"""Gives an eager run a faster way to call a body."""


@recovering_interrupts()
def unrolled(iteration: Iteration) -> Results:
    body, apply, limit, states, sequences = iteration
    runner = None if tracing.get() else round_runner.get()
    run_body = runner(body) if runner else body
    outer, rows = mode(), list[Sequence[Tensor]]()
    key = outer.loop_key()
    for index in count():
        raise_lost_interrupt()
        number = constant(index, INT64)
        elements = [gather(x, number, 0) for x in sequences]
        with setting(current_mode, outer.in_round(key, number)):
            going, *results = apply(run_body, number, [*states, *elements])
        states, row = results[: len(states)], results[len(states) :]
        if row:
            rows.append(row)
            require_tensors(len(row))
            require_memory(sum(x.value.nbytes for x in row if x.value is not None), "A round")
        if index + 1 == limit or not going:
            break
    return states, [stack(column, 0) for column in zip(*rows, strict=True)]
