"""Sums the contributions to a cotangent, in time that grows linearly with a loop's length.

An unrolled loop takes a slice of its input at each step, and multiplies by the same weights. Taken
one by one, each step's term would be as large as the whole input, or as all the weights.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from math import prod

from workbench.primitives.elementwise import gradient_type
from workbench.primitives.linear import as_rows, weight_gradient
from workbench.primitives.movement import Embed, concatenate, full
from workbench.primitives.tensor import Tensor, current_node, setting
from workbench.sizes.arithmetic import is_large, is_whole

Ranges = tuple[range, ...]


def is_thin_product(a: Tensor, b: Tensor) -> bool:
    """Whether the factors of the gradient of `b` in `a @ b` are smaller than that gradient."""
    return b.ndim == 2 and is_large(b.size - prod(a.shape[:-1]) * sum(b.shape), 0)


class Cotangent:
    """What the uses of one tensor contribute to its gradient."""

    def __init__(self, whole: Tensor | None = None) -> None:
        self._whole = whole
        self._slices: dict[Ranges, Tensor] = {}
        self._products: list[tuple[Tensor, Tensor]] = []
        self._node = ""  # of a use whose term was put off

    def add(self, term: Tensor) -> None:
        self._whole = term if self._whole is None else self._whole + term

    def add_slice(self, ranges: Ranges, grad: Tensor) -> None:
        """The term that is `grad` at `ranges`, and zero elsewhere."""
        self._node = current_node.get()
        if grad.size:
            self._slices[ranges] = self._slices[ranges] + grad if ranges in self._slices else grad

    def add_product(self, a: Tensor, grad: Tensor) -> None:
        """The term `a.T @ grad`."""
        self._node = current_node.get()
        self._products.append((as_rows(a), as_rows(grad)))

    def total(self, tensor: Tensor) -> Tensor:
        with setting(current_node, self._node):
            if self._products:
                # In the loop's own order, as its input's gradient has them.
                lefts, grads = zip(*reversed(self._products), strict=True)
                self.add(weight_gradient(concatenate(lefts, 0), concatenate(grads, 0)))
            for term in _placed(self._slices, tensor):
                self.add(term)
        self._slices, self._products = {}, []
        return (
            full(tensor.shape, 0, gradient_type(tensor.dtype))
            if self._whole is None
            else self._whole
        )


def _placed(slices: Mapping[Ranges, Tensor], tensor: Tensor) -> Iterator[Tensor]:
    """Full-size terms. Slices that each take one run of the same axis are joined."""
    runs: dict[int, list[tuple[int, Tensor]]] = defaultdict(list)
    for ranges, grad in slices.items():
        cut = [axis for axis, size in enumerate(tensor.shape) if not is_whole(ranges[axis], size)]
        if not cut:
            yield grad
        elif len(cut) == 1 and ranges[cut[0]].step == 1:
            runs[cut[0]].append((ranges[cut[0]].start, grad))
        else:
            yield Embed(ranges, tensor.shape)(grad)
    for axis, pieces in runs.items():
        pieces.sort(key=lambda piece: piece[0])
        while pieces:
            joined, pieces = _join(pieces, tensor, axis)
            yield joined


def _join(
    pieces: list[tuple[int, Tensor]], tensor: Tensor, axis: int
) -> tuple[Tensor, list[tuple[int, Tensor]]]:
    """The sorted pieces side by side, with zeros in the gaps, and those that would overlap."""

    def zeros(size: int) -> Tensor:
        return full(
            (*tensor.shape[:axis], size, *tensor.shape[axis + 1 :]), 0, gradient_type(tensor.dtype)
        )

    parts, overlapping, end = [], [], 0
    for start, grad in pieces:
        if start < end:
            overlapping.append((start, grad))
        else:
            parts += [zeros(start - end), grad] if start > end else [grad]
            end = start + grad.shape[axis]
    if end < tensor.shape[axis]:
        parts.append(zeros(tensor.shape[axis] - end))
    return concatenate(parts, axis), overlapping
