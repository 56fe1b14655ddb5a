"""Traces a loop's body once, on placeholders, and finds out what it carries from round to round."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from workbench.arrays import INT64
from workbench.errors import WorkbenchError
from workbench.operators.lazy_sequences import Growing
from workbench.operators.loops.iteration import Iteration
from workbench.operators.mode import current_mode, mode
from workbench.primitives.loops.rolled import like, replayed
from workbench.primitives.tensor import Tensor, ValueNeeded, constant, setting


class _Statistics(dict[Tensor, Tensor]):
    """Running statistics are states too, of which each shows when the body first reads it."""

    def __init__(self) -> None:
        self.placeholders: dict[Tensor, Tensor] = {}

    def get(self, key: Tensor, _: object = None) -> Tensor:
        return self[key] if key in self else self.placeholders.setdefault(key, like(key))


@dataclass(frozen=True)
class TracedRound:
    """Its tables go by placeholder. The round's number is a state like any other."""

    first: Mapping[Tensor, Tensor]
    next: Mapping[Tensor, Tensor]
    sequences: Mapping[Tensor, Tensor]
    going: Tensor
    outputs: Sequence[Tensor]
    """Those that the body declares, and then what it appends to each sequence among its states."""
    carried: Sequence[Tensor | Growing]
    """For each of the loop's own states: its placeholder, or its value if that never changes."""
    statistics: Mapping[Tensor, Tensor]
    """The placeholder of each running statistic that moves."""

    def without_fixed_states(self) -> TracedRound:
        """So that what is computed from them folds, or is done before the loop."""
        fixed = {x: self.first[x] for x, successor in self.next.items() if successor is x}
        states = [x for x in self.first if x not in fixed]
        going, *rest = replayed([self.going, *(self.next[x] for x in states), *self.outputs], fixed)
        return replace(
            self,
            first={x: self.first[x] for x in states},
            next=dict(zip(states, rest, strict=False)),
            going=going,
            outputs=rest[len(states) :],
            carried=[fixed.get(x, x) if isinstance(x, Tensor) else x for x in self.carried],
        )


def traced_round(iteration: Iteration) -> TracedRound:
    """Raises `ValueNeeded` if one trace does not hold for all rounds."""
    body, apply, _, initial, sequences = iteration
    number, outer, moved = Tensor((), INT64), mode(), _Statistics()
    blanks = [Growing() if isinstance(x, list) else like(_numeric(x)) for x in initial]
    elements = {like(_numeric(x), 1): x for x in sequences}
    inner = outer.in_round(outer.loop_key(), number)
    try:
        with setting(current_mode, replace(inner, statistics=moved) if outer.trains else inner):
            going, *results = apply(body, number, [*blanks, *elements])
    except WorkbenchError:  # the very values may get past it, or else they word the error
        raise ValueNeeded from None

    first, successors, appended = {number: constant(0, INT64)}, {number: number + 1}, []
    for blank, start, successor in zip(blanks, initial, results, strict=False):
        if isinstance(blank, Growing):
            appended.append(blank.added_by(successor))
        else:
            first[blank], successors[blank] = start, successor
    statistics = {}
    for key, blank in moved.placeholders.items():
        source = first[key] if successors.get(key) is key else key
        if source.serial > number.serial and not source.is_constant:  # another in each round
            raise ValueNeeded
        first[blank], successors[blank] = outer.statistics.get(source, source), moved.get(key)
        if key in moved:
            statistics[source] = blank
    if len(results) < len(blanks) or _numeric(going).size != 1:
        raise ValueNeeded
    if any((x.shape, x.dtype) != (_numeric(y).shape, y.dtype) for x, y in successors.items()):
        raise ValueNeeded
    outputs = [*map(_numeric, [*results[len(blanks) :], *appended])]
    whole = TracedRound(first, successors, elements, going, outputs, blanks, statistics)
    return whole.without_fixed_states()


def _numeric(value: Any) -> Tensor:
    if not isinstance(value, Tensor) or value.dtype.hasobject:
        raise ValueNeeded
    return value
