"""What the LSTM, the GRU and their gradients share.

Each is written for one pass forwards through time, on tensors without the axis of directions.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from workbench.operators.operands import present, require_choice, require_shape
from workbench.operators.recurrent import RUNS_BACKWARDS
from workbench.primitives.movement import concatenate, full, reshape, slice_along, stack, unstack
from workbench.primitives.reductions import Sum
from workbench.primitives.tensor import Tensor

Tensors = tuple[Tensor, ...]


class RecurrentSizes(NamedTuple):
    """The sizes of a layer. Its methods give an input checked, or as zeros if it is absent."""

    x: Tensor
    w: Tensor
    r: Tensor
    runs_backwards: list[bool]

    def bias(self, given: Tensor | None) -> Tensor:
        return self._or_zeros("B", given, self.r.shape[0], 2 * self.r.shape[1])

    def state(self, given: Tensor | None) -> Tensor:
        passes, _, hidden = self.r.shape
        return self._or_zeros("a state", given, passes, self.x.shape[1], hidden)

    def sequence(self, given: Tensor | None, gates: int = 1) -> Tensor:
        (steps, batch, _), (passes, _, hidden) = self.x.shape, self.r.shape
        return self._or_zeros("a sequence", given, steps, passes, batch, gates * hidden)

    def _or_zeros(self, name: str, given: Tensor | None, *shape: int) -> Tensor:
        require_shape(name, given := present(given), shape)
        return full(shape, 0, self.x.dtype) if given is None else given

    def run(self, one_pass: Callable[..., Tensors], *inputs: Tensor) -> Tensors:
        """Calls `one_pass(x, w, r, *inputs)` for each direction, and stacks the results.

        Of its operands and results, the sequences are those with three axes.
        """
        passes = []
        for index, backwards in enumerate(self.runs_backwards):
            own = [unstack(x, int(x.ndim == 4))[index] for x in (self.w, self.r, *inputs)]
            results = one_pass(*(_in_time(x, backwards) for x in (self.x, *own)))
            passes.append([_in_time(result, backwards) for result in results])
        return tuple(stack(parts, int(parts[0].ndim == 3)) for parts in zip(*passes, strict=True))

    def run_gradient(self, one_pass: Callable[..., Tensors], *inputs: Tensor) -> Tensors:
        dx, *others = self.run(one_pass, *inputs)
        return Sum.of(dx, [1]) if dx.shape[1] > 1 else reshape(dx, self.x.shape), *others


def _in_time(x: Tensor, backwards: bool) -> Tensor:
    return slice_along(x, 0, range(x.shape[0])[::-1]) if backwards and x.ndim == 3 else x


def checked_layer(
    inputs: Tensors,
    lengths: Tensor | None,
    gates: int,
    usual_activations: list[str],
    *,
    direction: str = "forward",
    activations: Sequence[str] = (),
    clip: float | None = None,
    input_forget: int = 0,
    layout: int = 0,
    **_: Any,
) -> RecurrentSizes:
    """Refuses all for which the gradients' formulas would be wrong."""
    require_choice("direction", direction, RUNS_BACKWARDS)
    require_choice("clip", clip, [None])
    require_choice("input_forget", input_forget, [0])
    require_choice("layout", layout, [0])
    names = [name.lower() for name in activations]
    require_choice("activations", names, [[], usual_activations, usual_activations * 2])
    if present(lengths) is not None:
        raise NotImplementedError("sequence lengths in a training graph")
    x, w, r = inputs
    (steps, _batch, features), hidden = x.shape, r.shape[-1]
    if not steps:
        raise ValueError("the sequence has no steps")
    passes = RUNS_BACKWARDS[direction]
    require_shape("W", w, (len(passes), gates * hidden, features))
    require_shape("R", r, (len(passes), gates * hidden, hidden))
    return RecurrentSizes(x, w, r, passes)


def before_each_step(first: Tensor, states: Tensor) -> Tensor:
    return concatenate([stack([first], 0), slice_along(states, 0, range(states.shape[0] - 1))], 0)


def last_to_first(*sequences: Tensor) -> list[Tensors]:
    return list(zip(*(unstack(sequence, 0) for sequence in sequences), strict=True))[::-1]


def weight_grad(grads: Tensor, inputs: Tensor) -> Tensor:
    """One product over all steps."""
    rows = grads.shape[0] * grads.shape[1]
    return reshape(grads, (rows, grads.shape[2])).T @ reshape(inputs, (rows, inputs.shape[2]))


def bias_grad(input_grads: Tensor, state_grads: Tensor) -> Tensor:
    return concatenate([Sum.of(input_grads, [0, 1]), Sum.of(state_grads, [0, 1])], 0)
