"""The tables of gradient rules and of rewrites, and the node as both see it.

A rule takes the step, the gradient of the node's first output, the node's inputs, and the
attributes that it names. It returns the gradient of the first input, or a sequence with one for
each input. A rewrite takes the same without the gradient, and returns what replaces the node's
outputs, or None to keep the node.
"""

import inspect
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import onnx
from onnx import helper

from workbench.compat.onnxruntime.training.generation.builder import (
    MICROSOFT,
    Builder,
    Operand,
    Value,
)

Gradients = Sequence[Value | None]
Function = TypeVar("Function", bound=Callable[..., Value | Gradients | None])


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Value | Gradients | None]
    broadcasts: bool = False
    """Its gradients have the output's shape, and are yet to be summed to the inputs' shapes."""
    outputs: int | None = 1
    """How many outputs' gradients it takes into account; None for all."""


RULES: dict[tuple[str, str], Rule] = {}
REWRITES: dict[tuple[str, str], Rule] = {}


def rule(
    *operators: str, domain: str = "", broadcasts: bool = False, outputs: int | None = 1
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.update({(domain, name): Rule(function, broadcasts, outputs) for name in operators})
        return function

    return register


def rewrite(*operators: str) -> Callable[[Function], Function]:
    """For an operator that is easier to differentiate when spelled with other standard ones."""

    def register(function: Function) -> Function:
        REWRITES.update({("", name): Rule(function) for name in operators})
        return function

    return register


class Step:
    """A forward node, with the gradients that have reached it."""

    def __init__(
        self,
        builder: Builder,
        node: onnx.NodeProto,
        path: Container[str] = (),
        gradients: Mapping[str, Value] | None = None,
    ) -> None:
        self.builder, self.node = builder, node
        self._path, self._gradients = path, gradients or {}
        self.inputs = [builder[name] if name else None for name in node.input]
        self.attributes = {a.name: _plain(helper.get_attribute_value(a)) for a in node.attribute}

    def apply(self, chosen: Rule, *leading: Value) -> Gradients:
        named = inspect.getfullargspec(chosen.function).kwonlyargs
        attributes = {name: x for name, x in self.attributes.items() if name in named}
        results = chosen.function(self, *leading, *self.inputs, **attributes)
        return [results] if isinstance(results, Value) else results or []

    @property
    def y(self) -> Value:
        return self.output(0)

    def output(self, index: int) -> Value:
        """The forward node gains this output if it lacks it."""
        outputs = self.node.output
        outputs.extend([""] * (index + 1 - len(outputs)))
        outputs[index] = outputs[index] or self.builder.fresh_name("saved")
        return self.builder[outputs[index]]

    def is_reached(self, index: int) -> bool:
        return index < len(self.node.output) and self.node.output[index] in self._gradients

    def gradient(self, index: int) -> Value:
        """That of an output: zeros if the loss does not depend on it."""
        output = self.output(index)
        return self._gradients.get(output.name) or output.filled(0.0)

    def wants(self, index: int) -> bool:
        """Whether the gradient of this input is of any use."""
        return index < len(self.node.input) and self.node.input[index] in self._path

    def again(self, *inputs: Operand, **changes: Any) -> Value:
        """The same operator on other inputs. An attribute set to None is left out."""
        return self.builder.op(self.node.op_type, *inputs, **self.attributes | changes)

    def become(self, operator: str, **attributes: Any) -> None:
        """Turns the forward node into one of ONNX Runtime's that saves more for the way back."""
        self.node.op_type, self.node.domain = operator, MICROSOFT
        del self.node.attribute[:]
        self.node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())


def _plain(attribute: Any) -> Any:
    if isinstance(attribute, list):
        return [_plain(item) for item in attribute]
    return attribute.decode(errors="replace") if isinstance(attribute, bytes) else attribute
