"""Reverse-mode differentiation of a trace."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass

import numpy.typing as npt

from workbench.arrays import Array, Shape, is_float
from workbench.primitives.cotangents import Cotangent, is_thin_product
from workbench.primitives.curves import Curve
from workbench.primitives.linear import Matmul, input_gradient
from workbench.primitives.loops.evaluated import EvaluatedRound
from workbench.primitives.loops.gradient import loop_gradients
from workbench.primitives.loops.rolled import LoopResult
from workbench.primitives.movement import Slice, reshape
from workbench.primitives.reductions import Sum
from workbench.primitives.tensor import (
    Gradients,
    Origin,
    ShapeKeeping,
    Tensor,
    ancestry,
    current_node,
    operands_of,
    setting,
)


@dataclass(frozen=True)
class Watch(ShapeKeeping):
    """The identity, recorded even on a constant."""

    carries_levels = True

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        return inputs[0]

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return [grad]


def watch(x: Tensor) -> Tensor:
    """`x` as a tensor whose uses do not fold away, so that its gradient can be asked for."""
    return Tensor(x.shape, x.dtype, x.value, Origin(Watch(), (x,)))


def recorded(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Such that all work on them leaves a trace, also when it is done eagerly."""
    return {name: watch(x) if x.is_constant else x for name, x in tensors.items()}


def gradients(output_grads: Mapping[Tensor, Tensor], wrt: Sequence[Tensor]) -> list[Tensor]:
    """The gradient of each watched tensor in `wrt`, given the gradients of some outputs."""
    trace = ancestry(output_grads)
    affected = set(wrt)
    for tensor in trace:
        passes = tensor.origin and (
            is_float(tensor.dtype) or tensor.origin.primitive.carries_levels
        )
        if passes and affected.intersection(operands_of(tensor)):
            affected.add(tensor)

    uses = Counter([*output_grads, *wrt, *(x for tensor in trace for x in operands_of(tensor))])
    cotangents = defaultdict(Cotangent, {x: Cotangent(grad) for x, grad in output_grads.items()})
    by_loop: dict[Tensor, dict[LoopResult, Tensor]] = defaultdict(dict)
    for tensor in reversed(trace):
        if tensor in by_loop:
            with setting(current_node, tensor.node):
                for operand, grad in _through_loop(tensor, by_loop[tensor], affected):
                    cotangents[operand].add(grad)
        elif tensor in cotangents and tensor.origin and affected.intersection(tensor.origin.inputs):
            grad = cotangents[tensor].total(tensor)
            with setting(current_node, tensor.node):
                if isinstance(result := tensor.origin.primitive, LoopResult):
                    by_loop[tensor.origin.inputs[0]][result] = grad
                elif curve := Curve.ending_in(tensor, affected, uses):
                    cotangents[curve.operand].add(grad * curve.slope())
                else:
                    _pass_back(grad, tensor, affected, cotangents)
    return [cotangents[x].total(x) for x in wrt]


def _through_loop(
    loop: Tensor, grads: Mapping[LoopResult, Tensor], affected: Set[Tensor]
) -> Iterable[tuple[Tensor, Tensor]]:
    if loop.origin and isinstance(primitive := loop.origin.primitive, EvaluatedRound):
        return primitive.operand_gradients(loop.origin.inputs, grads, affected)
    return loop_gradients(loop, grads, affected, gradients)


def _pass_back(
    grad: Tensor, tensor: Tensor, affected: Set[Tensor], cotangents: Mapping[Tensor, Cotangent]
) -> None:
    assert tensor.origin
    primitive, inputs = tensor.origin
    if isinstance(primitive, Slice):
        cotangents[inputs[0]].add_slice(primitive.ranges, grad)
    elif isinstance(primitive, Matmul) and is_thin_product(*inputs):
        a, b = inputs
        if a in affected:
            cotangents[a].add(input_gradient(grad, b))
        if b in affected:
            cotangents[b].add_product(a, grad)
    else:
        for operand, cotangent in zip(
            inputs, primitive.gradients(grad, tensor, *inputs), strict=True
        ):
            if cotangent is not None and operand in affected:
                cotangents[operand].add(_undo_broadcast(cotangent, operand.shape))


def _undo_broadcast(grad: Tensor, shape: Shape) -> Tensor:
    padded = (1,) * (grad.ndim - len(shape)) + shape
    stretched = [axis for axis, size in enumerate(padded) if size != grad.shape[axis]]
    return reshape(Sum.of(grad, stretched, keepdims=True) if stretched else grad, shape)
