"""Proves that a trace treats the samples of a batch alike and apart, and says what one undergoes.

Like a gradient, the question goes backward: if the samples lie along this axis of a result, each
primitive says where they must lie in its operands. It ends well at a feed's batch axis, or at a
constant that repeats for each sample. No feed and no parameter needs a value.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from math import prod
from typing import NamedTuple, NoReturn, TypeAlias

import numpy as np

from workbench.arrays import Array, DType, Shape
from workbench.primitives import movement
from workbench.primitives.checks import Check
from workbench.primitives.conversion import Convert
from workbench.primitives.convolution import Convolve, ConvolveBack
from workbench.primitives.differentiation import Watch
from workbench.primitives.elementwise import Elementwise
from workbench.primitives.fourier import Fourier
from workbench.primitives.indexing import Gather
from workbench.primitives.linear import Matmul
from workbench.primitives.pooling import Pool
from workbench.primitives.quantization.products import IntegerProduct
from workbench.primitives.reductions import Reduction
from workbench.primitives.scans import Scan
from workbench.primitives.softmax import CrossEntropy, LogSoftmax, Softmax
from workbench.primitives.tensor import Primitive, Tensor, operands_of

_MIXES = "mixes the samples of a batch, or drops some"
_GEOMETRY = ("axis", "axes", "ranges", "shape")  # the fields that depend on the batch size


class NotSamplewise(Exception):
    """Its text goes on from "the node ..."."""


class Place(NamedTuple):
    """Where the samples lie in a tensor: its axis is (lead, samples, rest), flattened."""

    axis: int
    lead: int = 1


Placed: TypeAlias = tuple[Tensor, Place | None]
"""Without a place, all samples share the tensor."""


@dataclass(frozen=True)
class PerSample(Primitive):
    """Stands for a node's result, where only its operator's definition shows it to be samplewise.

    The samples may lie along any of `allowed`, in the result and the operands alike.
    """

    label: str
    shape: Shape
    dtype: DType
    allowed: tuple[int, ...]
    is_noise: bool

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return self.shape, self.dtype

    def evaluate(self, *inputs: Array) -> NoReturn:
        raise NotImplementedError("evaluating a stand-in")


class Forms:
    """Numbers what one sample undergoes. Traces that share a `table` get the same number only for
    the same computation, whatever their batch sizes.
    """

    def __init__(
        self,
        table: dict[Hashable, int],
        samples: int,
        sources: Mapping[Tensor, tuple[str, int | None]],
    ) -> None:
        """`sources` has the name and the batch axis of each placeholder."""
        self._table, self._samples, self._sources = table, samples, sources
        self._known: dict[Placed, int] = {}

    def of(self, tensor: Tensor, place: Place | None) -> int:
        goal = tensor, place if self._samples > 1 else None  # one sample is the whole
        operands: dict[Placed, list[Placed]] = {}
        pending = [goal]
        while pending:
            if (item := pending.pop()) not in operands and item not in self._known:
                operands[item] = self._operands(*item)
                pending += operands[item]
        for item in sorted(operands, key=lambda item: item[0].serial):
            self._known[item] = self._number(item, operands[item])
        return self._known[goal]

    def _operands(self, tensor: Tensor, place: Place | None) -> list[Placed]:
        inputs = operands_of(tensor)
        if tensor.origin is None or place is None:
            primitive = tensor.origin and tensor.origin.primitive
            if isinstance(primitive, PerSample) and primitive.is_noise and self._samples > 1:
                raise NotSamplewise("would give all samples of a batch the same noise")
            return [(x, None) for x in inputs]
        if tensor.shape[place.axis] % (place.lead * self._samples):
            raise NotSamplewise(_MIXES)
        places = _places_in(tensor.origin.primitive, inputs, tensor.shape, place, self._samples)
        return list(zip(inputs, places, strict=True))

    def _number(self, item: Placed, operands: Sequence[Placed]) -> int:
        tensor, numbers = item[0], tuple(self._known[operand] for operand in operands)
        if tensor.origin is None:
            form = self._leaf(*item)
        elif item[1] is None and (number := self._one_of_copies(tensor)) is not None:
            return number
        else:
            shapes = [self._shape(*placed) for placed in (item, *operands)]
            if (step := _step(tensor, shapes, item[1])) is None:
                return numbers[0]
            form = step, tensor.dtype, numbers
        return self._table.setdefault(form, len(self._table))

    def _one_of_copies(self, tensor: Tensor) -> int | None:
        """For a slice that takes the first of equal parts, as of a token that was expanded."""
        assert tensor.origin
        primitive, inputs = tensor.origin
        if not isinstance(primitive, movement.Slice) or not tensor.size:
            return None
        spread = whole = inputs[0]
        while spread.origin and isinstance(spread.origin.primitive, movement.Reshape):
            spread = spread.origin.inputs[0]
        is_spread = spread.origin and isinstance(spread.origin.primitive, movement.Broadcast)
        cut = [axis for axis, size in enumerate(whole.shape) if size != tensor.shape[axis]]
        from_start = primitive.ranges == tuple(map(range, tensor.shape))
        if not is_spread or len(cut) != 1 or not from_start:
            return None
        copies, rest = divmod(whole.shape[cut[0]], tensor.shape[cut[0]])
        shared = {x: (name, None) for x, (name, _) in self._sources.items()}
        try:
            return None if rest else Forms(self._table, copies, shared).of(whole, Place(cut[0]))
        except NotSamplewise:
            return None

    def _shape(self, tensor: Tensor, place: Place | None) -> Shape:
        """Of one sample's part."""
        axis = place.axis if place else None
        return tuple(n // self._samples if a == axis else n for a, n in enumerate(tensor.shape))

    def _leaf(self, tensor: Tensor, place: Place | None) -> Hashable:
        if tensor.value is None:
            name, axis = self._sources[tensor]
            if place and axis is None:
                raise NotSamplewise(f"reads another row of {name!r} for each sample")
            if self._samples > 1 and place != (None if axis is None else Place(axis)):
                raise NotSamplewise(_MIXES)
            return name
        value = tensor.value
        if place is None:
            return _digest(value)
        outer = prod(value.shape[: place.axis]) * place.lead
        parts = (
            np.moveaxis(value.reshape(outer, self._samples, -1), 1, 0) if value.size else [value]
        )
        if len(digests := set(map(_digest, parts))) > 1:
            raise NotSamplewise("treats the samples of a batch differently")
        return digests.pop()


def _digest(array: Array) -> Hashable:
    if array.dtype.hasobject:
        return tuple(array.flat)
    return array.dtype, blake2b(array.tobytes(), digest_size=16).digest()


def _axes_worked_on(primitive: Primitive, rank: int) -> Sequence[int] | None:
    """For a primitive whose operands line up with its result. None for any other."""
    match primitive:
        case Reduction():
            return primitive.axes
        case Softmax() | LogSoftmax() | CrossEntropy() | Scan() | movement.Concatenate():
            return [primitive.axis]
        case Fourier():
            return [primitive.axis, rank - 1]
        case Pool():
            return range(2, rank)
        case Elementwise() | Check() | Convert():
            return ()
        case movement.Broadcast() | movement.Slice() | movement.Embed():
            return ()
    return None


def _places_in(
    primitive: Primitive, inputs: Sequence[Tensor], shape: Shape, place: Place, samples: int
) -> Sequence[Place | None]:
    axis, rank = place.axis, len(shape)

    def at(axis: int) -> Place:
        return Place(axis, place.lead)

    match primitive:
        case Watch():
            return [place]
        case movement.Reshape():
            return [_before_reshape(inputs[0].shape, prod(shape[:axis]) * place.lead, samples)]
        case movement.Transpose():
            return [at(primitive.order[axis])]
        case IntegerProduct():
            left, right = _places_in(primitive.product, inputs[::2], shape, place, samples)
            return [left, None, right]
        case Matmul() if axis == rank - 1:
            return [None, at(inputs[1].ndim - 1)]
        case Matmul():
            return [place, place if axis < inputs[1].ndim - 2 else None]
        case Convolve() | ConvolveBack() if axis == 0:
            return [place, None]
        case Gather() if axis < primitive.axis:
            return [place, None]
        case Gather() if axis < primitive.axis + inputs[1].ndim:
            return [None, at(axis - primitive.axis)]
        case Gather():
            return [at(axis - inputs[1].ndim + 1), None]
        case PerSample() if axis in primitive.allowed:
            if all(x.shape[axis : axis + 1] == shape[axis : axis + 1] for x in inputs):
                return [place] * len(inputs)
        case movement.Slice() | movement.Embed():
            if primitive.ranges[axis] == range(shape[axis]) == range(inputs[0].shape[axis]):
                return [place]
        case _ if (worked_on := _axes_worked_on(primitive, rank)) is None:
            raise NotSamplewise("does work that cannot be followed sample by sample")
        case _ if axis not in worked_on:
            aligned = ((x, axis + x.ndim - rank) for x in inputs)
            return [at(own) if own >= 0 and x.shape[own] != 1 else None for x, own in aligned]
    raise NotSamplewise(_MIXES)


def _before_reshape(shape: Shape, outer: int, samples: int) -> Place:
    """`outer` counts the runs of all samples in the flattened tensor."""
    for axis in range(len(shape)):
        before = prod(shape[:axis])
        if before and outer % before == 0 and before * shape[axis] % (outer * samples or 1) == 0:
            return Place(axis, outer // before or 1)
    raise NotSamplewise(_MIXES)


def _step(tensor: Tensor, shapes: Sequence[Shape], place: Place | None) -> Hashable | None:
    """What the primitive does to one sample's elements, or None if it leaves them as they are.

    `shapes` are one sample's, of the result and the operands. Axes of size 1 do not show, because
    operators leave out steps that a batch of one does not need.
    """
    assert tensor.origin
    primitive, (result, *operands) = tensor.origin.primitive, shapes
    match primitive:
        case Watch() | movement.Reshape():
            return None
        case movement.Transpose():
            kept = [axis for axis in primitive.order if operands[0][axis] != 1]
            order = tuple((sorted(kept).index(axis), operands[0][axis]) for axis in kept)
            return None if kept == sorted(kept) else ("transpose", order)
        case Matmul() | IntegerProduct(Matmul()):
            return "matmul", prod(operands[0][:-1]), prod(operands[-1][:-2]), operands[-1][-2:]
        case IntegerProduct():
            return primitive, *shapes
        case Gather():
            data, axis = operands[0], primitive.axis
            return "gather", prod(data[:axis]), data[axis], prod(data[axis + 1 :])
        case PerSample():
            return primitive.label, *shapes
    if (worked_on := _axes_worked_on(primitive, len(result))) is None:
        return type(primitive), tensor.node, *shapes
    ranges = list(getattr(primitive, "ranges", map(range, result)))
    if place:
        ranges[place.axis] = range(result[place.axis])
    moves = isinstance(primitive, movement.Broadcast | movement.Slice | movement.Embed)
    if moves and prod(result) == prod(operands[0]) and ranges == list(map(range, result)):
        return None
    padded = [(1,) * (len(result) - len(shape)) + shape for shape in shapes]
    columns = tuple(
        (sizes, ranges[axis], axis in worked_on)
        for axis, sizes in enumerate(zip(*padded, strict=True))
        if set(sizes) != {1}
    )
    settings = tuple(value for name, value in vars(primitive).items() if name not in _GEOMETRY)
    return type(primitive), settings, columns
