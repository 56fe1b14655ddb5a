"""RNN, GRU and LSTM. Each is a step, and a loop over time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from workbench.operators.activations import elu, hard_sigmoid, leaky_relu
from workbench.operators.operands import present, require_choice, require_shape
from workbench.operators.registry import operator
from workbench.primitives import elementwise as ew
from workbench.primitives.elementwise import widen
from workbench.primitives.folding import positions
from workbench.primitives.indexing import checked_indices
from workbench.primitives.loops.rolled import scan
from workbench.primitives.movement import (
    expand_dims,
    full,
    split,
    stack,
    swap_axes,
    transpose,
    unstack,
)
from workbench.primitives.tensor import ShapeError, Tensor
from workbench.sizes.arithmetic import span

Activation = Callable[[Tensor], Tensor]
State = tuple[Tensor, ...]
"""The hidden state, and for an LSTM its cell."""
Multiply = Callable[[Tensor, Tensor, int], Tensor]
"""Of rows and the weights of the pass with that number."""

# Each function, and the defaults of the parameters that it consumes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    "relu": (ew.relu, {}),
    "tanh": (ew.tanh, {}),
    "sigmoid": (ew.sigmoid, {}),
    "softplus": (ew.softplus, {}),
    "softsign": (lambda x: x / (1 + ew.absolute(x)), {}),
    "elu": (elu, {"alpha": 1.0}),
    "leakyrelu": (leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (lambda x, alpha: ew.where(x < alpha, 0, x), {"alpha": 1.0}),
    "hardsigmoid": (hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1.0, "beta": 0.0}),
    "scaledtanh": (lambda x, alpha, beta: alpha * ew.tanh(beta * x), {"alpha": 1.0, "beta": 1.0}),
}
RUNS_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
"""For each pass of a layer with that direction."""
_PASSES = RUNS_BACKWARDS | {"foward": [False]}  # so the first GRU's specification spells it


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    given = {"alpha": iter(alphas), "beta": iter(betas)}
    functions: list[Activation] = []
    for name in names:
        require_choice("activation", name.lower(), _ACTIVATIONS)
        function, defaults = _ACTIVATIONS[name.lower()]
        parameters = {key: next(given[key], default) for key, default in defaults.items()}
        functions.append(partial(function, **parameters))
    return functions


def _plain(x: Tensor, weights: Tensor, _: int) -> Tensor:
    return x @ weights


@dataclass
class _Cell:
    """The weights and functions of one direction. The gates lie side by side on the last axis."""

    input_weights: Tensor
    state_weights: Tensor
    input_bias: Tensor | None
    state_bias: Tensor | None
    functions: Sequence[Activation]
    clip: float | None
    index: int

    def project(self, x: Tensor, by: Multiply = _plain, *, with_state_bias: bool = True) -> Tensor:
        """All that does not depend on the state, for every step at once."""
        product = by(x, self.input_weights, self.index)
        if self.input_bias is None or self.state_bias is None:
            return product
        return product + (self.input_bias + self.state_bias if with_state_bias else self.input_bias)

    def activate(self, number: int, x: Tensor) -> Tensor:
        return self.functions[number](x if self.clip is None else ew.clip(x, -self.clip, self.clip))


def equal_parts(x: Tensor, count: int) -> list[Tensor]:
    return split(x, [x.shape[-1] // count] * count, -1)


def _parts_of_pass(rows: Tensor, index: int, count: int) -> list[Tensor]:
    return equal_parts(unstack(widen(rows), 0)[index], count)


Step = Callable[[Tensor, State], State]
Prepare = Callable[[_Cell, Tensor], tuple[Tensor, Step]]
"""From a cell and the whole input: the projected input, and what each step does with its part."""


def _over_time(
    projected: Tensor, step: Step, state: State, active: Tensor | None, backwards: bool
) -> State:
    """The output of every step, then the last state. Padding leaves the state as it is."""
    if not (steps := projected.shape[0]):
        return full((0, *state[0].shape), 0, projected.dtype), *state

    def advance(old: Sequence[Tensor], elements: Sequence[Tensor]) -> tuple[State, State]:
        x, *masks = elements
        new = step(x, tuple(old))
        new = tuple(map(partial(ew.where, masks[0]), new, old)) if masks else new
        return new, new[:1]

    sequences = [projected] if active is None else [projected, active]
    last, (sequence,) = scan(advance, state, sequences, steps, backwards=backwards)
    return sequence if active is None else ew.where(active, sequence, 0), *last


def _recur(
    prepare: Prepare,
    gates: int,
    default_activations: Sequence[str],
    inputs: Sequence[Tensor | None],
    *,
    hidden_size: int | None = None,
    direction: str = "forward",
    layout: int = 0,
    clip: float | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    output_sequence: int = 0,  # it only says whether Y may be left out
) -> tuple[Tensor, ...]:
    """`inputs` are X, W, R, B, sequence_lens and the initial states."""
    require_choice("direction", direction, _PASSES)
    x, w, r = inputs[:3]
    if x is None or w is None or r is None:
        raise ShapeError("X, W and R are required")
    bias, lengths, *initial = map(present, inputs[3:])
    dtype, x = x.dtype, widen(swap_axes(x, 0, 1) if layout else x)
    steps, batch, features = x.shape
    passes, hidden = len(_PASSES[direction]), hidden_size or r.shape[-1]
    require_shape("W", w, (passes, gates * hidden, features))
    require_shape("R", r, (passes, gates * hidden, hidden))
    require_shape("B", bias, (passes, 2 * gates * hidden))
    require_shape("sequence_lens", lengths, (batch,))
    states = []
    for given in initial:
        shape = (batch, passes, hidden) if layout else (passes, batch, hidden)
        require_shape("an initial state", given, shape)
        states.append(unstack(full(shape, 0, x.dtype) if given is None else widen(given), layout))

    each = len(default_activations)
    names = activations or [*default_activations] * passes
    if len(names) not in (each * passes, each * 2):
        raise ValueError(f"it needs {each * passes} activations, not {len(names)}")
    functions = _activations(names, activation_alpha, activation_beta)

    active = None
    if lengths is not None:
        lengths = expand_dims(checked_indices(lengths, span(steps + 1), "Sequence length"), [1])
        active = positions(steps, 0, 3) < lengths
        x = ew.where(active, x, 0)  # NaN in the padding must not reach the weights' gradients

    results = []
    for index, backwards in enumerate(_PASSES[direction]):
        w_own, r_own = (unstack(widen(weights), 0)[index].T for weights in (w, r))
        w_bias, r_bias = (None, None) if bias is None else _parts_of_pass(bias, index, 2)
        cell = _Cell(w_own, r_own, w_bias, r_bias, functions[index * each :], clip, index)
        first = tuple(state[index] for state in states)
        results.append(_over_time(*prepare(cell, x), first, active, backwards))

    sequences, *lasts = zip(*results, strict=True)
    if lengths is not None:  # an empty sequence has no last output
        lasts = [tuple(ew.where(lengths > 0, state, 0) for state in last) for last in lasts]
    y = transpose(stack(sequences, 1), (2, 0, 1, 3) if layout else range(4))
    return tuple(ew.cast(output, dtype) for output in (y, *(stack(last, layout) for last in lasts)))


@operator("RNN", since=1)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def prepare(cell: _Cell, x: Tensor) -> tuple[Tensor, Step]:
        def step(projected: Tensor, state: State) -> State:
            return (cell.activate(0, projected + state[0] @ cell.state_weights),)

        return cell.project(x), step

    return _recur(prepare, 1, ["Tanh"], [x, w, r, bias, lengths, initial_h], **attributes)


@operator("GRU", since=1)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def prepare(cell: _Cell, x: Tensor) -> tuple[Tensor, Step]:
        hidden = cell.state_weights.shape[0]
        gate_weights, candidate_weights = split(cell.state_weights, [2 * hidden, hidden], 1)

        def step(projected: Tensor, state: State) -> State:
            (h,) = state
            x_update, x_reset, x_candidate = equal_parts(projected, 3)
            if linear_before_reset:
                linear = h @ cell.state_weights
                linear = linear if cell.state_bias is None else linear + cell.state_bias
                h_update, h_reset, h_candidate = equal_parts(linear, 3)
                h_candidate = cell.activate(0, x_reset + h_reset) * h_candidate
            else:
                h_update, h_reset = equal_parts(h @ gate_weights, 2)
                h_candidate = (cell.activate(0, x_reset + h_reset) * h) @ candidate_weights
            update = cell.activate(0, x_update + h_update)
            return ((1 - update) * cell.activate(1, x_candidate + h_candidate) + update * h,)

        return cell.project(x, with_state_bias=not linear_before_reset), step

    inputs = [x, w, r, bias, lengths, initial_h]
    return _recur(prepare, 3, ["Sigmoid", "Tanh"], inputs, **attributes)


def lstm_with(
    by_input: Multiply,
    by_state: Multiply,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    peepholes = present(peepholes)
    require_shape("P", peepholes, (r.shape[0], 3 * r.shape[-1]))

    def prepare(cell: _Cell, x: Tensor) -> tuple[Tensor, Step]:
        peeps = [] if peepholes is None else _parts_of_pass(peepholes, cell.index, 3)

        def step(projected: Tensor, state: State) -> State:
            h, c = state
            recurrent = by_state(h, cell.state_weights, cell.index)
            *linear, candidate = equal_parts(projected + recurrent, 4)

            def gate(number: int, c: Tensor) -> Tensor:
                """The input, output and forget gates are numbered 0, 1 and 2."""
                total = linear[number] + peeps[number] * c if peeps else linear[number]
                return cell.activate(0, total)

            input_gate = gate(0, c)
            forget_gate = 1 - input_gate if input_forget else gate(2, c)
            c = forget_gate * c + input_gate * cell.activate(1, candidate)
            return gate(1, c) * cell.functions[2](c), c  # as in other runtimes, c is not clipped

        return cell.project(x, by_input), step

    inputs = [x, w, r, bias, lengths, initial_h, initial_c]
    return _recur(prepare, 4, ["Sigmoid", "Tanh", "Tanh"], inputs, **attributes)


lstm = operator("LSTM", since=1)(partial(lstm_with, _plain, _plain))
