"""A loop that stays rolled, and the reverse loop that is its gradient.

Its results are read from it afterwards, by `Stacked` and `Final`. So it stores just what is asked
for, and differentiation can ask for more.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass

import numpy.typing as npt

from workbench.arrays import FLOAT32, Array, DType, Shape, is_float
from workbench.primitives.elementwise import add
from workbench.primitives.linear import Matmul, as_rows
from workbench.primitives.movement import Transpose, full, stack, unstack
from workbench.primitives.reductions import Sum
from workbench.primitives.tensor import (
    Origin,
    Primitive,
    ShapeError,
    Tensor,
    ancestry,
    operands_of,
    setting,
)

rolling: ContextVar[bool] = ContextVar("rolling", default=False)
"""Whether a back end will run this trace, and it is no loop's body. Other traces unroll."""

Round = Callable[[Sequence[Tensor], Sequence[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]
"""From the states and this round's elements to the next states and any outputs."""
Differentiate = Callable[[Mapping[Tensor, Tensor], Sequence[Tensor]], Sequence[Tensor]]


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
    return [*trace, *ancestry(inner)]


def can_roll(rounds: int) -> bool:
    return rolling.get() and rounds > 1


def scan(
    step: Round,
    initial: Sequence[Tensor],
    sequences: Sequence[Tensor],
    rounds: int,
    *,
    backwards: bool = False,
) -> tuple[list[Tensor], list[Tensor]]:
    """The last states, and each output of all the rounds, of which there is at least one."""
    if not can_roll(rounds):
        states, rows, order = initial, [], slice(None, None, -1 if backwards else 1)
        for elements in list(zip(*(unstack(x, 0) for x in sequences), strict=True))[order]:
            states, row = step(states, elements)
            rows.append(row)
        return list(states), [stack(column, 0) for column in zip(*rows[order], strict=True)]
    loop, outputs = _rolled(step, initial, sequences, rounds, backwards)
    return [Final(x)(loop) for x in loop_of(loop).body.states], [_stacked(loop, y) for y in outputs]


def _like(x: Tensor, axes: int = 0) -> Tensor:
    return Tensor(x.shape[axes:], x.dtype)


def _rolled(
    step: Round,
    initial: Sequence[Tensor],
    sequences: Sequence[Tensor],
    rounds: int,
    backwards: bool,
) -> tuple[Tensor, list[Tensor]]:
    states, elements = [_like(x) for x in initial], [_like(x, 1) for x in sequences]
    began = Tensor((), FLOAT32).serial
    with setting(rolling, False):
        next_states, outputs = step(states, elements)
    if [(x.shape, x.dtype) for x in states] != [(x.shape, x.dtype) for x in next_states]:
        raise ShapeError("a state changes its shape from round to round")

    # Whatever does not depend on the round stays outside.
    roots, varying = [*next_states, *outputs], {*states, *elements}
    for tensor in ancestry(roots, stop=lambda x: x.serial < began):
        varying.update(() if varying.isdisjoint(operands_of(tensor)) else [tensor])
    reached = ancestry(roots, stop=lambda x: x not in varying)
    captures = {x: _like(x) for x in reached if x not in varying and not x.is_constant}
    closed = _replayed(roots, captures)
    body = Body(states, elements, list(captures.values()), closed[: len(states)])
    origin = Origin(RolledLoop(body, rounds, backwards), (*initial, *sequences, *captures))
    return Tensor((), FLOAT32, origin=origin), closed[len(states) :]


def _replayed(roots: Sequence[Tensor], replacements: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """The roots, computed from other tensors."""
    new = dict(replacements)
    for tensor in ancestry(roots, stop=replacements.__contains__):
        if tensor.origin and tensor not in new and not tensor.is_folded:
            primitive, inputs = tensor.origin
            origin = Origin(primitive, tuple(new.get(x, x) for x in inputs))
            new[tensor] = copy = Tensor(tensor.shape, tensor.dtype, origin=origin)
            copy.node = tensor.node
    return [new.get(x, x) for x in roots]


def _stacked(loop: Tensor, inner: Tensor) -> Tensor:
    body = loop_of(loop).body
    sequences = dict(zip(body.elements, operands_of(loop)[len(body.states) :], strict=False))
    return sequences[inner] if inner in sequences else Stacked(inner)(loop)


def loop_gradients(
    loop: Tensor,
    grads: Mapping[LoopResult, Tensor],
    affected: Container[Tensor],
    differentiate: Differentiate,
) -> Iterable[tuple[Tensor, Tensor]]:
    """The loop's operands with their gradients, given those of its results."""
    forward = loop_of(loop)
    body, outer = forward.body, dict(zip(forward.body.placeholders, operands_of(loop), strict=True))
    carried = [
        (x, y) for x, y in zip(body.states, body.next_states, strict=True) if is_float(x.dtype)
    ]
    wanted = [x for x in (*body.elements, *body.captures) if outer[x] in affected]
    finals = {x: full(x.shape, 0, x.dtype) for x, _ in carried}
    stacks: dict[Tensor, Tensor] = {}
    for result, grad in grads.items():
        if isinstance(result, Final):
            finals[result.inner] = grad
        else:
            stacks[result.inner] = stacks[result.inner] + grad if result.inner in stacks else grad

    # One round's gradient, from placeholders for what comes in, and from the forward round.
    computed_forward = set(ancestry([*body.next_states, *stacks])) | {*body.states, *body.elements}
    carried_grads = [_like(x) for x, _ in carried]
    sequences = {_like(inner): grad for inner, grad in stacks.items()}
    seeds: dict[Tensor, Tensor] = {}
    for inner, seed in zip(
        [*(y for _, y in carried), *stacks], [*carried_grads, *sequences], strict=True
    ):
        seeds[inner] = seeds[inner] + seed if inner in seeds else seed
    found = differentiate(seeds, [*(x for x, _ in carried), *wanted])

    def is_stored(x: Tensor) -> bool:
        """A view is taken again of what it is a view of."""
        is_view = x.origin is not None and x.origin.primitive.selects
        return x in computed_forward and not (is_view or x.is_constant or x in body.captures)

    for tensor in ancestry(found, stop=is_stored):
        if is_stored(tensor):
            sequences[tensor] = _stacked(loop, tensor)

    def step(
        states: Sequence[Tensor], elements: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        pairs = zip([*carried_grads, *sequences], [*states, *elements], strict=True)
        own = _replayed(found, {x: outer[x] for x in body.captures} | dict(pairs))
        return own[: len(carried)], own[len(carried) :]

    reverse, outputs = _rolled(
        step, [*finals.values()], [*sequences.values()], forward.rounds, not forward.backwards
    )
    for (x, _), state in zip(carried, loop_of(reverse).body.states, strict=True):
        if outer[x] in affected:
            yield outer[x], Final(state)(reverse)
    for x, grad in zip(wanted, outputs, strict=True):
        yield outer[x], _total(reverse, grad) if x in body.captures else _stacked(reverse, grad)


def _total(loop: Tensor, term: Tensor) -> Tensor:
    """Over all rounds. A weight's many thin products become one."""
    primitive, operands = term.origin or (None, ())
    if primitive is add and all(x.shape == term.shape for x in operands):
        return _total(loop, operands[0]) + _total(loop, operands[1])
    if isinstance(primitive, Matmul) and term.ndim == 2:
        a, b = operands
        if a.origin and a.origin.primitive == Transpose((1, 0)):
            return as_rows(_stacked(loop, operands_of(a)[0])).T @ as_rows(_stacked(loop, b))
    return Sum.of(_stacked(loop, term), [0])
