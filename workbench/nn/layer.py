"""What a layer is, and the network that it joins."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import inf, prod
from numbers import Integral, Real
from typing import Any, ClassVar, TypeAlias

import numpy as np
import onnx_ir as ir

from workbench.arrays import FLOAT32, INT64, Array, Shape
from workbench.errors import ArgumentError, quoted, whole_number
from workbench.graph.building import Builder, register
from workbench.graph.parameters.roles import NOT_TRAINED
from workbench.graph.types import shape_of
from workbench.limits import require_memory

# The first opset with Gelu. ONNX Runtime has read it since 1.17.
_OPSET, _IR_VERSION = 20, 9

Sizes: TypeAlias = int | Sequence[int]

SEQUENCE = ("steps", "features")
MAPS = {1: ("channels", "length"), 2: ("channels", "height", "width")}


@dataclass(frozen=True)
class Signal:
    """A value of the graph, and the shape of one sample of it."""

    value: ir.Value
    shape: Shape
    network: Network

    def __repr__(self) -> str:
        return f"Signal(name={self.value.name!r}, shape={self.shape})"

    def __add__(self, other: Signal | float) -> Signal:
        return self.network.chain([_Add(other)], self)

    def __mul__(self, other: Signal | float) -> Signal:
        return self.network.chain([_Mul(other)], self)

    __radd__, __rmul__ = __add__, __mul__


Operand: TypeAlias = Signal | ir.Value | None


class Layer(ABC):
    """Settings only. The weights are drawn when the layer is built into a model."""

    kind: ClassVar[str] = ""
    """How names in the graph begin, if not with the name of the class."""
    arity: ClassVar[tuple[int, float]] = (1, 1)
    """The fewest and the most inputs."""

    def __call__(self, *inputs: Signal) -> Any:
        """Applies the layer inside `network`. A second call uses the same weights."""
        if not inputs or not isinstance(inputs[0], Signal):
            raise ArgumentError(
                f"{type(self).__name__} is called only on the values that workbench.nn.network "
                "hands to its function. To compute, build a model and call its run method."
            )
        return inputs[0].network.add_sharing(self, *inputs)

    @abstractmethod
    def build(self, net: Network, *args: Any, **kwargs: Any) -> Signal | tuple[Signal, ...]:
        """Takes a Signal for each input."""


class Network:
    """Names the layers that are applied to it, and draws or shares their weights."""

    def __init__(self, seed: int) -> None:
        self.graph = ir.Graph([], [], nodes=[], opset_imports={"": _OPSET})
        self.builder = Builder(ir.Model(self.graph, ir_version=_IR_VERSION), first_suffix=2)
        self.random = np.random.default_rng(seed)
        self.label = ""
        """The layer that is being built, for messages."""
        self._scope = ""
        self._counts: Counter[str] = Counter()
        self._weights: list[ir.Value] = []
        # Holding the layer keeps its id from being given to another.
        self._weights_by_layer: dict[int, tuple[Layer, list[ir.Value]]] = {}
        self._reused: Iterator[ir.Value] | None = None

    def add(self, layer: Layer, *inputs: Signal) -> Signal | tuple[Signal, ...]:
        """Applies a layer, under a name such as `dense2`."""
        if not isinstance(layer, Layer):
            raise ArgumentError(f"{layer!r} is not a layer. Make one, as in workbench.nn.ReLU().")
        outer = self._scope, self.label
        kind = layer.kind or type(layer).__name__.lower()
        self._counts[kind] += 1
        self._scope = scope = f"{kind}{self._counts[kind]}"
        self.label = f"Layer {scope!r} ({type(layer).__name__.lstrip('_')})"
        try:
            self._check_inputs(layer, inputs)
            result = layer.build(self, *inputs)
        finally:
            self._scope, self.label = outer
        last = result.value.producer() if isinstance(result, Signal) else None
        if last is not None and (last.name or "").startswith(f"{scope}/"):
            last.name = last.outputs[0].name = scope
        return result

    def add_sharing(self, layer: Layer, *inputs: Signal) -> Signal | tuple[Signal, ...]:
        """As `add`, but a layer that was here before finds its weights again."""
        first = len(self._weights)
        if id(layer) in self._weights_by_layer:
            self._reused = iter(self._weights_by_layer[id(layer)][1])
        try:
            result = self.add(layer, *inputs)
        finally:
            self._reused = None
        self._weights_by_layer.setdefault(id(layer), (layer, self._weights[first:]))
        return result

    def chain(self, layers: Iterable[Layer], x: Signal) -> Signal:
        if not isinstance(layers, Iterable):
            raise ArgumentError(f"Expected a list of layers, not {layers!r}. Put it in brackets.")
        for layer in layers:
            result = self.add(layer, x)
            if not isinstance(result, Signal):
                raise ArgumentError(
                    f"{layer!r} has {len(result)} outputs, so it cannot stand in a list of layers. "
                    "Call it inside workbench.nn.network."
                )
            x = result
        return x

    def _check_inputs(self, layer: Layer, inputs: tuple[Signal, ...]) -> None:
        fewest, most = layer.arity
        if len(inputs) < fewest:
            raise self.refusal(
                f"takes at least {fewest} inputs. Call it on them inside workbench.nn.network."
            )
        if len(inputs) > most:
            raise self.refusal(f"was given {len(inputs)} inputs. Give it at most {most}.")
        for x in inputs:
            self.check_own(x)

    def check_own(self, x: object) -> None:
        if not isinstance(x, Signal) or x.network is not self:
            raise self.refusal(
                f"was given {x!r:.60}, which is no value of this network. Pass each input, or "
                "output of a layer, as an argument of its own."
            )

    def refusal(self, message: str) -> ArgumentError:
        return ArgumentError(f"{self.label} {message}")

    # Checks of a layer's settings and inputs. Each refusal names the layer.

    def count(self, name: str, value: object, *, minimum: int = 1) -> int:
        return whole_number(f"{self.label}: {name}", value, minimum=minimum)

    def per_axis(self, name: str, value: Sizes, rank: int) -> Shape:
        """One number for all axes, or one for each."""
        values = value if isinstance(value, tuple | list) else [value] * rank
        if len(values) != rank:
            raise self.refusal(
                f"has {name}={value!r}, but works along {rank} of the axes. Give one number, or "
                "one for each of them."
            )
        return tuple(self.count(name, item) for item in values)

    def number(self, name: str, value: object, low: float = 0, high: float = inf) -> float:
        if (
            not isinstance(value, Real)
            or not low <= float(value) <= high
            or abs(float(value)) == inf
        ):
            raise self.refusal(f"has {name}={value!r}. Give a finite number from {low} to {high}.")
        return float(value)

    def choice(self, name: str, value: object, choices: Collection[str]) -> str:
        if not isinstance(value, str) or value not in choices:
            raise self.refusal(f"has {name}={value!r}. Choose from: {quoted(choices)}.")
        return value

    def axis(self, dim: object, x: Signal) -> int:
        """`dim` counts the batch as 0, or from the end if it is negative."""
        rank = len(x.shape)
        if not isinstance(dim, Integral) or not 1 <= abs(int(dim)) <= rank:
            raise self.refusal(
                f"has the dim {dim!r}, but samples of shape {x.shape} have {rank} axes. Count them "
                "from 1, as 0 is the batch, or back from -1."
            )
        return int(dim) % (rank + 1)

    def sample_shape(self, x: Signal, axes: Sequence[str]) -> Shape:
        """The shape of a sample, which must have these axes."""
        if len(x.shape) != len(axes):
            raise self.refusal(
                f"takes samples of shape ({', '.join(axes)}), but they have shape {x.shape}. "
                "Change input_shape, which leaves out the batch, or put a Reshape before it."
            )
        return x.shape

    # Nodes and weights

    def node(
        self, operator: str, *inputs: Operand, doc_string: str | None = None, **attributes: Any
    ) -> ir.Value:
        """The output of a new node, which has the node's name."""
        values = (x.value if isinstance(x, Signal) else x for x in inputs)
        node = self.builder.add(self._scope, operator, *values, **attributes)
        node.outputs[0].name, node.doc_string = node.name, doc_string
        return node.outputs[0]

    def further_output(self, name: str) -> ir.Value:
        """Gives the last node one more output."""
        value = self.builder.output(self.graph[-1], len(self.graph[-1].outputs))
        value.name = self.builder.fresh(f"{self._scope}/{name}")
        return value

    def signal(
        self, shape: Iterable[int], operator: str, *inputs: Operand, **options: Any
    ) -> Signal:
        """Adds a node whose output has the batch first, and samples of this shape."""
        return Signal(self.node(operator, *inputs, **options), tuple(shape), self)

    def constant(self, name: str, array: Array) -> ir.Value:
        name = self.builder.fresh(f"{self._scope}/{name}")
        return register(
            self.builder.model, name, ir.tensor(array, name=name, doc_string=NOT_TRAINED)
        )

    def integers(self, name: str, values: Iterable[int]) -> ir.Value:
        return self.constant(name, np.array(list(values), INT64))

    def weight(self, name: str, shape: Shape, draw: Callable[[Shape], Array]) -> ir.Value:
        if self._reused is not None:
            shared = next(self._reused)
            if shape_of(shared) != shape:
                raise self.refusal(
                    f"is called again, so it shares {shared.name!r} of shape {shape_of(shared)}, "
                    f"but now needs the shape {shape}. Make a second layer."
                )
            return shared
        name = f"{self._scope}.{name}"
        require_memory(16 * prod(shape), f"The weight {name!r}")  # with its copies
        self._weights.append(self.builder.initializer(name, draw(shape).astype(FLOAT32)))
        return self._weights[-1]

    def uniform(self, name: str, shape: Shape, fan_in: float) -> ir.Value:
        """A weight drawn as PyTorch draws it by default."""
        bound = fan_in**-0.5
        return self.weight(name, shape, lambda size: self.random.uniform(-bound, bound, size))


@dataclass(frozen=True)
class _Arithmetic(Layer):
    other: Signal | float

    def build(self, net: Network, x: Signal) -> Signal:
        operator, other = self.kind.title(), self.other
        if isinstance(other, Real):
            number = net.constant("number", np.array(other, FLOAT32))
            return net.signal(x.shape, operator, x, number)
        net.check_own(other)
        assert isinstance(other, Signal)
        pairs = list(zip(x.shape, other.shape, strict=False))
        # With ranks that differ, broadcasting would pair the batch with another axis.
        if len(x.shape) != len(other.shape) or any(a != b and 1 not in (a, b) for a, b in pairs):
            raise net.refusal(
                f"cannot combine samples of shapes {x.shape} and {other.shape}. Give them the "
                "same rank, and on each axis the same size or 1."
            )
        return net.signal(map(max, pairs), operator, x, other)


class _Add(_Arithmetic):
    kind = "add"


class _Mul(_Arithmetic):
    kind = "mul"
