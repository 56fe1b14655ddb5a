"""Blocks of one operator each, to put losses together from."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from workbench.arrays import FLOAT32, Array
from workbench.compat.onnxruntime.training.onnxblock.block import Block, fresh_name
from workbench.errors import unknown_name

__all__ = [
    "Abs",
    "Add",
    "Block",
    "Cast",
    "Clip",
    "Constant",
    "Div",
    "InputLike",
    "Linear",
    "Log",
    "Mul",
    "Neg",
    "PassThrough",
    "Pow",
    "ReduceMean",
    "ReduceSum",
    "Sigmoid",
    "Sub",
]


def _initializer(graph: onnx.GraphProto, kind: str, content: Array | float | list[float]) -> str:
    name = fresh_name(graph, kind)
    graph.initializer.append(numpy_helper.from_array(np.array(content, FLOAT32), name))
    return name


def _node(graph: onnx.GraphProto, op_type: str, *inputs: str, **attributes: Any) -> str:
    output, name = fresh_name(graph, f"{op_type.lower()}_output"), fresh_name(graph, op_type)
    graph.node.append(helper.make_node(op_type, inputs, [output], name, **attributes))
    return output


class _Operator(Block):
    _op_type: str

    def __init__(self, **attributes: Any) -> None:
        self._attributes = attributes

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:  # a user's subclass keeps its parent's operator
            cls._op_type = cls.__name__

    def build(self, *input_names: str) -> str:
        return _node(self.base.graph, self._op_type, *input_names, **self._attributes)


class Abs(_Operator):
    """The absolute value."""


class Add(_Operator):
    """The sum of two values."""


class Div(_Operator):
    """The quotient of two values."""


class Log(_Operator):
    """The natural logarithm."""


class Mul(_Operator):
    """The product of two values."""


class Neg(_Operator):
    """The negative."""


class Sigmoid(_Operator):
    """1 / (1 + exp(-x))."""


class Sub(_Operator):
    """The difference of two values."""


class ReduceMean(_Operator):
    """The mean of all elements."""

    def __init__(self, keepdims: bool = True) -> None:
        super().__init__(keepdims=int(keepdims))


class ReduceSum(_Operator):
    """The sum of all elements."""

    def __init__(self, keepdims: bool = True) -> None:
        super().__init__(keepdims=int(keepdims))


class Cast(_Operator):
    """Converts to the type `to`, given by its number in ONNX."""

    def __init__(self, to: int) -> None:
        super().__init__(to=to)


class Constant(Block):
    """A float32 of shape [1]."""

    def __init__(self, value_float: float) -> None:
        self._value = value_float

    def build(self) -> str:
        return _initializer(self.base.graph, "initializer", [self._value])


class Pow(Block):
    """Raises to a fixed power."""

    def __init__(self, exponent: float) -> None:
        self._exponent = Constant(exponent)

    def build(self, pow_input_name: str) -> str:
        return _node(self.base.graph, "Pow", pow_input_name, self._exponent())


class Clip(Block):
    """Limits a value to these bounds."""

    def __init__(self, clip_min: float | None = None, clip_max: float | None = None) -> None:
        self._bounds = clip_min, clip_max

    def build(self, clip_input_name: str) -> str:
        graph = self.base.graph
        bounds = ["" if x is None else _initializer(graph, "clip", x) for x in self._bounds]
        return _node(graph, "Clip", clip_input_name, *bounds)


class Linear(Block):
    """Its weights are drawn from NumPy's global generator, with a standard deviation of 1."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        alpha: float = 1.0,
        beta: float = 1.0,
    ) -> None:
        self._shapes: dict[str, tuple[int, ...]] = {"weight": (in_features, out_features)}
        self._shapes |= {"bias": (out_features,)} if bias else {}
        self._factors = {"alpha": float(alpha), "beta": float(beta)}

    def build(self, linear_input_name: str) -> str:
        weights = [
            _initializer(self.base.graph, f"linear.{kind}", np.random.standard_normal(shape))
            for kind, shape in self._shapes.items()
        ]
        return _node(self.base.graph, "Gemm", linear_input_name, *weights, **self._factors)


class PassThrough(Block):
    """Returns its inputs as they are."""

    def build(self, *input_names: str) -> tuple[str, ...]:
        return input_names


class InputLike(Block):
    """A new input with the type and shape of the input or output `like`."""

    def __init__(self, like: str) -> None:
        self._like = like

    def build(self, input_name: str | None = None) -> str:
        graph = self.base.graph
        types = {value.name: value.type for value in (*graph.output, *graph.input)}
        if self._like not in types:
            raise unknown_name("input or output", self._like, types)
        name = input_name or fresh_name(graph, "input")
        graph.input.append(helper.make_value_info(name, types[self._like]))
        return name
