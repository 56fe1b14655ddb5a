"""Einstein sums, grouped matrix products and determinants."""

import re
from collections import Counter
from collections.abc import Collection, Sequence, Sized
from itertools import combinations
from math import prod
from typing import NamedTuple

import numpy as np

from workbench.arrays import INT64
from workbench.operators.registry import operator
from workbench.primitives import elementwise as ew
from workbench.primitives.checks import CheckRange
from workbench.primitives.indexing import gather
from workbench.primitives.linear import Determinant
from workbench.primitives.movement import reshape, slice_along, transpose
from workbench.primitives.reductions import Sum
from workbench.primitives.tensor import ShapeError, Tensor, common_dtype, constant, current_node

operator("Det", since=11)(lambda x: Determinant()(x))

Label = str | int
"""A letter, or the position of an axis within the ellipsis, counted from the back."""


class _Term(NamedTuple):
    """An operand whose labels are distinct. Axes of size 1, which broadcast, are left out."""

    tensor: Tensor
    labels: list[Label]

    @classmethod
    def of(cls, x: Tensor, labels: Sequence[Label]) -> "_Term":
        kept = [axis for axis, size in enumerate(x.shape) if size != 1]
        x, labels = reshape(x, [x.shape[axis] for axis in kept]), [labels[axis] for axis in kept]
        while repeated := [label for label in labels if labels.count(label) > 1]:
            x, labels = _diagonal(x, labels, repeated[0])
        return cls(x, labels)

    def summed_to(self, wanted: Collection[Label]) -> "_Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in wanted]
        kept = [label for label in self.labels if label in wanted]
        return _Term(Sum.of(self.tensor, axes), kept) if axes else self

    def grouped(self, *groups: Sequence[Label]) -> Tensor:
        """With one axis for each group of labels."""
        axes = [[self.labels.index(x) for x in group if x in self.labels] for group in groups]
        ordered = transpose(self.tensor, [axis for group in axes for axis in group])
        return reshape(ordered, [prod(self.tensor.shape[axis] for axis in group) for group in axes])


def _diagonal(x: Tensor, labels: list[Label], label: Label) -> tuple[Tensor, list[Label]]:
    """The diagonal of the first two axes that have `label`, as the last axis."""
    pair = [axis for axis, other in enumerate(labels) if other == label][:2]
    rest = [axis for axis in range(x.ndim) if axis not in pair]
    size = x.shape[pair[0]]
    flat = reshape(transpose(x, rest + pair), [*(x.shape[axis] for axis in rest), size * size])
    diagonal = slice_along(flat, -1, range(0, size * size, size + 1))
    return diagonal, [*(labels[axis] for axis in rest), label]


def _contract(a: _Term, b: _Term, wanted: Collection[Label], sizes: dict[Label, int]) -> _Term:
    a, b = a.summed_to({*wanted, *b.labels}), b.summed_to({*wanted, *a.labels})
    batch = [x for x in a.labels if x in b.labels and x in wanted]
    depth = [x for x in a.labels if x not in wanted]
    rows = [x for x in a.labels if x not in b.labels]
    columns = [x for x in b.labels if x not in a.labels]
    labels = batch + rows + columns
    if not depth or not (rows or columns):  # as matrices, these would be tiny
        axes = [[label] for label in labels + depth]
        return _Term(a.grouped(*axes) * b.grouped(*axes), labels + depth).summed_to(labels)
    leading = [batch] if batch else []
    product = a.grouped(*leading, rows, depth) @ b.grouped(*leading, depth, columns)
    return _Term(reshape(product, [sizes[label] for label in labels]), labels)


def _labels(term: str, ellipsis_axes: int) -> list[Label]:
    before, ellipsis, after = term.partition("...")
    if not re.fullmatch("[A-Za-z]*", before + after):
        raise ValueError(f"{term!r} is not a term of an equation")
    return [*before, *(range(-ellipsis_axes, 0) if ellipsis else ()), *after]


def parse_equation(equation: str, shapes: Sequence[Sized]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of each input, and those of the output. An ellipsis becomes negative numbers."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = zip(left.split(","), shapes, strict=False)
    labels = [_labels(term, len(shape) - len(term.replace("...", ""))) for term, shape in terms]
    if left.count(",") + 1 != len(shapes) or [*map(len, labels)] != [*map(len, shapes)]:
        raise ShapeError(f"{equation!r} does not fit shapes {shapes}")
    counts = Counter(label for term in labels for label in term)
    if not arrow:
        right = "..." + "".join(sorted(x for x in counts if isinstance(x, str) and counts[x] == 1))
    output = _labels(right, sum(isinstance(label, int) for label in counts))
    if len(counts.keys() & output) != len(output):
        raise ValueError(f"the output of {equation!r} repeats a label, or has a new one")
    return labels, output


@operator("Einsum", since=12)
def einsum(*inputs: Tensor, equation: str) -> Tensor:
    labels, output = parse_equation(equation, [x.shape for x in inputs])
    sizes: dict[Label, int] = {}
    for x, term in zip(inputs, labels, strict=True):
        for label, size in zip(term, x.shape, strict=True):
            (sizes[label],) = ew.broadcast_shapes((sizes.get(label, 1),), (size,))
    terms = [_Term.of(ew.widen(x), term) for x, term in zip(inputs, labels, strict=True)]

    def others(pair: tuple[int, int]) -> list[_Term]:
        return [term for index, term in enumerate(terms) if index not in pair]

    def wanted_after(pair: tuple[int, int]) -> set[Label]:
        return set(output).union(*(term.labels for term in others(pair)))

    def result_size(pair: tuple[int, int]) -> int:
        own = {label for index in pair for label in terms[index].labels}
        return prod(sizes[label] for label in own & wanted_after(pair))

    while len(terms) > 1:
        first, second = pair = min(combinations(range(len(terms)), 2), key=result_size)
        terms = [_contract(terms[first], terms[second], wanted_after(pair), sizes), *others(pair)]
    result = terms[0].summed_to(output).grouped(*([label] for label in output))
    return ew.cast(result, common_dtype(*inputs))


@operator("GroupedMatMul", since=29)
def grouped_matmul(
    x: Tensor, weights: Tensor, indices: Tensor, bias: Tensor | None = None, *, transB: int = 0
) -> Tensor:
    matrices = ew.widen(weights.T if transB else weights)
    (tokens, depth), (groups, _, columns), (_, selections) = x.shape, matrices.shape, indices.shape
    if matrices.shape[1] != depth or indices.shape[0] != tokens:
        raise ShapeError(
            f"weights {weights.shape} and indices {indices.shape} do not fit {x.shape}"
        )
    advice = f"Check the groups that are chosen for node {current_node.get()!r}."
    chosen = CheckRange(range(groups), "Group", advice)(ew.cast(indices, INT64))
    # Shapes must not depend on the choice: copy the chosen matrices if few, or multiply by all.
    if tokens * selections < groups:
        y = einsum(ew.widen(x), gather(matrices, chosen, 0), equation="mk,mskn->msn")
    else:
        rows = chosen * tokens + constant(np.arange(tokens)[:, None], INT64)
        y = gather(reshape(ew.widen(x) @ matrices, (groups * tokens, columns)), rows, 0)
    if bias is not None:
        y += gather(reshape(ew.widen(bias), (groups, columns)), chosen, 0)
    return ew.cast(y, x.dtype)
