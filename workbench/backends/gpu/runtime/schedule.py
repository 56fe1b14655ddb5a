"""A plan as the runtime needs it: in batches, and with its sizes as keys of a `Binding`."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

from workbench.arrays import DType, Shape
from workbench.backends.gpu.codegen.elements import words_per
from workbench.backends.gpu.codegen.shader import Dispatch
from workbench.backends.gpu.runtime.batching import batched
from workbench.compiler.plan import LoopEnd, NumpyCall, Plan, PlanStep
from workbench.compiler.views import Buffer, Cursor, View
from workbench.primitives.tensor import Primitive


class Elements(NamedTuple):
    """A view that may move with the rounds of loops. Its offset and its steps count words."""

    buffer: Buffer
    dtype: DType
    geometry: tuple[Shape, tuple[int, ...]]
    offset: int
    steps: Mapping[int, int]
    """From round to round, by the depth of the loop."""


class HostCall(NamedTuple):
    primitive: Primitive
    inputs: Sequence[Elements]
    output: Elements | None


class ShaderCall(NamedTuple):
    dispatch: Dispatch
    numbers: Sequence[int]
    """Its arguments, with 0 for each view, and then its iterations."""
    views: Mapping[int, Elements]
    written: Sequence[Buffer]
    explanation: HostCall | None


class Repetition(NamedTuple):
    body: "list[ScheduledStep]"
    rounds: int
    going: Elements | None


class ScheduledStep(NamedTuple):
    node: str
    name: str
    action: list[ShaderCall] | HostCall | Repetition


def root_of(buffer: Buffer) -> Buffer:
    return root_of(buffer.base) if isinstance(buffer, Cursor) else buffer


def in_words(size: int, dtype: DType) -> int:
    """Of a size in the host's bytes."""
    return size // dtype.itemsize * words_per(dtype)


class GpuSchedule:
    def __init__(
        self,
        plan: Plan,
        feeds: Sequence[View],
        entries: Container[Buffer],
        want: Callable[[Any], Any],
    ) -> None:
        self._want = want
        phases = plan.steps[: plan.commit_start], plan.steps[plan.commit_start :]
        early, late = (batched(steps, entries) for steps in phases)
        self.compute, self.commit = self._steps(early), self._steps(late)
        self.feeds = list(map(self._elements, feeds))
        self.results = {name: self._elements(view) for name, view in plan.results.items()}
        self.uses: list[list[View]] = [
            list(feeds),
            *([view for step in batch for view in step.views()] for batch in early + late),
            list(plan.results.values()),
        ]
        """What has to be in memory at once."""
        self.operands: list[list[Buffer]] = [
            [root_of(x.buffer) for x in step.action.args if isinstance(x, View)]
            for step in plan.steps
            if isinstance(step.action, Dispatch)
        ]
        """Of each dispatch."""

    def _steps(self, batches: Sequence[Sequence[PlanStep]]) -> list[ScheduledStep]:
        steps: list[ScheduledStep] = []
        starts: list[int] = []  # for each batch, how many steps there were before it
        for batch in batches:
            starts.append(len(steps))
            last, action = batch[-1], batch[-1].action
            name = last.name + f" ×{len(batch)}" * (len(batch) > 1)
            if isinstance(action, LoopEnd):
                first = starts[-1 - action.steps]
                going = self._elements(action.going) if action.going else None
                loop = Repetition(steps[first:], self._want(action.rounds), going)
                steps[first:] = [ScheduledStep(last.node, name, loop)]
            elif isinstance(action, NumpyCall):
                steps.append(ScheduledStep(last.node, name, self._host_call(action)))
            else:
                steps.append(ScheduledStep(last.node, name, list(map(self._launch, batch))))
        return steps

    def _launch(self, step: PlanStep) -> ShaderCall:
        dispatch = step.action
        assert isinstance(dispatch, Dispatch)
        args = dispatch.args
        return ShaderCall(
            dispatch,
            self._want((*(0 if isinstance(x, View) else x for x in args), dispatch.iterations)),
            {index: self._elements(x) for index, x in enumerate(args) if isinstance(x, View)},
            [root_of(view.buffer) for view in dispatch.written],
            step.explanation and self._host_call(step.explanation),
        )

    def _host_call(self, call: NumpyCall) -> HostCall:
        inputs = list(map(self._elements, call.inputs))
        return HostCall(
            self._want(call.primitive), inputs, self._elements(call.output) if call.output else None
        )

    def _elements(self, view: View) -> Elements:
        want, buffer, offset, steps = self._want, view.buffer, view.offset, {}
        while isinstance(buffer, Cursor):
            steps[buffer.depth] = want(in_words(buffer.step, view.dtype))
            offset, buffer = offset + buffer.start, buffer.base
        geometry = want((view.shape, view.strides))
        return Elements(buffer, view.dtype, geometry, want(in_words(offset, view.dtype)), steps)
