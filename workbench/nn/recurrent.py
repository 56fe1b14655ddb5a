"""Recurrent layers and their cells. The weights lie as ONNX's operators take them."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from workbench.nn.layer import SEQUENCE, Layer, Network, Operand, Signal
from workbench.nn.shapes import reshaped

_FUNCTIONS = {"tanh": "Tanh", "sigmoid": "Sigmoid", "relu": "Relu"}


@dataclass(frozen=True)
class _Recurrence(Layer):
    _operator: ClassVar[str] = "RNN"
    _gates: ClassVar[int] = 1
    _states: ClassVar[tuple[str, ...]] = ("h",)

    hidden_size: int
    _: KW_ONLY
    bias: bool = True
    nonlinearity: str = "tanh"

    def _function(self, net: Network, setting: str) -> str:
        return _FUNCTIONS[net.choice(setting, getattr(self, setting), _FUNCTIONS)]

    def _attributes(self, net: Network) -> dict[str, Any]:
        """Those of one direction."""
        return {"activations": [self._function(net, "nonlinearity")]}

    def _recur(
        self, net: Network, steps: Operand, features: int, directions: int, *initial: Operand
    ) -> list[Operand]:
        """Takes (steps, batch, features). Gives every step's output, and then the last states."""
        hidden = net.count("hidden_size", self.hidden_size)
        rows = self._gates * hidden
        inputs = [
            steps,
            net.uniform("weight_ih", (directions, rows, features), hidden),
            net.uniform("weight_hh", (directions, rows, hidden), hidden),
            net.uniform("bias", (directions, 2 * rows), hidden) if self.bias else None,
            *([None, *initial] if initial else []),
        ]
        attributes = self._attributes(net)
        attributes["activations"] *= directions
        direction = "forward" if directions == 1 else "bidirectional"
        sequence = net.node(
            self._operator, *inputs, hidden_size=hidden, direction=direction, **attributes
        )
        return [sequence, *map(net.further_output, self._states)]


@dataclass(frozen=True, kw_only=True)
class _LongShortTerm(_Recurrence):
    _operator, _gates, _states = "LSTM", 4, ("h", "c")

    gate_nonlinearity: str = "sigmoid"

    def _attributes(self, net: Network) -> dict[str, Any]:
        settings = ("gate_nonlinearity", "nonlinearity", "nonlinearity")
        return {"activations": [self._function(net, setting) for setting in settings]}


@dataclass(frozen=True, kw_only=True)
class _Gated(_Recurrence):
    _operator, _gates = "GRU", 3

    gate_nonlinearity: str = "sigmoid"
    reset_after: bool = True

    def _attributes(self, net: Network) -> dict[str, Any]:
        settings = ("gate_nonlinearity", "nonlinearity")
        return {
            "activations": [self._function(net, setting) for setting in settings],
            "linear_before_reset": 1 if self.reset_after else 0,
        }


@dataclass(frozen=True, kw_only=True)
class _OverSequence(_Recurrence):
    bidirectional: bool = False
    return_sequences: bool = False

    def build(self, net: Network, x: Signal) -> Signal:
        steps, features = net.sample_shape(x, SEQUENCE)
        directions = 2 if self.bidirectional else 1
        # ONNX Runtime takes only the layout with time first.
        time_first = net.node("Transpose", x, perm=[1, 0, 2])
        sequence, last, *_ = self._recur(net, time_first, features, directions)
        sizes = (directions, int(self.hidden_size))
        if self.return_sequences:
            y = net.signal([steps, *sizes], "Transpose", sequence, perm=[2, 0, 1, 3])
        else:
            y = net.signal(sizes, "Transpose", last, perm=[1, 0, 2])
        return reshaped(net, y, (*y.shape[:-2], sizes[0] * sizes[1]))


@dataclass(frozen=True)
class _Cell(_Recurrence):
    arity = (1, 2)

    def build(self, net: Network, x: Signal, *state: Signal) -> Signal | tuple[Signal, ...]:
        (features,) = net.sample_shape(x, ["features"])
        shape = (net.count("hidden_size", self.hidden_size),)
        if state and [part.shape for part in state] != [shape] * len(self._states):
            raise net.refusal(
                f"was given a state of shapes {[part.shape for part in state]}. Give "
                f"{' and '.join(self._states)} of shape {shape}, or no state to start from zeros."
            )
        first_axis = net.integers("axes", [0])
        step, *initial = (net.node("Unsqueeze", part, first_axis) for part in (x, *state))
        lasts = self._recur(net, step, features, 1, *initial)[1:]
        fresh = tuple(net.signal(shape, "Squeeze", last, first_axis) for last in lasts)
        return fresh if len(fresh) > 1 else fresh[0]


@dataclass(frozen=True)
class RNN(_OverSequence):
    """A recurrent layer over (steps, features). It starts from a state of zeros.

    It gives the last state, or with `return_sequences` that of every step. If it is
    `bidirectional`, the two directions lie side by side.
    """


@dataclass(frozen=True)
class LSTM(_LongShortTerm, _OverSequence):
    """A long short-term memory, used like `RNN`.

    The gates lie in ONNX's order: input, output, forget, cell.
    """


@dataclass(frozen=True)
class GRU(_Gated, _OverSequence):
    """A gated recurrent unit, used like `RNN`. The gates lie in ONNX's order: update, reset, new.

    `reset_after` applies the reset gate after the product with the state, as PyTorch does.
    """


@dataclass(frozen=True)
class RNNCell(_Cell):
    """One step of an `RNN`: `h = cell(x, h)`. Without h, it starts from zeros."""


@dataclass(frozen=True)
class LSTMCell(_LongShortTerm, _Cell):
    """One step of an `LSTM`: `h, c = cell(x, h, c)`. Without h and c, it starts from zeros."""

    arity = (1, 3)


@dataclass(frozen=True)
class GRUCell(_Gated, _Cell):
    """One step of a `GRU`: `h = cell(x, h)`. Without h, it starts from zeros."""
