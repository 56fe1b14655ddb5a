"""The gradient of a rolled loop is a loop the other way, over what the first one stored."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence

from workbench.arrays import is_float
from workbench.primitives.elementwise import add
from workbench.primitives.linear import Matmul, as_rows
from workbench.primitives.loops.rolled import (
    Final,
    LoopResult,
    like,
    loop_of,
    replayed,
    roll,
    stacked,
)
from workbench.primitives.movement import Transpose, full
from workbench.primitives.reductions import Sum
from workbench.primitives.tensor import (
    Tensor,
    ancestry,
    operands_of,
)

Differentiate = Callable[[Mapping[Tensor, Tensor], Sequence[Tensor]], Sequence[Tensor]]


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
    carried_grads = [like(x) for x, _ in carried]
    sequences = {like(inner): grad for inner, grad in stacks.items()}
    seeds: dict[Tensor, Tensor] = {}
    for inner, seed in zip(
        [*(y for _, y in carried), *stacks], [*carried_grads, *sequences], strict=True
    ):
        seeds[inner] = seeds[inner] + seed if inner in seeds else seed
    found = differentiate(seeds, [*(x for x, _ in carried), *wanted])

    def is_stored(x: Tensor) -> bool:
        """A view is taken again of what it is a view of. An inner loop does not run again."""
        if x.origin and isinstance(x.origin.primitive, LoopResult):
            return x.origin.inputs[0] in computed_forward
        is_view = x.origin is not None and x.origin.primitive.selects
        return x in computed_forward and not (is_view or x.is_constant or x in body.captures)

    for tensor in ancestry(found, stop=is_stored):
        if is_stored(tensor):
            sequences[tensor] = stacked(loop, tensor)

    def step(
        states: Sequence[Tensor], elements: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        pairs = zip([*carried_grads, *sequences], [*states, *elements], strict=True)
        own = replayed(found, {x: outer[x] for x in body.captures} | dict(pairs))
        return own[: len(carried)], own[len(carried) :]

    reverse, outputs = roll(
        step, [*finals.values()], [*sequences.values()], forward.rounds, not forward.backwards
    )
    for (x, _), state in zip(carried, loop_of(reverse).body.states, strict=True):
        if outer[x] in affected:
            yield outer[x], Final(state)(reverse)
    for x, grad in zip(wanted, outputs, strict=True):
        yield outer[x], _total(reverse, grad) if x in body.captures else stacked(reverse, grad)


def _total(loop: Tensor, term: Tensor) -> Tensor:
    """Over all rounds. A weight's many thin products become one."""
    primitive, operands = term.origin or (None, ())
    if primitive is add and all(x.shape == term.shape for x in operands):
        return _total(loop, operands[0]) + _total(loop, operands[1])
    if isinstance(primitive, Matmul) and term.ndim == 2:
        a, b = operands
        if a.origin and a.origin.primitive == Transpose((1, 0)):
            return as_rows(stacked(loop, operands_of(a)[0])).T @ as_rows(stacked(loop, b))
    return Sum.of(stacked(loop, term), [0])
