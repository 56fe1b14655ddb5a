"""A function on tensors, made callable on arrays."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np

from workbench.arrays import FLOAT32, Array, result_copy
from workbench.backends.interface import Backend, Executable, FlatBuffer, Timing, commit
from workbench.compiler.program import Program
from workbench.engine.asking import with_answer
from workbench.engine.cache import ExecutableCache
from workbench.engine.call_shapes import FreeAxes
from workbench.engine.pytree import Values, as_constants, map_values
from workbench.engine.rounds import CompiledRounds
from workbench.engine.tracing import BoundCall, entries_of
from workbench.errors import ModelError
from workbench.operators.loops.unrolled import RoundRunner, round_runner
from workbench.operators.mode import drawn
from workbench.primitives.loops.rolled import rolling
from workbench.primitives.tensor import (
    Evaluator,
    Primitive,
    Tensor,
    evaluate_in_numpy,
    evaluator,
    setting,
    tracing,
)
from workbench.sizes.symbols import StaleSize

Result = TypeVar("Result")
Buffers = tuple[FlatBuffer, ...]

_PROFILE_RUNS = 15


class Function:
    """Calls `build(feeds, *buffers)`, whose arguments are dicts of tensors, and runs its `Program`.

    If `build` looks at more of the feeds' values than `asking` allows, it is evaluated eagerly.
    Every call must pass flat buffers of the same specs, from this back end. Feeds and results may
    be nested; see `pytree`.
    """

    def __init__(
        self, build: Callable[..., Program], backend: Backend, free_axes: FreeAxes | None = None
    ) -> None:
        self._build, self._backend = build, backend
        self._cache = ExecutableCache(build, backend, free_axes or {})
        self._rounds = CompiledRounds(partial(Function, backend=backend))

    def __call__(self, feeds: Values, *buffers: FlatBuffer) -> dict[str, Any]:
        return self._despite_stale_sizes(self._run, feeds, buffers)

    def run_eagerly(self, feeds: Values, *buffers: FlatBuffer) -> dict[str, Any]:
        """Evaluates each primitive as it comes, also in the rounds of loops."""
        return self._evaluate(feeds, buffers, None)

    def run_untraced(self, feeds: Values, *buffers: FlatBuffer) -> dict[str, Any]:
        """Like `run_eagerly`, but the rounds of a loop go through an executable of its body."""
        with _keeping_keys():
            return self._evaluate(feeds, buffers, self._rounds)

    def profile(self, feeds: Values, *buffers: FlatBuffer) -> list[Timing]:
        """Times each step of the executable, on copies of the buffers."""
        with _keeping_keys():
            return self._despite_stale_sizes(self._profile, feeds, buffers)

    def executable(self, feeds: Values, *buffers: FlatBuffer) -> Executable | None:
        """The one for feeds of these shapes, or None if they run eagerly."""
        with _keeping_keys():
            call, _ = self._despite_stale_sizes(self._answered, feeds, buffers)
        return call.compiled.executable if call else None

    def _despite_stale_sizes(
        self, work: Callable[[Values, Buffers], Result], feeds: Values, buffers: Buffers
    ) -> Result:
        """Only a user's code keeps a size. That runs before any update, so it is safe to repeat."""
        try:
            return work(feeds, buffers)
        except StaleSize:
            self._cache.give_up_symbols()
        try:
            return work(feeds, buffers)
        except StaleSize as error:
            raise ModelError(
                "An operator, loss or optimizer of your own uses a tensor or a size that it kept "
                "from an earlier call. Read sizes from its arguments each time, or keep int(size)."
            ) from error

    def _run(self, feeds: Values, buffers: Buffers) -> dict[str, Any]:
        if (call := self._cache.lookup(feeds, buffers)) and not call.compiled.asks:
            return call.run(feeds, buffers)
        with _keeping_keys():
            call, answered = self._answered(feeds, buffers)
            return call.run(answered, buffers) if call else self.run_untraced(feeds, *buffers)

    def _profile(self, feeds: Values, buffers: Buffers) -> list[Timing]:
        call, feeds = self._answered(feeds, buffers)
        if call is None or (executable := call.compiled.executable) is None:
            raise ModelError(
                "There is no executable to profile: the model works on text or maps, or has "
                "shapes that depend on the values of its inputs."
            )
        copies = tuple(buffer.copy() for buffer in buffers)
        return executable.profile(call.arrays(feeds), copies, call.sizes, _PROFILE_RUNS)

    def _answered(self, feeds: Values, buffers: Buffers) -> tuple[BoundCall | None, Values]:
        """The call of the whole program, and its feeds with all the values that it asks for."""
        while (call := self._cache.lookup(feeds, buffers)) and call.compiled.asks:
            feeds = with_answer(feeds, *call.run(feeds, buffers).values())
        return call, feeds

    def _evaluate(
        self, feeds: Values, buffers: Buffers, rounds: RoundRunner | None
    ) -> dict[str, Any]:
        stored = [as_constants(buffer.borrow()) for buffer in buffers]
        entries = entries_of(stored)
        with (
            setting(evaluator, eager_evaluator(self._backend)),
            setting(round_runner, rounds),
            setting(tracing, False),
            setting(rolling, False),
        ):
            program = self._build(as_constants(feeds), *stored)
        results = map_values(lambda x: result_copy(x.numpy()), program.results, Tensor)
        commit(buffers, {entries[entry]: x.numpy() for entry, x in program.writes.items()})
        return results


def _keeping_keys() -> AbstractContextManager[None]:
    """What runs twice in one call draws the same random numbers both times."""
    return setting(drawn, {} if (keys := drawn.get()) is None else keys)


# Below this many elements, compiling costs more than NumPy's whole evaluation.
_WORTH_A_KERNEL = 1 << 14


def eager_evaluator(backend: Backend) -> Evaluator:
    """Each heavy primitive runs as an executable of its own, and the others in NumPy."""
    return partial(_evaluate, backend)


def _evaluate(backend: Backend, primitive: Primitive, inputs: Sequence[Array]) -> Array:
    if primitive.heavy and inputs[0].dtype == FLOAT32 and inputs[0].size >= _WORTH_A_KERNEL:
        feeds = {str(index): x for index, x in enumerate(inputs)}
        return np.asarray(_alone(backend, primitive)(feeds)["result"])
    return evaluate_in_numpy(primitive, inputs)


@lru_cache(32)
def _alone(backend: Backend, primitive: Primitive) -> Function:
    return Function(lambda feeds: Program({"result": primitive(*feeds.values())}), backend)
