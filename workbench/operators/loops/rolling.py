"""Makes a rolled loop of a Loop or a Scan."""

from collections.abc import Sequence
from typing import Any

from workbench.arrays import INT64
from workbench.operators.lazy_sequences import extended
from workbench.operators.loops.iteration import Iteration, Results
from workbench.operators.loops.traced_round import traced_round
from workbench.operators.loops.trip_counts import MAX_TABULATED, counters_of, trip_count
from workbench.operators.mode import mode
from workbench.primitives.loops.rolled import replayed, scan
from workbench.primitives.tensor import Tensor, constant


def rolled(iteration: Iteration) -> Results:
    one = traced_round(iteration)
    counters = counters_of(one)
    rounds = trip_count(one, counters, iteration.limit)
    # As a sequence, a counter lets what depends on it be done for all rounds at once.
    counters = counters if rounds <= MAX_TABULATED else {}
    sequences = {**one.sequences, **{x: counter.values(rounds) for x, counter in counters.items()}}
    states = [x for x in one.first if x not in counters]

    def step(old: Sequence[Tensor], elements: Sequence[Tensor]) -> tuple[Any, Any]:
        given = dict(zip([*states, *sequences], [*old, *elements], strict=True))
        results = replayed([*(one.next[x] for x in states), *one.outputs], given)
        return results[: len(states)], results[len(states) :]

    last, stacks = scan(step, [one.first[x] for x in states], [*sequences.values()], rounds)
    ends = {x: counter.after(constant(rounds, INT64)) for x, counter in counters.items()}
    ends.update(zip(states, last, strict=True))
    mode().statistics.update((source, ends[x]) for source, x in one.statistics.items())
    finals = [
        ends.get(x, x) if isinstance(x, Tensor) else extended(start, stacks.pop())
        for x, start in zip(one.carried[::-1], iteration.initial[::-1], strict=True)
    ]
    return finals[::-1], stacks
