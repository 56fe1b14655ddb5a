"""What a layer is, and the graph under construction that it adds to."""

from abc import ABC, abstractmethod
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import onnx

from workbench.arrays import FLOAT32, Array, Shape


class Signal(NamedTuple):
    """A value of the graph, and the shape of one sample of it."""

    name: str
    shape: Shape


class Builder:
    def __init__(self, seed: int) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(seed)
        self._scope = ""
        self._counts: Counter[str] = Counter()

    def add(self, layer: "Layer", x: Signal) -> Signal:
        """Applies a layer, under a name such as `dense2`."""
        kind = type(layer).__name__.lower()
        self._counts[kind] += 1
        self._scope = f"{kind}{self._counts[kind]}"
        return layer._build(self, x)

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Adds a node, and returns the name of its output."""
        name = self._scope
        self.nodes.append(onnx.helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def initializer(self, name: str, value: Array) -> str:
        self.initializers.append(onnx.numpy_helper.from_array(value, f"{self._scope}.{name}"))
        return self.initializers[-1].name

    def uniform(self, name: str, shape: Shape, fan_in: int) -> str:
        """A weight drawn as PyTorch draws it by default."""
        bound = fan_in**-0.5
        return self.initializer(name, self.random.uniform(-bound, bound, shape).astype(FLOAT32))


class Layer(ABC):
    @abstractmethod
    def _build(self, builder: Builder, x: Signal) -> Signal: ...
