"""Matrix products."""

import re
from collections.abc import Sequence
from string import ascii_letters

from workbench.compat.onnxruntime.training.generation.rules.table import (
    ForwardNode,
    Gradients,
    rule,
    sum_to,
)
from workbench.compat.onnxruntime.training.generation.values import (
    MICROSOFT,
    GraphValue,
    NoGradientError,
)
from workbench.operators.products import parse_equation
from workbench.primitives.tensor import ShapeError


@rule("Gemm")
def gemm(
    step: ForwardNode,
    dy: GraphValue,
    a: GraphValue,
    b: GraphValue,
    c: GraphValue | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Gradients:
    def product(left: GraphValue, flip_left: int, right: GraphValue, flip_right: int) -> GraphValue:
        return left.op("Gemm", right, transA=flip_left, transB=flip_right, alpha=alpha)

    da = product(b, transB, dy, 1) if transA else product(dy, 0, b, 1 - transB)
    db = product(dy, 1, a, transA) if transB else product(a, 1 - transA, dy, 0)
    return da, db, c and sum_to(dy, c, step.y.dims) * beta


@rule("MatMul")
def matmul(step: ForwardNode, dy: GraphValue, a: GraphValue, b: GraphValue) -> Gradients:
    if b.rank == 2:  # a dense layer: one product over all rows, not one per sample and a sum
        rows, dy_rows = a.op("Flatten", axis=-1), dy.op("Flatten", axis=-1)
        return dy_rows.op("Gemm", b, transB=1).like(a), rows.op("Gemm", dy_rows, transA=1)
    if b.rank == 1:
        column = dy.op("Unsqueeze", [-1])
        return column * b, (column * a).op("Flatten", axis=-1).sum([0], keepdims=0)
    if a.rank == 1:
        row = dy.op("Unsqueeze", [-2])
        others = [*range(b.rank - 2), b.rank - 1]
        return (row * b).sum(others, keepdims=0), row * a.op("Unsqueeze", [-1])

    def summed(gradient: GraphValue, x: GraphValue) -> GraphValue:
        full = step.y.dims and x.dims and (*step.y.dims[:-2], *x.dims[-2:])
        return sum_to(gradient, x, full)

    da = dy.op("FusedMatMul", b, transB=1, domain=MICROSOFT)
    return summed(da, a), summed(a.op("FusedMatMul", dy, transA=1, domain=MICROSOFT), b)


@rule("Einsum")
def einsum(step: ForwardNode, dy: GraphValue, *operands: GraphValue, equation: str) -> Gradients:
    *terms, result = _spelled_out(equation.replace(" ", ""), operands)

    def gradient(index: int) -> GraphValue:
        x, own = operands[index], terms[index]
        if len(set(own)) < len(own):
            raise NoGradientError(f"the term {own!r} takes a diagonal")
        given = ",".join([result, *terms[:index], *terms[index + 1 :]])
        shared = "".join(letter for letter in own if letter in given)
        dx = dy.op(
            "Einsum", *operands[:index], *operands[index + 1 :], equation=f"{given}->{shared}"
        )
        if private := [axis for axis, letter in enumerate(own) if letter not in shared]:
            dx = dx.op("Unsqueeze", private)
        return sum_to(dx.op("Expand", x.shape()), x, (None,) * len(own))

    return [gradient(index) if step.wants(index) else None for index in range(len(operands))]


def _spelled_out(equation: str, operands: Sequence[GraphValue]) -> list[str]:
    """The terms and then the result, with letters in place of ellipses."""
    # Only an ellipsis needs the number of axes to be known.
    written = zip(operands, re.split(",|->", equation), strict=False)
    shapes = [x.dims or [None] * (x.rank if "..." in term else len(term)) for x, term in written]
    try:
        terms, result = parse_equation(equation, shapes)
    except (ShapeError, ValueError) as error:
        raise NoGradientError(error) from None
    spare = [letter for letter in ascii_letters if letter not in equation]
    return ["".join(x if isinstance(x, str) else spare[x] for x in t) for t in [*terms, result]]
