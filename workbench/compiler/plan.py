"""The list of steps that lowering builds, and the views in which their tensors lie."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import chain
from typing import Any, NamedTuple, Protocol, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from workbench.arrays import Array, Shape, frozen_copy
from workbench.compiler.expressions import COPY, Expression
from workbench.compiler.views import Buffer, Order, PackedWeights, View
from workbench.primitives.tensor import Primitive, Tensor
from workbench.sizes.arithmetic import alike, is_large

Made = TypeVar("Made")

WORTH_NO_COPY = 1 << 14
"""From this many bytes on, a feed or a result is used where it lies, outside the arena."""

# Below this many elements, a loop may as well gather an operand that lies across it.
_WORTH_TRANSPOSING = 1024


class Target(Protocol):
    """What the passes ask of a back end that has kernels."""

    def runs(self, tensor: Tensor) -> bool:
        """Whether it has a kernel for this tensor's primitive and types. If not, NumPy steps in."""

    def lower(self, plan: "Plan", tensor: Tensor) -> None:
        """Emits the kernels of one primitive that it `runs`, with the epilogue in `plan.fused`."""

    def sweep(
        self, plan: "Plan", shape: Shape, outputs: Sequence[Tensor], sums: Sequence[Tensor]
    ) -> None:
        """Emits one pass over `shape`, which computes elementwise tensors and sums of them."""

    def copy(self, source: View, destination: View) -> "Launch": ...

    def cycles(self, operation: str) -> float:
        """The cost of an elementwise operation, where keeping a value in memory costs about 12."""

    def reserve_image(self, plan: "Plan", reader: Primitive, image: Tensor) -> View | None:
        """Where a convolution or a pooling would like its image to be computed."""


class Launch(Protocol):
    """A call of one of the target's kernels."""

    @property
    def label(self) -> str: ...

    @property
    def args(self) -> tuple[Any, ...]:
        """With every view that it reads or writes, at any depth of lists and tuples."""


class NumpyCall(NamedTuple):
    """A primitive that the target has no kernel for."""

    primitive: Primitive
    inputs: tuple[View, ...]
    output: View | None = None


class LoopEnd(NamedTuple):
    """Ends a round: moves the cursors on, and goes back by so many steps. Loops do not nest."""

    steps: int
    rounds: int


@dataclass(frozen=True)
class PlanStep:
    node: str
    name: str
    action: Launch | NumpyCall | LoopEnd
    explanation: NumpyCall | None = None
    """For a kernel that can stop the run: the call that raises the error."""
    keeps: Sequence[View] = ()
    """At both ends of a loop: what has to last through all its rounds."""

    def views(self) -> Iterator[View]:
        action = self.action
        return _views_in([action if isinstance(action, tuple) else action.args, self.keeps])


def _views_in(values: Iterable[object]) -> Iterator[View]:
    for value in values:
        if isinstance(value, View):
            yield value
        elif isinstance(value, list | tuple):
            yield from _views_in(value)


class Fused(NamedTuple):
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


# Rearranged weights, shared by the executables that use them for as long as one does.
_derived: WeakValueDictionary[object, Buffer] = WeakValueDictionary()


class Plan:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.steps: list[PlanStep] = []
        self.views: dict[Tensor, View] = {}
        self.destinations: dict[Tensor, View] = {}
        """Where a tensor has to end up. Computing it there saves a copy."""
        self.fused: dict[Tensor, Fused] = {}
        """By product."""
        self.made: dict[Hashable, Any] = {}
        """Rearranged copies that several steps can use."""
        self.results: dict[str, View] = {}
        self.commit_start = 0
        """The first of the steps that update the flat buffers."""
        self.node = ""
        self._before_loop: list[PlanStep] = []
        self._lasting: list[View] = []
        """While a loop's body is lowered: the memory that outlives a round."""
        self._invariant: set[Buffer] = set()

    @contextmanager
    def loop(
        self, rounds: int, invariant: Sequence[View], changing: Sequence[View]
    ) -> Iterator[None]:
        """Around the lowering of a body, which reads or writes these views from outside it."""
        node, made, commit_start = self.node, self.made, self.commit_start
        self._before_loop, self.steps, self.made = self.steps, [], {}
        self._lasting, self._invariant = [*invariant, *changing], {x.buffer for x in invariant}
        yield
        body, self.steps, keeps = self.steps, self._before_loop, self._lasting
        if body:
            ending = PlanStep(node, "loop", LoopEnd(len(body), rounds), keeps=keeps)
            self.steps += [replace(body[0], keeps=keeps), *body[1:], ending]
        self.made, self.commit_start, self._invariant = made, commit_start, set()

    def is_invariant(self, view: View) -> bool:
        """Whether every round of the loop that is being lowered reads the same from it."""
        return view.buffer in self._invariant

    def hoisted(self, source: View, make: Callable[[], View]) -> View:
        """What `make` makes of `source`, before the loop if that will do."""
        if not self.is_invariant(source):
            return make()
        body, self.steps = self.steps, self._before_loop
        self._lasting.append(view := make())
        self.steps = body
        return view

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

    def wanted(self, product: Tensor) -> View | None:
        """A view whose layout the product had better have."""
        outputs, inputs, _ = self.fused.get(product, Fused([product]))
        destinations = (self.destinations[x] for x in outputs if x in self.destinations)
        whole = (view for view in inputs if alike(view.shape, product.shape) and not view.repeats)
        return next(chain(destinations, whole), None)

    def aligned(self, view: View, shape: Shape, order: Order | None) -> View:
        """An operand for a loop over `shape`, transposed first if it lies across `order`."""
        if alike(view.shape, shape) and not view.repeats:
            across = view.runs_like(view.order) and not view.runs_like(order)
            if across and is_large(view.size, _WORTH_TRANSPOSING):
                view = self.dense(view, order)
        return view.broadcast(shape)

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        if key not in self.made:
            self.made[key] = make()
        made: Made = self.made[key]
        return made

    def emit(self, launch: Launch, explanation: NumpyCall | None = None) -> None:
        self.steps.append(PlanStep(self.node, launch.label, launch, explanation))

    def emit_numpy(self, call: NumpyCall) -> None:
        self.steps.append(PlanStep(self.node, call.primitive.name, call))

    def copy(self, source: View, destination: View) -> None:
        if destination.size and not source.coincides_with(destination):
            self.emit(self.target.copy(source, destination))

    def zero(self, destination: View) -> None:
        self.copy(View.of(np.zeros((), destination.dtype)), destination)

    def dense(self, view: View, order: Order | None = None) -> View:
        """`view`, copied if it is not dense in `order`."""
        if view.is_dense(order):
            return view
        if view.is_constant and order is None:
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

        def make() -> Array:
            if isinstance(view.buffer, PackedWeights):
                return rearrange(view.within(view.buffer.unpacked()))
            return rearrange(view.array_at(view.buffer.address))

        return self.shared(view, rearrange, make)

    def shared(self, view: View, purpose: Hashable, make: Callable[[], Array]) -> View:
        """What `make` makes of a constant, unless another executable has that already."""
        source, unpacking = view.buffer, tuple[object, ...]()
        if isinstance(source, PackedWeights):
            codes, *others = source.stored
            digests = ((x.shape, blake2b(x.tobytes()).digest()) for x in others)
            unpacking = source.unpack, codes.dtype, codes.shape, codes.strides, *digests
            source = View.of(codes).buffer
        key = purpose, unpacking, source.address, view.offset, view.dtype, view.shape, view.strides
        buffer = _derived.get(key)
        if buffer is None:
            array = make()
            buffer = _derived[key] = _Derived(array.nbytes, array, source)
        assert buffer.constant is not None
        return replace(View.of(buffer.constant), buffer=buffer)
