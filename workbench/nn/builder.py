"""What a layer is, and the graph under construction that it adds to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from math import prod
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import onnx

from workbench.arrays import FLOAT32, INT64, Array, Shape
from workbench.errors import ArgumentError
from workbench.graph.parameters.roles import NOT_TRAINED
from workbench.limits import require_memory

# The first opset with Gelu. ONNX Runtime has read it since 1.17.
_OPSET = 20


@dataclass(frozen=True)
class Signal:
    """A value of the graph, and the shape of one sample of it."""

    name: str
    shape: Shape
    builder: Builder = field(repr=False)

    def __add__(self, other: Signal | float) -> Signal:
        return self.builder.chain([_Add(other)], self)

    def __mul__(self, other: Signal | float) -> Signal:
        return self.builder.chain([_Mul(other)], self)

    __radd__, __rmul__ = __add__, __mul__


class Layer(ABC):
    """Settings only. The weights are drawn when the layer is built into a model."""

    _kind: ClassVar[str] = ""
    """How names in the graph begin, if not with the name of the class."""
    _inputs: ClassVar[tuple[int, float]] = (1, 1)
    """The fewest and the most inputs."""

    def __call__(self, *inputs: Signal) -> Any:
        """Applies the layer inside `network`. A second call uses the same weights."""
        if not inputs or not isinstance(inputs[0], Signal):
            raise ArgumentError(
                f"{type(self).__name__} is called only on the values that workbench.nn.network "
                "hands to its function. To compute, build a model and call its run method."
            )
        return inputs[0].builder.add_sharing(self, *inputs)

    @abstractmethod
    def _build(self, builder: Builder, *args: Any, **kwargs: Any) -> Signal | tuple[Signal, ...]:
        """Takes a Signal for each input."""


class Builder:
    def __init__(self, seed: int) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(seed)
        self.opset = _OPSET
        self.label = ""
        """The layer that is being built, for messages."""
        self._scope = ""
        self._counts: Counter[str] = Counter()
        self._weights: list[onnx.TensorProto] = []
        # Holding the layer keeps its id from being given to another.
        self._weights_by_layer: dict[int, tuple[Layer, list[onnx.TensorProto]]] = {}
        self._reused: Iterator[onnx.TensorProto] | None = None

    def add(self, layer: Layer, *inputs: Signal) -> Signal | tuple[Signal, ...]:
        """Applies a layer, under a name such as `dense2`."""
        if not isinstance(layer, Layer):
            raise ArgumentError(f"{layer!r} is not a layer. Make one, as in workbench.nn.ReLU().")
        outer = self._scope, self.label
        kind = layer._kind or type(layer).__name__.lower()
        self._counts[kind] += 1
        self._scope = scope = f"{kind}{self._counts[kind]}"
        self.label = f"Layer {scope!r} ({type(layer).__name__.lstrip('_')})"
        try:
            self._check_inputs(layer, inputs)
            result = layer._build(self, *inputs)
        finally:
            self._scope, self.label = outer
        if isinstance(result, Signal) and result.name.startswith(f"{scope}/"):
            last = self.nodes[-1]
            assert last.output[0] == result.name
            last.name = last.output[0] = scope
            return Signal(scope, result.shape, self)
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
        fewest, most = layer._inputs
        if len(inputs) < fewest:
            raise self.refusal(
                f"takes at least {fewest} inputs. Call it on them inside workbench.nn.network."
            )
        if len(inputs) > most:
            raise self.refusal(f"was given {len(inputs)} inputs. Give it at most {most}.")
        for x in inputs:
            self.check_own(x)

    def check_own(self, x: object) -> None:
        if not isinstance(x, Signal) or x.builder is not self:
            raise self.refusal(
                f"was given {x!r:.60}, which is no value of this network. Pass each input, or "
                "output of a layer, as an argument of its own."
            )

    def refusal(self, message: str) -> ArgumentError:
        return ArgumentError(f"{self.label} {message}")

    def node(self, operator: str, *inputs: str, doc_string: str = "", **attributes: Any) -> str:
        """Adds a node, and returns the name of its output."""
        name = self._fresh(operator)
        self.nodes.append(
            onnx.helper.make_node(operator, inputs, [name], name, doc_string, **attributes)
        )
        return name

    def further_output(self, name: str) -> str:
        """Gives the last node one more output."""
        self.nodes[-1].output.append(self._fresh(name))
        return self.nodes[-1].output[-1]

    def signal(self, shape: Iterable[int], operator: str, *inputs: str, **options: Any) -> Signal:
        """Adds a node whose output has the batch first, and samples of this shape."""
        return Signal(self.node(operator, *inputs, **options), tuple(shape), self)

    def _fresh(self, name: str) -> str:
        name = f"{self._scope}/{name}"
        self._counts[name] += 1
        return name if self._counts[name] == 1 else f"{name}_{self._counts[name]}"

    def constant(self, name: str, value: Array) -> str:
        tensor = onnx.numpy_helper.from_array(value, self._fresh(name))
        tensor.doc_string = NOT_TRAINED
        self.initializers.append(tensor)
        return tensor.name

    def integers(self, name: str, values: Iterable[int]) -> str:
        return self.constant(name, np.array(list(values), INT64))

    def weight(self, name: str, shape: Shape, draw: Callable[[Shape], Array]) -> str:
        if self._reused is not None:
            tensor = next(self._reused)
            if tuple(tensor.dims) != shape:
                raise self.refusal(
                    f"is called again, so it shares {tensor.name!r} of shape {tuple(tensor.dims)}, "
                    f"but now needs the shape {shape}. Make a second layer."
                )
            return tensor.name
        require_memory(16 * prod(shape), f"The weight '{self._scope}.{name}'")  # with its copies
        tensor = onnx.numpy_helper.from_array(draw(shape).astype(FLOAT32), f"{self._scope}.{name}")
        self.initializers.append(tensor)
        self._weights.append(tensor)
        return tensor.name

    def uniform(self, name: str, shape: Shape, fan_in: float) -> str:
        """A weight drawn as PyTorch draws it by default."""
        bound = fan_in**-0.5
        return self.weight(name, shape, lambda size: self.random.uniform(-bound, bound, size))


@dataclass(frozen=True)
class _Arithmetic(Layer):
    other: Signal | float

    def _build(self, builder: Builder, x: Signal) -> Signal:
        operator, other = self._kind.title(), self.other
        if isinstance(other, Real):
            number = builder.constant("number", np.array(other, FLOAT32))
            return builder.signal(x.shape, operator, x.name, number)
        builder.check_own(other)
        assert isinstance(other, Signal)
        pairs = list(zip(x.shape, other.shape, strict=False))
        # With ranks that differ, broadcasting would pair the batch with another axis.
        if len(x.shape) != len(other.shape) or any(a != b and 1 not in (a, b) for a, b in pairs):
            raise builder.refusal(
                f"cannot combine samples of shapes {x.shape} and {other.shape}. Give them the "
                "same rank, and on each axis the same size or 1."
            )
        return builder.signal(map(max, pairs), operator, x.name, other.name)


class _Add(_Arithmetic):
    _kind = "add"


class _Mul(_Arithmetic):
    _kind = "mul"
