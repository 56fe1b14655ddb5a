"""What an eager run records of a round that an executable ran, so that gradients pass it."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from workbench.arrays import FLOAT32, Array, DType, Shape
from workbench.primitives.loops.rolled import LoopResult
from workbench.primitives.opaque import derived_from
from workbench.primitives.tensor import Origin, Primitive, Tensor, constant

Backward = Callable[[Mapping[int, Array], Sequence[int]], Iterable[Array]]
"""From the gradients of some results to those of some operands, which both go by position."""


@dataclass(frozen=True, eq=False)
class EvaluatedRound(Primitive):
    backward: Backward

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return (), FLOAT32

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        return np.float32(0)

    def operand_gradients(
        self,
        operands: Sequence[Tensor],
        grads: Mapping[LoopResult, Tensor],
        affected: Container[Tensor],
    ) -> Iterable[tuple[Tensor, Tensor]]:
        seeds = {x.position: grad.numpy() for x, grad in grads.items() if isinstance(x, _Result)}
        wanted = [i for i, x in enumerate(operands) if x in affected]
        for position, grad in zip(wanted, self.backward(seeds, wanted), strict=True):
            yield operands[position], derived_from(grad, *operands, *grads.values())


@dataclass(frozen=True, eq=False)
class _Result(LoopResult):
    position: int


def result_of(evaluated: Tensor, position: int, value: Array) -> Tensor:
    if evaluated.is_constant:
        return constant(value)
    origin = Origin(_Result(constant(value), position), (evaluated,))
    return Tensor(value.shape, value.dtype, value, origin)
