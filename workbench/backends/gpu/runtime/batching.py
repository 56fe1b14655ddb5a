"""Gathers independent dispatches of one shader, such as the updates of all parameters."""

from collections.abc import Container, Hashable, Sequence

from workbench.backends.gpu.codegen.shader import Dispatch
from workbench.compiler.plan import LoopEnd, PlanStep
from workbench.compiler.views import Buffer
from workbench.sizes.arithmetic import current

# A step that runs sooner holds its result for longer.
_SMALL_BYTES = 64 << 10


def batched(steps: Sequence[PlanStep], entries: Container[Buffer]) -> list[list[PlanStep]]:
    """A step joins an earlier batch, if all that it has to wait for comes before that."""
    in_loops = {
        inner
        for index, step in enumerate(steps)
        if isinstance(step.action, LoopEnd)
        for inner in range(index - step.action.steps, index)
    }
    batches: list[list[PlanStep]] = []
    latest: dict[Hashable, int] = {}
    last_use: dict[Buffer, int] = {}
    last_write: dict[Buffer, int] = {}
    last_check = 0
    for index, step in enumerate(steps):
        place, action = len(batches), step.action
        if not isinstance(action, Dispatch) or index in in_loops:
            latest.clear()
        else:
            used, written = {x.buffer for x in step.views()}, {x.buffer for x in action.written}
            waits = [
                *(last_write.get(x, -1) for x in used),
                *(last_use.get(x, -1) for x in written),
            ]
            waits += [last_check - 1] if action.checks else []  # checks keep their order
            is_light = all(x in entries or current(x.nbytes) <= _SMALL_BYTES for x in written)
            if action.batches and is_light and latest.get(action.body, -1) > max(waits, default=-1):
                place = latest[action.body]
            latest[action.body] = place
            last_check = place if action.checks else last_check
            last_use.update({x: max(place, last_use.get(x, -1)) for x in used})
            last_write.update(dict.fromkeys(written, place))
        if place == len(batches):
            batches.append([])
        batches[place].append(step)
    return batches
