"""A loop that stays rolled, so that neither its trace nor its plan grows with its rounds.

Its results are read from it afterwards, by `Stacked` and `Final`. So it stores just what is asked
for, and differentiation can ask for more.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from math import inf

import numpy.typing as npt

from workbench.arrays import FLOAT32, INT64, Array, DType, Shape
from workbench.primitives.elementwise import cast
from workbench.primitives.loops.hoisting import for_all_rounds
from workbench.primitives.movement import reshape, stack, unstack
from workbench.primitives.tensor import (
    Origin,
    Primitive,
    ShapeError,
    Tensor,
    ancestry,
    constant,
    current_node,
    operands_of,
    setting,
)

rolling: ContextVar[bool] = ContextVar("rolling", default=False)
"""Whether loops stay rolled. They unroll in eager runs, and in traces that are made to be read."""

Round = Callable[[Sequence[Tensor], Sequence[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]
"""From the states and this round's elements to the next states and any outputs."""


@dataclass(frozen=True, eq=False)
class Body:
    """One round, as a trace of its own. All its placeholders are listed here."""

    states: Sequence[Tensor]
    elements: Sequence[Tensor]
    captures: Sequence[Tensor]
    """They stand for what is the same in every round."""
    next_states: Sequence[Tensor]

    @property
    def placeholders(self) -> list[Tensor]:
        return [*self.states, *self.elements, *self.captures]


class _Unevaluated(Primitive):
    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        raise NotImplementedError("a rolled loop is run by its back end")


@dataclass(frozen=True, eq=False)
class RolledLoop(_Unevaluated):
    """Its operands go with the body's placeholders. A sequence's first axis is the rounds."""

    body: Body
    rounds: int
    backwards: bool
    going: Tensor | None = None
    """An int64 state that ends the loop early once it is zero. Only `count_rounds` has one."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return (), FLOAT32


@dataclass(frozen=True, eq=False)
class LoopResult(_Unevaluated):
    inner: Tensor

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return self.inner.shape, self.inner.dtype


class Final(LoopResult):
    """A state after the last round."""


class Stacked(LoopResult):
    """A tensor of the body, from every round, in the order of the sequences."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return (loop_of(inputs[0]).rounds, *self.inner.shape), self.inner.dtype


def loop_of(tensor: Tensor) -> RolledLoop:
    assert tensor.origin
    assert isinstance(tensor.origin.primitive, RolledLoop)
    return tensor.origin.primitive


def with_bodies(trace: Sequence[Tensor]) -> list[Tensor]:
    """A trace, and all that its loops compute for it."""
    primitives = [x.origin.primitive for x in trace if x.origin]
    inner = [x.inner for x in primitives if isinstance(x, LoopResult)]
    inner += [y for x in primitives if isinstance(x, RolledLoop) for y in x.body.next_states]
    return [*trace, *with_bodies(ancestry(inner))] if inner else [*trace]


def scan(
    step: Round,
    initial: Sequence[Tensor],
    sequences: Sequence[Tensor],
    rounds: int,
    *,
    backwards: bool = False,
) -> tuple[list[Tensor], list[Tensor]]:
    """The last states, and each output of all the rounds, of which there is at least one."""
    if not (rolling.get() and rounds > 1):
        states, rows, order = initial, [], slice(None, None, -1 if backwards else 1)
        for elements in list(zip(*(unstack(x, 0) for x in sequences), strict=True))[order]:
            states, row = step(states, elements)
            rows.append(row)
        return list(states), [stack(column, 0) for column in zip(*rows[order], strict=True)]
    loop, outputs = roll(step, initial, sequences, rounds, backwards, hoisting=True)
    return [Final(x)(loop) for x in loop_of(loop).body.states], [stacked(loop, y) for y in outputs]


def count_rounds(
    step: Callable[[Sequence[Tensor]], tuple[Tensor, Sequence[Tensor]]],
    initial: Sequence[Tensor],
    most: int,
) -> Tensor:
    """How often `step` runs, from once to `most` times. It gives whether to go on, and the states.

    Nothing is stored on the way, so this needs no bound on the count.
    """

    def counting(states: Sequence[Tensor], _: object) -> tuple[list[Tensor], list[Tensor]]:
        going, others = step(states[2:])
        return [states[0] + 1, cast(reshape(going, ()), INT64), *others], []

    start = [constant(0, INT64), constant(1, INT64), *initial]
    loop, _ = roll(counting, start, [], most, backwards=False)
    count, going, *_ = (rolled := loop_of(loop)).body.states
    loop.origin = Origin(replace(rolled, going=going), operands_of(loop))
    return Final(count)(loop)


def like(x: Tensor, axes: int = 0) -> Tensor:
    return Tensor(x.shape[axes:], x.dtype)


def roll(
    step: Round,
    initial: Sequence[Tensor],
    sequences: Sequence[Tensor],
    rounds: int,
    backwards: bool,
    *,
    hoisting: bool = False,
) -> tuple[Tensor, list[Tensor]]:
    states, elements = [like(x) for x in initial], [like(x, 1) for x in sequences]
    began = Tensor((), FLOAT32).serial
    next_states, outputs = step(states, elements)
    if [(x.shape, x.dtype) for x in states] != [(x.shape, x.dtype) for x in next_states]:
        raise ShapeError("a state changes its shape from round to round")

    # Whatever does not depend on the round stays outside.
    roots, varying = [*next_states, *outputs], {*states, *elements}
    per_round = dict(zip(elements, sequences, strict=True))
    for tensor in ancestry(roots, stop=lambda x: x.serial < began):
        if moving := varying.intersection(operands_of(tensor)):
            varying.add(tensor)
            is_free = hoisting and moving <= per_round.keys()
            if is_free and (whole := for_all_rounds(tensor, per_round)) is not None:
                per_round[tensor] = whole
    reached = ancestry(roots, stop=lambda x: x not in varying or x in per_round)
    taken = {x: like(x) for x in reached if x in per_round}
    captures = {x: like(x) for x in reached if x not in varying and not x.is_constant}
    closed = replayed(roots, taken | captures)
    body = Body(states, [*taken.values()], [*captures.values()], closed[: len(states)])
    operands = *initial, *(per_round[x] for x in taken), *captures
    loop = Tensor((), FLOAT32, origin=Origin(RolledLoop(body, rounds, backwards), operands))
    return loop, closed[len(states) :]


def replayed(roots: Sequence[Tensor], replacements: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """The roots, computed from other tensors. What does not depend on those stays as it is."""
    new, oldest = dict(replacements), min((x.serial for x in replacements), default=inf)
    for tensor in ancestry(roots, stop=lambda x: x in replacements or x.serial < oldest):
        if tensor.origin and tensor not in new and not new.keys().isdisjoint(operands_of(tensor)):
            primitive, inputs = (
                tensor.origin.primitive,
                [new.get(x, x) for x in operands_of(tensor)],
            )
            with setting(current_node, tensor.node):
                if all(x.is_folded for x in inputs) and not isinstance(primitive, RolledLoop):
                    new[tensor] = primitive(*inputs)
                else:
                    origin = Origin(primitive, tuple(inputs))
                    new[tensor] = Tensor(tensor.shape, tensor.dtype, origin=origin)
    return [new.get(x, x) for x in roots]


def stacked(loop: Tensor, inner: Tensor) -> Tensor:
    body = loop_of(loop).body
    sequences = dict(zip(body.elements, operands_of(loop)[len(body.states) :], strict=False))
    return sequences[inner] if inner in sequences else Stacked(inner)(loop)
