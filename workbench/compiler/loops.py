"""Lowers a rolled loop: its body is a program whose stores move on in each round."""

from collections.abc import Callable, Sequence

from workbench.compiler.plan import Plan
from workbench.compiler.program import Program
from workbench.compiler.views import View
from workbench.primitives.loops.rolled import Final, LoopResult, loop_of
from workbench.primitives.movement import ranges_along
from workbench.primitives.tensor import Tensor, operands_of
from workbench.sizes.arithmetic import span


def lower_loop(
    plan: Plan, loop: Tensor, results: Sequence[Tensor], lower_body: Callable[[Program], None]
) -> None:
    """Gives a view to each of the `results`, which are all that is read from the loop."""
    rolled = loop_of(loop)
    body, rounds, backwards = rolled.body, rolled.rounds, rolled.backwards
    outer = dict(zip(body.placeholders, map(plan.view, operands_of(loop)), strict=True))
    read = {x: x.origin.primitive for x in results if x.origin}
    inner = {x: what.inner for x, what in read.items() if isinstance(what, LoopResult)}
    stacked = {inner[x]: x for x in results if not isinstance(read[x], Final)}
    stacks: dict[Tensor, View] = {}
    finals: dict[Tensor, View] = {}
    stores: dict[Tensor, Tensor] = {}
    updates: dict[Tensor, Tensor] = {}

    def cursor(view: View) -> View:
        return view.cursor(rounds, plan.depth, backwards=backwards)

    def store(value: Tensor, stack: View) -> None:
        stores[entry := Tensor(value.shape, value.dtype)] = value
        plan.views[entry], stacks[value] = cursor(stack), stack

    for state, successor in zip(body.states, body.next_states, strict=True):
        if state in stacked or successor in stacked:
            # With one entry more, each round reads where the one before it wrote.
            history = View.fresh((rounds + 1, *state.shape), state.dtype)
            way = -1 if backwards else 1
            before, after = (_rows(history, first, rounds) for first in (0, 1)[::way])
            first, finals[state] = (
                _rows(history, i, 1).split(state.shape) for i in (0, rounds)[::way]
            )
            plan.views[state], stacks[state] = cursor(before), before
            store(successor, after)
        else:
            first = finals[state] = plan.views[state] = View.fresh(state.shape, state.dtype)
            updates[state] = successor
        plan.copy(outer[state], first)
    for value, result in stacked.items():
        if value not in stacks:
            store(value, plan.allocate(result, dense=False))
    plan.views.update((x, cursor(outer[x])) for x in body.elements)
    plan.views.update((x, outer[x]) for x in body.captures)

    changing = [*(outer[x] for x in body.elements), *stacks.values(), *finals.values()]
    going = None if rolled.going is None else plan.views[rolled.going]
    with plan.loop(rounds, [outer[x] for x in body.captures], changing, going):
        lower_body(Program({}, stores=stores, updates=updates))
    for result, value in inner.items():
        plan.views[result] = (finals if isinstance(read[result], Final) else stacks)[value]


def _rows(view: View, first: int, count: int) -> View:
    return view.sliced(ranges_along(view.shape, 0, span(first, first + count)))
