"""Reads a Loop as a scan: which of its states only count or never change, and how long it runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.arrays import BOOL, INT64, Array, is_integer
from workbench.operators.registry import Subgraph
from workbench.primitives import elementwise as ew
from workbench.primitives.folding import positions
from workbench.primitives.loops.rolled import like, rolling
from workbench.primitives.movement import Reshape, reshape
from workbench.primitives.tensor import (
    Primitive,
    Tensor,
    ValueNeeded,
    ancestry,
    constant,
    evaluate_in_numpy,
    operands_of,
    setting,
)
from workbench.sizes.arithmetic import late

MAX_ROUNDS = 1 << 24
"""Exporters write a while loop as a for loop that would never end."""


class LoopCounter(NamedTuple):
    first: Tensor
    step: Tensor

    def after(self, rounds: Tensor) -> Tensor:
        return self.first + ew.cast(rounds, self.first.dtype) * self.step

    def values(self, rounds: int) -> Tensor:
        return self.after(positions(rounds, 0, 1 + self.first.ndim))


class CountedLoop(NamedTuple):
    """Both tables go by the position among the body's inputs, whose first is the round."""

    rounds: int
    counters: dict[int, LoopCounter]
    fixed: dict[int, Tensor]


def counted(
    body: Subgraph, limit: int | None, carried: Sequence[Tensor], *, has_condition: bool
) -> CountedLoop:
    """Raises `ValueNeeded` if only running the loop can tell when it ends."""
    given = [constant(0, INT64), constant(True, BOOL), *carried]
    blanks = [x if i == 1 else like(x) for i, x in enumerate(given)]
    with setting(rolling, False):
        successors = [blanks[0] + 1, *body(*blanks)]
    pairs = list(enumerate(zip(blanks, successors, strict=False)))
    fixed = {i: given[i] for i, (old, new) in pairs if new is old or i == 1}
    known = {blanks[i]: x for i, x in fixed.items()}
    counters = {}
    for i, (old, new) in pairs:
        is_sum = isinstance(new, Tensor) and new.origin and new.origin.primitive is ew.add
        if is_sum and is_integer(old.dtype) and old.size == 1 and given[i].is_folded:
            steps = [known.get(x, x) for x in operands_of(new) if x is not old]
            if len(steps) == 1 and steps[0].is_folded and new.shape == old.shape:
                counters[i] = LoopCounter(given[i], reshape(steps[0], old.shape))
    most = MAX_ROUNDS + 1 if limit is None or limit > MAX_ROUNDS else limit
    if has_condition:
        moving = {blanks[i]: counter for i, counter in counters.items()}
        most = _until_false(successors[1], moving, known, most)
    if most > MAX_ROUNDS:
        raise ValueNeeded
    return CountedLoop(most, counters, fixed)


_Formula = tuple[tuple[Primitive | None, Any, Any], ...]
"""For each value: a primitive and its operands' numbers, or a first value and a step."""


def _until_false(
    condition: Tensor, counters: dict[Tensor, LoopCounter], known: dict[Tensor, Tensor], most: int
) -> int:
    trace = ancestry([condition], stop=lambda x: x.is_folded)
    numbers = {x: number for number, x in enumerate(trace)}
    formula: list[Any] = []
    for tensor in trace:
        x = known.get(tensor, tensor)
        if x.size != 1:
            raise ValueNeeded
        if x in counters:
            formula.append((None, *(y.late or y.value for y in counters[x])))
        elif x.is_folded:
            formula.append((None, x.late or x.value, None))
        elif x is tensor and x.origin and isinstance(x.origin.primitive, ew.Elementwise | Reshape):
            formula.append((x.origin.primitive, tuple(numbers[y] for y in x.origin.inputs), None))
        else:
            raise ValueNeeded
    return _first_false(tuple(formula), most)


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
