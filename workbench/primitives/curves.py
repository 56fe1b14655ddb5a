"""Activations that a file spells out in several steps, such as GELU and SiLU.

Step by step, their backward pass would read the operand and most of the steps' results. Their slope
is one tensor, and the forward pass can compute it while it has the others in registers.
"""

from collections import Counter
from collections.abc import Set
from typing import NamedTuple

from workbench.arrays import is_narrow_float
from workbench.primitives import elementwise as ew
from workbench.primitives.tensor import Tensor, constant, operands_of

_COSTLY = {ew.erf, ew.exp, ew.sigmoid, ew.softplus, ew.tanh}
# ReLU and its like are not here: they stop an infinite gradient, which a slope of 0 would make NaN.
_SMOOTH = {*_COSTLY, ew.add, ew.subtract, ew.multiply, ew.divide, ew.negative, ew.log, ew.log1p}
_MAX_STEPS = 12


class Curve(NamedTuple):
    """A function of one tensor, element by element, whose steps nothing else uses."""

    operand: Tensor
    steps: list[Tensor]
    """The newest first."""

    @classmethod
    def ending_in(
        cls, result: Tensor, affected: Set[Tensor], uses: Counter[Tensor]
    ) -> "Curve | None":
        """The shortest curve that has a costly step, and uses its operand more than once."""
        steps: list[Tensor] = []
        reached = Counter({result: uses[result]})  # how many of each one's uses are in the steps
        while len(steps) < _MAX_STEPS:
            step = max(reached, key=lambda tensor: tensor.serial)
            if reached.pop(step) < uses[step] or not _is_step(step, affected):
                return None
            steps.append(step)
            reached.update(x for x in operands_of(step) if x in affected)
            forks = len(reached) == 1 and reached.total() > 1
            if forks and any(x.origin and x.origin.primitive in _COSTLY for x in steps):
                return cls(next(iter(reached)), steps)
        return None

    def slope(self) -> Tensor:
        result = self.steps[0]
        grads = {result: constant(1, result.dtype)}
        for step in self.steps:
            assert step.origin
            primitive, inputs = step.origin
            for x, share in zip(
                inputs, primitive.gradients(grads[step], step, *inputs), strict=True
            ):
                assert share is not None
                grads[x] = grads[x] + share if x in grads else share
        return ew.early(grads[self.operand])


def _is_step(tensor: Tensor, affected: Set[Tensor]) -> bool:
    """Its other operands are single numbers. In float16, a slope could overflow on its own."""
    if not tensor.origin or not isinstance(ufunc := tensor.origin.primitive, ew.Ufunc):
        return False
    if ufunc not in _SMOOTH or is_narrow_float(tensor.dtype):
        return False
    operands = [x for x in tensor.origin.inputs if x in affected]
    others = (x for x in tensor.origin.inputs if x not in affected)
    same_shape = bool(operands) and all(x.shape == tensor.shape for x in operands)
    return same_shape and all(x.size == 1 for x in others)
