"""Reverse-mode differentiation of a trace."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy.typing as npt

from workbench.arrays import Array, DType, Shape, is_float
from workbench.primitives.movement import full, reshape
from workbench.primitives.reductions import Sum
from workbench.primitives.tensor import (
    Gradients,
    Origin,
    Primitive,
    Tensor,
    ancestry,
    current_node,
    setting,
)


@dataclass(frozen=True)
class Watch(Primitive):
    """The identity, recorded even on a constant."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return inputs[0].shape, inputs[0].dtype

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        return inputs[0]

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return [grad]


def watch(x: Tensor) -> Tensor:
    """`x` as a tensor whose uses do not fold away, so that its gradient can be asked for."""
    return Tensor(x.shape, x.dtype, x.value, Origin(Watch(), (x,)))


def gradients(output_grads: Mapping[Tensor, Tensor], wrt: Sequence[Tensor]) -> list[Tensor]:
    """The gradient of each watched tensor in `wrt`, given the gradients of some outputs."""
    trace = ancestry(output_grads)
    affected = set(wrt)
    for tensor in trace:
        if tensor.origin and is_float(tensor.dtype) and affected.intersection(tensor.origin.inputs):
            affected.add(tensor)

    grads = dict(output_grads)
    for tensor in reversed(trace):
        if tensor not in grads or not tensor.origin:
            continue
        primitive, inputs = tensor.origin
        if affected.isdisjoint(inputs):
            continue
        with setting(current_node, tensor.node):
            shares = primitive.gradients(grads[tensor], tensor, *inputs)
            for operand, share in zip(inputs, shares, strict=True):
                if share is not None and operand in affected:
                    share = _undo_broadcast(share, operand.shape)
                    grads[operand] = grads[operand] + share if operand in grads else share
    return [grads[x] if x in grads else full(x.shape, 0, x.dtype) for x in wrt]


def _undo_broadcast(grad: Tensor, shape: Shape) -> Tensor:
    padded = (1,) * (grad.ndim - len(shape)) + shape
    stretched = [axis for axis, size in enumerate(padded) if size != grad.shape[axis]]
    return reshape(Sum.of(grad, stretched, keepdims=True) if stretched else grad, shape)
