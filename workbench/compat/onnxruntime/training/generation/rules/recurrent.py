"""Recurrent layers. ONNX Runtime differentiates only an LSTM or GRU that runs forward."""

import numpy as np

from workbench.compat.onnxruntime.training.generation.rules.table import (
    ForwardNode,
    Gradients,
    rewrite,
    rule,
)
from workbench.compat.onnxruntime.training.generation.values import (
    MICROSOFT,
    GraphValue,
    NoGradientError,
)
from workbench.operators.recurrent import RUNS_BACKWARDS

_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_LENGTHS, _PEEPHOLES = 4, 7  # places among the inputs
_SATURATED = 100.0  # a sigmoid of this is 1 in float32


@rewrite("RNN", "GRU", "LSTM")
def as_forward_passes(
    step: ForwardNode,
    x: GraphValue,
    *rest: GraphValue | None,
    direction: str = "forward",
    layout: int = 0,
) -> Gradients:
    """Each direction becomes a layer of its own, with time first and all its inputs given."""
    backwards = RUNS_BACKWARDS[direction]
    _check_plain(step, len(backwards))
    w, r, bias, _, *states = [*rest, *[None] * 6][: 6 if step.node.op_type == "LSTM" else 5]
    if layout:
        x, states = _swapped(x), [state and _swapped(state) for state in states]
    passes = []
    for index, backward in enumerate(backwards):
        own = [
            both and both.op("Slice", [index], [index + 1], [0]) for both in (w, r, bias, *states)
        ]
        every, *last = _one_pass(step, _reversed(x) if backward else x, *own)
        passes.append([_reversed(every) if backward else every, *last])
    every, *last = (
        step.op("Concat", *parts, axis=0 if output else 1)
        for output, parts in enumerate(zip(*passes, strict=True))
    )
    if layout:
        return every.op("Transpose", perm=[2, 0, 1, 3]), *map(_swapped, last)
    return every, *last


def _check_plain(step: ForwardNode, directions: int) -> None:
    usual = _ACTIVATIONS[step.node.op_type] * directions
    activations = [name.lower() for name in step.attributes.get("activations", usual)]
    given = {index for index, x in enumerate(step.inputs) if x}
    features = {
        "sequence lengths": _LENGTHS in given,
        "peepholes": _PEEPHOLES in given,
        "activations other than the default ones": activations[: len(usual)] != usual,
        "clip": "clip" in step.attributes,
        "input_forget": step.attributes.get("input_forget"),
    }
    if found := [feature for feature, is_used in features.items() if is_used]:
        raise NoGradientError(f"it has {' and '.join(found)}")


def _swapped(x: GraphValue) -> GraphValue:
    return x.op("Transpose", perm=[1, 0, 2])


def _reversed(x: GraphValue) -> GraphValue:
    return x.op("Slice", [-1], [-(2**62)], [0], [-1])


def _one_pass(step: ForwardNode, x: GraphValue, *tensors: GraphValue | None) -> list[GraphValue]:
    operator, hidden = step.node.op_type, step.attributes["hidden_size"]
    w, r, bias, *states = tensors
    assert w
    assert r
    bias = bias or step.op("Expand", 0.0, w.sizes([0, 1]) * [1, 2])
    zeros = step.op("Expand", 0.0, step.op("Concat", [1], x.sizes([1]), [hidden], axis=0))
    reset_last = step.attributes.get("linear_before_reset", 0) if operator == "GRU" else None
    if operator == "RNN":  # a GRU that keeps nothing of its old state, and resets none of it
        operator, reset_last = "GRU", 1
        w, r = (matrix.op("Pad", [0, 2 * hidden, 0, 0, 0, 0]) for matrix in (w, r))
        halves = bias.op("Reshape", [2, hidden]).op("Pad", [0, 2 * hidden, 0, 0])
        gates = np.repeat(np.array([[-_SATURATED, _SATURATED, 0, 0, 0, 0]], np.float32), hidden, 1)
        bias = halves.op("Reshape", [1, -1]) + gates
    inputs = [x, w, r, bias, None, *(state or zeros for state in states)]
    return step.ops(
        operator, inputs, 1 + len(states), hidden_size=hidden, linear_before_reset=reset_last
    )


@rule("LSTM", outputs=3)
def lstm(
    step: ForwardNode,
    dy: GraphValue,
    x: GraphValue,
    w: GraphValue,
    r: GraphValue,
    bias: GraphValue,
    lengths: None,
    *states: GraphValue,
) -> Gradients:
    step.become("LSTMTraining")
    saved = [step.y, step.output(3), step.output(4)]
    inputs = [x, w, r, None, *states, *saved, dy, step.gradient(1), step.gradient(2)]
    found = step.ops("LSTMGrad", inputs, 6, domain=MICROSOFT, **step.attributes)
    return *found[:4], None, *found[4:]


@rule("GRU", outputs=2)
def gru(
    step: ForwardNode,
    dy: GraphValue,
    x: GraphValue,
    w: GraphValue,
    r: GraphValue,
    bias: GraphValue,
    lengths: None,
    state: GraphValue,
) -> Gradients:
    step.become("GRUTraining")
    inputs = [x, w, r, bias, None, state, step.y, step.output(2), dy, step.gradient(1)]
    found = step.ops("GRUGrad", inputs, 5, domain=MICROSOFT, **step.attributes)
    return *found[:4], None, found[4]
