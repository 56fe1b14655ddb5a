"""Finds how many rounds a loop has: by arithmetic where that will do, or else by running it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.arrays import INT64, Array, is_integer
from workbench.operators.loops.traced_round import TracedRound
from workbench.operators.operands import integers
from workbench.primitives import elementwise as ew
from workbench.primitives.folding import positions
from workbench.primitives.loops.rolled import count_rounds, replayed
from workbench.primitives.movement import Reshape, reshape
from workbench.primitives.tensor import (
    Primitive,
    Tensor,
    ValueNeeded,
    ancestry,
    evaluate_in_numpy,
    operands_of,
)
from workbench.sizes.arithmetic import late

MAX_TABULATED = 1 << 24
"""Up to so many rounds, a counter's values are worth listing."""

_ENDLESS = int(np.iinfo(INT64).max)


class LoopCounter(NamedTuple):
    first: Tensor
    step: Tensor

    def after(self, rounds: Tensor) -> Tensor:
        return self.first + ew.cast(rounds, self.first.dtype) * self.step

    def values(self, rounds: int) -> Tensor:
        return self.after(positions(rounds, 0, 1 + self.first.ndim))


def counters_of(one: TracedRound) -> dict[Tensor, LoopCounter]:
    """The states that begin at a known integer, and add another in each round."""
    counters = {}
    for old, new in one.next.items():
        is_sum = new.origin and new.origin.primitive is ew.add
        if is_sum and is_integer(old.dtype) and old.size == 1 and one.first[old].is_folded:
            steps = [x for x in operands_of(new) if x is not old]
            if len(steps) == 1 and steps[0].is_folded and old in operands_of(new):
                counters[old] = LoopCounter(one.first[old], reshape(steps[0], old.shape))
    return counters


def trip_count(one: TracedRound, counters: Mapping[Tensor, LoopCounter], limit: int | None) -> int:
    always = one.going.is_constant and bool(one.going)
    if limit is None and always:
        raise ValueNeeded  # round by round, what it collects at least ends it at the memory limit
    if one.sequences:
        assert limit is not None
        return limit
    most = _ENDLESS if limit is None else limit
    if formula := _formula_of(one.going, counters):
        bounded = min(most, MAX_TABULATED + 1)
        rounds = bounded if always else _first_false(formula, bounded)
        if rounds <= MAX_TABULATED:
            return rounds
    (rounds,) = integers(_by_running(one, most))
    return rounds


def _by_running(one: TracedRound, most: int) -> Tensor:
    """Only the states that the condition depends on take part."""
    oldest, states, roots = min(x.serial for x in one.first), list[Tensor](), [one.going]
    while roots:
        trace = ancestry(roots, stop=lambda x: x.serial < oldest)
        states += (found := [x for x in trace if x in one.first and x not in states])
        roots = [one.next[x] for x in found]

    def step(old: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        given = dict(zip(states, old, strict=True))
        going, *new = replayed([one.going, *(one.next[x] for x in states)], given)
        return going, new

    return count_rounds(step, [one.first[x] for x in states], most)


_Formula = tuple[tuple[Primitive | None, Any, Any], ...]
"""For each value: a primitive and its operands' numbers, or a first value and a step."""


def _formula_of(condition: Tensor, counters: Mapping[Tensor, LoopCounter]) -> _Formula | None:
    """If it follows from counters, constants and sizes."""
    trace = ancestry([condition], stop=lambda x: x.is_folded)
    numbers = {x: number for number, x in enumerate(trace)}
    formula: list[Any] = []
    for x in trace:
        if x.size != 1:
            return None
        if x in counters:
            formula.append((None, *(y.late or y.value for y in counters[x])))
        elif x.is_folded:
            formula.append((None, x.late or x.value, None))
        elif x.origin and isinstance(x.origin.primitive, ew.Elementwise | Reshape):
            formula.append((x.origin.primitive, tuple(numbers[y] for y in x.origin.inputs), None))
        else:
            return None
    return tuple(formula)


@late
def _first_false(formula: _Formula, most: int) -> int:
    """Tries many rounds at once, and then more."""
    count = 256
    while True:
        rounds = np.arange(min(count, most))
        values: list[Array] = []
        for primitive, first, step in formula:
            if primitive is None:
                moved = 0 if step is None else rounds.astype(first.dtype) * step.reshape(())
                values.append(first.reshape(()) if step is None else first.reshape(()) + moved)
            else:
                operands = [values[number] for number in first]
                is_view = isinstance(primitive, Reshape)
                values.append(operands[0] if is_view else evaluate_in_numpy(primitive, operands))
        ends = np.flatnonzero(~np.broadcast_to(values[-1], rounds.shape))
        if len(ends) or count >= most:
            return int(ends[0]) + 1 if len(ends) else most
        count *= 8
