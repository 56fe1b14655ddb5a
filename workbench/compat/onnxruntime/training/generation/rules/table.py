"""The tables of gradient rules and of rewrites, and the node as both see it.

A rule takes the step, the gradient of the node's first output, and those of the node's first inputs
and of its attributes that it names. It returns the gradient of the first input, or a sequence with
one for each input. A rewrite takes the same without the gradient, and returns what replaces the
node's outputs.
"""

import inspect
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import onnx_ir as ir

from workbench.compat.onnxruntime.training.generation.values import (
    MICROSOFT,
    Dims,
    GraphValue,
    NameScope,
    Operand,
)
from workbench.graph.building import Builder
from workbench.graph.nodes import plain_value

Gradients = Sequence[GraphValue | None]
Function = TypeVar("Function", bound=Callable[..., GraphValue | Gradients])


@dataclass(frozen=True)
class Rule:
    function: Callable[..., GraphValue | Gradients]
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


class ForwardNode(NameScope):
    """A forward node, with the gradients that have reached it."""

    def __init__(
        self,
        builder: Builder,
        node: ir.Node,
        suffix: str = "",
        path: Container[ir.Value] = (),
        gradients: Mapping[ir.Value, ir.Value] | None = None,
    ) -> None:
        super().__init__(builder, (node.name or node.op_type) + suffix)
        self.node, self._path, self._gradients = node, path, gradients or {}
        self.inputs = [self[x] if x else None for x in node.inputs]
        self.attributes = {name: plain_value(a) for name, a in node.attributes.items()}

    def apply(self, chosen: Rule, *leading: GraphValue) -> Gradients:
        named = inspect.getfullargspec(chosen.function)
        arguments = [self, *leading, *self.inputs][: None if named.varargs else len(named.args)]
        attributes = {name: x for name, x in self.attributes.items() if name in named.kwonlyargs}
        results = chosen.function(*arguments, **attributes)
        return [results] if isinstance(results, GraphValue) else results

    @property
    def y(self) -> GraphValue:
        return self.output(0)

    def output(self, index: int) -> GraphValue:
        """The forward node gains this output if it lacks it."""
        return self[self.builder.output(self.node, index)]

    def is_reached(self, index: int) -> bool:
        return self.output(index).ir in self._gradients

    def gradient(self, index: int) -> GraphValue:
        """That of an output: zeros if the loss does not depend on it."""
        y = self.output(index)
        return self[self._gradients[y.ir]] if self.is_reached(index) else y.filled(0.0)

    def wants(self, index: int) -> bool:
        """Whether the gradient of this input is of any use."""
        return index < len(self.inputs) and self.node.inputs[index] in self._path

    def again(self, *inputs: Operand, **changes: Any) -> GraphValue:
        """The same operator on other inputs. An attribute set to None is left out."""
        return self.op(self.node.op_type, *inputs, **self.attributes | changes)

    def become(self, operator: str) -> None:
        """Turns the forward node into one of ONNX Runtime's that saves more for the way back."""
        self.node.op_type, self.node.domain = operator, MICROSOFT


def sum_to(gradient: GraphValue, x: GraphValue, full: Dims | None) -> GraphValue:
    """Sums `gradient`, whose shape is `full`, over the axes along which `x` was repeated."""
    if x.dims == ():
        return gradient.sum(keepdims=0)
    axes = _repeated_axes(x.dims, full)
    if axes is None:
        shapes = [x.shape(), gradient.shape()]
        found, _ = x.scope.ops("BroadcastGradientArgs", shapes, 2, domain=MICROSOFT)
        return gradient.op("ReduceSum", found, noop_with_empty_axes=1).like(x)
    return gradient.sum(axes).like(x) if axes else gradient


def _repeated_axes(own: Dims | None, full: Dims | None) -> list[int] | None:
    """None if that shows only at run time: a size that is not fixed may turn out to be 1."""
    if own is None or full is None or len(own) > len(full):
        return None
    added = len(full) - len(own)
    axes = list(range(added))
    for axis, size in enumerate(own, added):
        if size is not None and size == full[axis]:
            continue
        if not isinstance(size, int):
            return None
        if size == 1:
            axes.append(axis)
    return axes
