"""The list of steps that lowering builds, and the views in which their tensors lie."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from workbench.arrays import Array, Shape, frozen_copy
from workbench.backends.cpu.elementwise.fused import map_elements
from workbench.backends.cpu.elementwise.operations import COPY, Expression
from workbench.backends.cpu.elementwise.transposing import transposing_copy
from workbench.backends.cpu.kernel import Instruction
from workbench.backends.cpu.products.epilogues import Outlet
from workbench.compiler.views import Buffer, Order, View
from workbench.primitives.tensor import Primitive, Tensor

Made = TypeVar("Made")

# Below this many elements, a loop may as well gather an operand that lies across it.
_WORTH_TRANSPOSING = 1024


class NumpyCall(NamedTuple):
    """A primitive evaluated by NumPy on the tape's own memory."""

    primitive: Primitive
    inputs: tuple[View, ...]
    output: View | None = None


@dataclass(frozen=True)
class Step:
    node: str
    name: str
    action: Instruction | NumpyCall
    explanation: NumpyCall | None = None
    """For a kernel that can stop the tape: the call that raises the error."""

    def views(self) -> Iterator[View]:
        return _views_in(self.action.args if isinstance(self.action, Instruction) else self.action)


def _views_in(values: Iterable[object]) -> Iterator[View]:
    for value in values:
        if isinstance(value, View):
            yield value
        elif isinstance(value, list | tuple):
            yield from _views_in(value)


class Formula(NamedTuple):
    """Elementwise work on a product, which is its first input. The product's kernel does it."""

    outputs: Sequence[Tensor]
    inputs: Sequence[View] = ()
    expression: Expression = COPY


@dataclass(eq=False)
class _Derived(Buffer):
    source: Buffer | None = None  # alive, so that its address keeps identifying it

    @property
    def is_folded(self) -> bool:
        return self.source is not None and self.source.is_folded


# Rearranged weights, shared by the tapes that use them for as long as one does.
_derived: WeakValueDictionary[object, Buffer] = WeakValueDictionary()


class Plan:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.views: dict[Tensor, View] = {}
        self.destinations: dict[Tensor, View] = {}
        """Where a tensor has to end up. Computing it there saves a copy."""
        self.formulas: dict[Tensor, Formula] = {}
        self.made: dict[Hashable, Any] = {}
        """Rearranged copies that several steps can use."""
        self.results: dict[str, View] = {}
        self.commit_start = 0
        """The first of the steps that update the banks."""
        self.node = ""

    def has(self, tensor: Tensor) -> bool:
        """Whether it lies in memory by now."""
        return tensor in self.views or tensor.value is not None

    def view(self, tensor: Tensor) -> View:
        if tensor not in self.views:
            self.views[tensor] = View.of(tensor.numpy())
        return self.views[tensor]

    def allocate(self, tensor: Tensor, order: Order | None = None, *, dense: bool = True) -> View:
        """Gives `tensor` memory, row-major unless `order` says otherwise.

        A step that need not have it `dense` can write straight into a part of something larger.
        """
        view = self.destinations.get(tensor)
        if view is None or not (view.is_dense(order) if dense else view.runs_like(order)):
            view = View.fresh(tensor.shape, tensor.dtype, order)
        self.views[tensor] = view
        return view

    def outlet(self, product: Tensor, order: Order | None = None) -> Outlet:
        """Gives memory to a product, or to what is to be made of it."""
        outputs, inputs, expression = self.formulas.get(product, Formula([product]))
        return Outlet(
            tuple(self.allocate(x, order, dense=False) for x in outputs),
            tuple(self.aligned(view, product.shape, order) for view in inputs),
            expression,
        )

    def wanted(self, product: Tensor) -> View | None:
        """A view whose layout the product had better have."""
        outputs, inputs, _ = self.formulas.get(product, Formula([product]))
        destinations = (self.destinations[x] for x in outputs if x in self.destinations)
        whole = (view for view in inputs if view.shape == product.shape and not view.repeats)
        return next(chain(destinations, whole), None)

    def aligned(self, view: View, shape: Shape, order: Order | None) -> View:
        """An operand for a loop over `shape`, transposed first if it lies across `order`."""
        if view.shape == shape and view.size >= _WORTH_TRANSPOSING and not view.repeats:
            across = view.runs_like(view.order) and not view.runs_like(order)
            view = self.dense(view, order) if across else view
        return view.broadcast(shape)

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        if key not in self.made:
            self.made[key] = make()
        made: Made = self.made[key]
        return made

    def emit(self, instruction: Instruction, explanation: NumpyCall | None = None) -> None:
        name = instruction.name or instruction.kernel.name
        self.steps.append(Step(self.node, name, instruction, explanation))

    def emit_numpy(self, call: NumpyCall) -> None:
        self.steps.append(Step(self.node, call.primitive.name, call))

    def copy(self, source: View, destination: View) -> None:
        if destination.size and not source.coincides_with(destination):
            transposing = transposing_copy(source, destination)
            self.emit(transposing or map_elements(COPY, [source], [destination]))

    def zero(self, destination: View) -> None:
        self.copy(View.of(np.zeros((), destination.dtype)), destination)

    def dense(self, view: View, order: Order | None = None) -> View:
        """`view`, copied if it is not dense in `order`."""
        if view.is_dense(order):
            return view
        if view.buffer.constant is not None and order is None:
            return self.derive(view, frozen_copy)
        copy = View.fresh(view.shape, view.dtype, order)
        self.copy(view, copy)
        return copy

    def reshaped(self, view: View, shape: Shape) -> View:
        """`view` in another shape, copied if its strides do not allow that."""
        reshaped = view.reshaped(shape) or self.dense(view).reshaped(shape)
        assert reshaped
        return reshaped

    def derive(self, view: View, rearrange: Callable[[Array], Array]) -> View:
        """A constant rearranged now, rather than at every run."""
        address = view.buffer.address
        key = (rearrange, address + view.offset, view.dtype, view.shape, view.strides)
        buffer = _derived.get(key)
        if buffer is None:
            array = rearrange(view.array_at(address))
            buffer = _derived[key] = _Derived(array.nbytes, array, view.buffer)
        assert buffer.constant is not None
        return replace(View.of(buffer.constant), buffer=buffer)
