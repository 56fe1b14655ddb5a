"""Elementwise work as plain data, from which a back end generates a loop."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from workbench.arrays import DType
from workbench.primitives.normalization import SumDeviations
from workbench.primitives.reductions import SumSquares
from workbench.primitives.tensor import Tensor, ancestry, operands_of


class Operation(NamedTuple):
    """`operands` number the expression's inputs first, and then its earlier operations."""

    name: str
    operands: tuple[int, ...]
    dtype: DType


class Expression(NamedTuple):
    operations: tuple[Operation, ...]
    outputs: tuple[int, ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(operation.name for operation in self.operations))

    def after(self, first: "Expression", inputs: int, more: int) -> "Expression":
        """With the result of `first` for its first input, of `inputs`.

        `first` reads that same input, and then `more` others, which come after all of these.
        """
        own = [0, *range(inputs, inputs + more + len(first.operations))]
        start = inputs + more + len(first.operations)
        later = [
            own[first.outputs[0]],
            *range(1, inputs),
            *range(start, start + len(self.operations)),
        ]
        operations = tuple(
            operation._replace(operands=tuple(numbers[i] for i in operation.operands))
            for expression, numbers in [(first, own), (self, later)]
            for operation in expression.operations
        )
        return Expression(operations, tuple(later[i] for i in self.outputs))


COPY = Expression((), (0,))


def summand(total: Tensor) -> Tensor:
    """The elementwise tensor that a fused sum adds up."""
    assert total.origin
    primitive, (x, *centre) = total.origin
    term = x - centre[0] if isinstance(primitive, SumDeviations) else x
    return term * term if isinstance(primitive, SumSquares | SumDeviations) else term


def expression_of(
    results: Sequence[Tensor], in_memory: Callable[[Tensor], bool], product: Tensor | None = None
) -> tuple[list[Tensor], Expression]:
    """How to get `results` from what is in memory, and those inputs, after the product."""

    def is_input(tensor: Tensor) -> bool:
        return tensor is product or in_memory(tensor)

    steps = [tensor for tensor in ancestry(results, stop=is_input) if not is_input(tensor)]
    # In the order of use, so that the same layer elsewhere gives the same code.
    used = [x for tensor in steps for x in operands_of(tensor)] + list(results)
    inputs = list(dict.fromkeys([*([] if product is None else [product]), *filter(is_input, used)]))
    number = {tensor: index for index, tensor in enumerate([*inputs, *steps])}
    operations = tuple(
        Operation(x.origin.primitive.name, tuple(number[y] for y in x.origin.inputs), x.dtype)
        for x in steps
        if x.origin
    )
    return inputs, Expression(operations, tuple(number[x] for x in results))
