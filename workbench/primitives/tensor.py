"""`Tensor` and `Primitive`, and how applying one to the other evaluates or traces."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import count
from math import prod
from operator import index
from typing import ClassVar, NamedTuple, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from workbench.arrays import Array, DType, Shape
from workbench.errors import ModelError
from workbench.limits import MAX_AXES, require_memory
from workbench.primitives import sharing
from workbench.sizes.symbols import Late, current_symbols

Operand: TypeAlias = "Tensor | float"
Gradients: TypeAlias = "Sequence[Tensor | None]"
Evaluator: TypeAlias = "Callable[[Primitive, Sequence[Array]], Array]"
Axis: TypeAlias = int | Sequence[int] | None
T = TypeVar("T")

_MODEST = 1 << 31  # elements
_BYTES_PER_TENSOR = 512  # of Python objects, roughly


class ShapeError(ModelError):
    """A primitive was given operands whose shapes or types do not fit."""


class ValueNeeded(Exception):
    """Tracing reached a shape or branch that depends on the values of the feeds."""

    def __init__(self, tensor: Tensor | None = None) -> None:
        self.tensor = tensor


class Primitive(ABC):
    """An operation with a shape rule, a NumPy evaluation and a gradient rule.

    Subclasses are frozen dataclasses whose fields are the operation's attributes.
    """

    heavy: ClassVar[bool] = False
    """Whether its kernel is worth calling even in eager evaluation."""

    selects: ClassVar[bool] = False
    """Whether its result is a view of no more than its operand, and so needs no memory."""

    unpacks: ClassVar[bool] = False
    """Whether it is an `Unpack`, which is slow to ask of an abstract class."""

    carries_levels: ClassVar[bool] = False
    """Whether gradients, as float32, pass through the quantised integers that it gives."""

    @property
    def name(self) -> str:
        return "".join(f"_{c.lower()}" if c.isupper() else c for c in type(self).__name__)[1:]

    @abstractmethod
    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        """The result's shape and type. Kernels trust it, so it refuses all that does not fit."""

    @abstractmethod
    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        """The result, for every dtype. It may be a view of an input."""

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        """One gradient per input, or None. The caller undoes any broadcasting."""
        return [None] * len(inputs)

    def __call__(self, *inputs: Tensor) -> Tensor:
        shape, dtype = self.infer(*inputs)
        if any(x.is_packed for x in inputs) and (kept := _on_packed(self, inputs)) is not None:
            return kept
        values = [tensor.value for tensor in inputs if tensor.value is not None]
        copies = 2 if len(values) == len(inputs) else 1  # NumPy works with a temporary
        require_tensor(shape, 0 if self.selects and 0 not in shape else copies * dtype.itemsize)
        symbols = current_symbols.get()
        is_late = symbols and all(x.is_folded for x in inputs)
        if (
            symbols
            and is_late
            and (folded := folding.fold_late(symbols, self, inputs, shape, dtype)) is not None
        ):
            return folded
        constant = all(tensor.is_constant for tensor in inputs)
        result = Tensor(shape, dtype, None, None if constant else Origin(self, inputs))
        if constant and tracing.get():
            operands = [(value, x.recipe) for value, x in zip(values, inputs, strict=True)]
            result.recipe = sharing.recipe_of(self, operands)
        if result.recipe:
            result.value = sharing.shared(result.recipe, partial(self._value, values, dtype))
        elif len(values) == len(inputs):
            result.value = self._value(values, dtype)
        return result

    def _value(self, inputs: Sequence[Array], dtype: DType) -> Array:
        if (value := evaluator.get()(self, inputs)).dtype == dtype:
            return value
        with np.errstate(all="ignore"):
            return value.astype(dtype)


class ShapeKeeping(Primitive):
    """Its result has the shape and the type of its first operand."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return inputs[0].shape, inputs[0].dtype


class Unpack(Primitive):
    """Makes float32 of stored weights, but does not fold; see `quantization/packed.py`."""

    unpacks = True

    @abstractmethod
    def moved(self, move: Primitive, stored: tuple[Tensor, ...], *others: Tensor) -> Tensor | None:
        """`move` of its result, if that can be had by moving what is stored."""


def _on_packed(primitive: Primitive, inputs: Sequence[Tensor]) -> Tensor | None:
    unpack, stored = inputs[0].origin or (None, ())
    moved = unpack.moved(primitive, stored, *inputs[1:]) if isinstance(unpack, Unpack) else None
    if moved is None and all(x.is_folded or x.is_packed for x in inputs):
        return primitive(*map(value_of, inputs))
    return moved


def require_tensor(shape: Sequence[int], itemsize: int) -> None:
    """Refuses a tensor that could not be held, even one that is a broadcast view or has an empty
    axis: whatever walks along its other axes would never finish.
    """
    if len(shape) > MAX_AXES:
        raise ShapeError(f"a tensor has {len(shape)} axes, and the limit is {MAX_AXES}")
    if current_symbols.get():
        # Under this guard, a later call's sizes are modest or come here themselves.
        if (size := prod(filter(None, shape))) >= _MODEST:
            int(size)
        shape = [n.value if isinstance(n, Late) else n for n in shape]
    size = prod(filter(None, map(index, shape)))  # `index` refuses a size that is a float
    require_memory(size * itemsize + _BYTES_PER_TENSOR, "A tensor")


def require_tensors(count: int) -> None:
    """However small they are."""
    require_memory(count * _BYTES_PER_TENSOR, f"A list of {count:,} tensors")


class Origin(NamedTuple):
    primitive: Primitive
    inputs: tuple[Tensor, ...]


def evaluate_in_numpy(primitive: Primitive, inputs: Sequence[Array]) -> Array:
    with np.errstate(all="ignore"):  # NaN and infinity are results like any other
        return np.asarray(primitive.evaluate(*inputs))


evaluator: ContextVar[Evaluator] = ContextVar("evaluator", default=evaluate_in_numpy)
"""How primitives on known values are computed."""

current_node: ContextVar[str] = ContextVar("current_node", default="")
"""The graph node, or stage of a step, to which new tensors are attributed."""

tracing: ContextVar[bool] = ContextVar("tracing", default=False)
"""Whether what is computed now will be replayed."""

answering: ContextVar[Callable[[Tensor], Tensor | None] | None] = ContextVar(
    "answering", default=None
)
"""Gives a trace the values that an earlier one has asked for."""

_serials = count()


def require_eager() -> None:
    """For work that must not be traced, such as drawing random numbers."""
    if tracing.get():
        raise ValueNeeded


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class Tensor:
    """The array that a loss or an operator of your own computes on.
    It has `+ - * / ** @`, `< <= > >=`, `abs` and NumPy's indexing, but no masks.

    It is immutable and has a known shape and type, but its value may not be known yet.

    A constant has a value and no origin, so work on constants folds away. A placeholder has
    neither. Whatever is computed from one records its origin: that record is the trace.
    """

    __slots__ = ("dtype", "late", "node", "origin", "recipe", "serial", "shape", "value")
    __array_ufunc__ = None  # so that `np.float32(2) * tensor` reaches __rmul__
    __iter__ = None  # or Python would iterate through __getitem__, and never find the end

    def __init__(
        self, shape: Shape, dtype: DType, value: Array | None = None, origin: Origin | None = None
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self.value = value
        self.origin = origin
        self.node = current_node.get()
        self.serial = next(_serials)
        self.late: Late | None = None
        """Its array, if that depends on nothing but sizes."""
        self.recipe: Hashable = None
        """What it was folded from, if that is weights."""

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return prod(self.shape)

    @property
    def is_constant(self) -> bool:
        """Whether its value is independent of the feeds and of what trains."""
        return self.value is not None and self.origin is None

    @property
    def is_folded(self) -> bool:
        """Whether it is a constant, or would be one if no size were a symbol."""
        return self.late is not None or self.is_constant

    @property
    def is_packed(self) -> bool:
        """Whether it is a constant that is kept as it is stored."""
        return self.origin is not None and self.origin.primitive.unpacks

    @property
    def T(self) -> Tensor:
        """The tensor with its last two axes swapped."""
        return movement.swap_axes(self, -1, -2)

    def numpy(self) -> Array:
        """Its value, which makes the engine run eagerly unless it is constant."""
        known = value_of(self)
        return np.asarray(known.late.fixed() if known.late else known.value)

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)})"

    def __neg__(self) -> Tensor:
        return elementwise.negative(self)

    def __add__(self, other: Operand) -> Tensor:
        return elementwise.add(self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return elementwise.add(other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return elementwise.subtract(self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return elementwise.subtract(other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return elementwise.multiply(self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return elementwise.multiply(other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return elementwise.divide(self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return elementwise.divide(other, self)

    def __lt__(self, other: Operand) -> Tensor:
        return elementwise.less(self, other)

    def __le__(self, other: Operand) -> Tensor:
        return elementwise.less_equal(self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return elementwise.less(other, self)

    def __ge__(self, other: Operand) -> Tensor:
        return elementwise.less_equal(other, self)

    def __matmul__(self, other: Tensor) -> Tensor:
        return linear.matmul(self, other)

    def __pow__(self, other: Operand) -> Tensor:
        if isinstance(other, Tensor):
            return elementwise.power(self, other)
        if self.dtype.kind in "biu" and other != int(other):
            raise ShapeError(f"a power of {other} needs floats, but the tensor has {self.dtype}")
        return elementwise.power(self, constant(other, self.dtype))

    def __rpow__(self, other: float) -> Tensor:
        return elementwise.general_power(other, self)

    def __abs__(self) -> Tensor:
        return elementwise.absolute(self)

    def __getitem__(self, key: object) -> Tensor:
        """As in NumPy: numbers, slices, None, `...`, and integer arrays or tensors. No masks."""
        from workbench.primitives.subscripts import subscript  # which is defined on Tensor

        return subscript(self, key)

    def sum(self, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
        """The sum along `axis`, or of all elements. Booleans are counted."""
        from workbench.primitives.reductions import Sum

        x = elementwise.cast(self, np.int64) if self.dtype.kind == "b" else self
        return Sum.of(x, axes_of(axis), keepdims=keepdims)

    def mean(self, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
        """The mean along `axis`, or of all elements. That of integers or booleans is a float32."""
        from workbench.primitives.reductions import mean

        x = elementwise.cast(self, np.float32) if self.dtype.kind in "biu" else self
        return mean(x, axes_of(axis), keepdims=keepdims)


def axes_of(axis: Axis) -> Sequence[int] | None:
    return [axis] if isinstance(axis, int) else axis


def constant(value: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> Tensor:
    """A tensor that holds a number or an array."""
    if (symbols := current_symbols.get()) and isinstance(lifted := symbols.lift(value), Late):
        return folding.of_sizes(value, lifted, dtype)
    with np.errstate(over="ignore"):
        array = np.asarray(value, dtype)
    return Tensor(array.shape, array.dtype, array)


def value_of(tensor: Tensor) -> Tensor:
    """As a tensor that has a value, or a late one."""
    if tensor.value is not None or tensor.late:
        return tensor
    if tensor.origin and tensor.is_packed:
        primitive, stored = tensor.origin
        return constant(evaluate_in_numpy(primitive, [x.numpy() for x in stored]))
    if (answer := answering.get()) is None or (known := answer(tensor)) is None:
        raise ValueNeeded(tensor)
    return known


def operands_of(tensor: Tensor) -> tuple[Tensor, ...]:
    return tensor.origin.inputs if tensor.origin else ()


def ancestry(
    roots: Iterable[Tensor], *, stop: Callable[[Tensor], bool] = lambda _: False
) -> list[Tensor]:
    """The roots and what they were computed from, oldest first, and no further than `stop`."""
    found = set(roots)
    unseen = list(found)
    while unseen:
        tensor = unseen.pop()
        if tensor.origin is not None and not stop(tensor):
            fresh = set(tensor.origin.inputs) - found
            found |= fresh
            unseen += fresh
    return sorted(found, key=lambda tensor: tensor.serial)


def pending(roots: Iterable[Tensor]) -> list[Tensor]:
    """What has to be computed for `roots`, oldest first."""
    trace = ancestry(roots, stop=lambda tensor: tensor.value is not None)
    return [tensor for tensor in trace if tensor.origin and tensor.value is None]


def common_dtype(*tensors: Tensor) -> DType:
    """The one type of `tensors`. ONNX never promotes, so neither do we."""
    if any(tensor.dtype != tensors[0].dtype for tensor in tensors):
        found = " and ".join(str(tensor.dtype) for tensor in tensors)
        raise ShapeError(f"operands must have one type, but have {found}")
    return tensors[0].dtype


def normalize_axis(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise ShapeError(f"there is no axis {axis} in a tensor with {ndim} axes")
    return axis % ndim


# Tensor's operators are primitives, and primitives are defined on Tensor.
from workbench.primitives import elementwise, folding, linear, movement  # noqa: E402
