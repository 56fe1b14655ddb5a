"""Puts a program's tensors in running order, and gathers those that one pass can compute."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from workbench.arrays import Shape
from workbench.compiler.plan import Target
from workbench.primitives.convolution import Convolve, ConvolveBack
from workbench.primitives.elementwise import Elementwise, early
from workbench.primitives.linear import Matmul
from workbench.primitives.normalization import SumDeviations
from workbench.primitives.quantization.products import IntegerProduct
from workbench.primitives.reductions import Sum, SumSquares
from workbench.primitives.tensor import Tensor, operands_of
from workbench.sizes.arithmetic import alike

# A longer loop spills its registers, and takes long to compile.
_MAX_GROUP = 48


class FusionRole(Enum):
    """What a tensor can be in a group."""

    PRODUCT = auto()
    MEMBER = auto()
    SUM = auto()


def role_of(target: Target, tensor: Tensor) -> FusionRole | None:
    if tensor.origin is None or tensor.value is not None:
        return None
    primitive, inputs = tensor.origin
    if not tensor.size or not all(x.size for x in inputs) or not target.runs(tensor):
        return None
    if isinstance(primitive, Elementwise):
        return FusionRole.MEMBER
    if isinstance(primitive, Matmul | Convolve | ConvolveBack | IntegerProduct):
        return FusionRole.PRODUCT
    is_sum = isinstance(primitive, Sum | SumSquares | SumDeviations)
    return FusionRole.SUM if is_sum and 1 < tensor.size < inputs[0].size else None


def _is_early(tensor: Tensor) -> bool:
    return tensor.origin is not None and tensor.origin.primitive is early


def swept_shape(role: FusionRole | None, tensor: Tensor) -> Shape | None:
    """The shape of the loop that can compute this tensor from operands in registers."""
    if role is FusionRole.SUM:
        return operands_of(tensor)[0].shape
    return tensor.shape if role is FusionRole.MEMBER else None


@dataclass(eq=False)
class Group:
    """Elementwise tensors of one shape, perhaps a product that they start from, and their sums."""

    shape: Shape
    product: Tensor | None = None
    members: list[Tensor] = field(default_factory=list)
    sums: list[Tensor] = field(default_factory=list)

    @property
    def tensors(self) -> list[Tensor]:
        return [*([] if self.product is None else [self.product]), *self.members, *self.sums]

    def add(self, tensor: Tensor, role: FusionRole | None) -> None:
        (self.sums if role is FusionRole.SUM else self.members).append(tensor)

    def can_take(self, other: "Group") -> bool:
        one_product = self.product is None or other.product is None
        return one_product and len(self.tensors) + len(other.tensors) <= _MAX_GROUP

    def take(self, other: "Group") -> None:
        self.product = other.product if self.product is None else self.product
        self.members += other.members
        self.sums += other.sums


def fuse(target: Target, tensors: Sequence[Tensor]) -> Iterator[Tensor | Group]:
    """The tensors, given oldest first, in an order in which they can run."""
    return _Fuser(target, tensors).run()


class _Fuser:
    """A group stays open until something that cannot join it needs one of its tensors.

    Open groups depend only on finished work, so merging two never makes a cycle.
    """

    def __init__(self, target: Target, tensors: Sequence[Tensor]) -> None:
        self.roles = {tensor: role_of(target, tensor) for tensor in tensors}
        self.tensors, self.waiting = tensors, set(tensors)
        self.open: dict[Tensor, Group] = {}
        self.users: dict[Tensor, list[Tensor]] = defaultdict(list)
        """Only those that could be in one loop with the tensor."""
        for tensor in tensors:
            shape = swept_shape(self.roles[tensor], tensor)
            for operand in operands_of(tensor):
                if shape is not None and alike(operand.shape, shape):
                    self.users[operand].append(tensor)

    def run(self) -> Iterator[Tensor | Group]:
        last_product: Tensor | None = None
        for tensor in self.tensors:
            shape = swept_shape(self.roles[tensor], tensor)
            for operand in operands_of(tensor):
                group = self.open.get(operand)
                if (
                    group
                    and (not alike(group.shape, shape) or operand in group.sums)
                    and tensor in self.waiting
                ):
                    yield self.close(group)
            if tensor not in self.waiting:  # a closing group took it along
                continue
            self.waiting.remove(tensor)
            if shape is not None:
                yield from self.join(tensor, shape)
            elif self.roles[tensor] is FusionRole.PRODUCT and self.users[tensor]:
                self.open[tensor] = Group(tensor.shape, tensor)
                # A product that is put off keeps its operands alive, and lets them grow cold.
                if last_product is not None and last_product in self.open:
                    yield self.close(self.open[last_product])
                last_product = tensor
            else:
                yield tensor
        while self.open:
            yield self.close(next(iter(self.open.values())))

    def join(self, tensor: Tensor, shape: Shape) -> Iterator[Group]:
        own = Group(shape)
        own.add(tensor, self.roles[tensor])
        self.open[tensor] = own
        for operand in operands_of(tensor):
            if (group := self.open.get(operand, own)) is own:
                continue
            if own.can_take(group):
                own.take(group)
                self.open.update(dict.fromkeys(group.tensors, own))
            else:
                yield self.close(group)

    def close(self, group: Group) -> Group:
        for tensor in group.tensors:
            del self.open[tensor]
        for tensor in self.further_work(group):
            self.waiting.remove(tensor)
            group.add(tensor, self.roles[tensor])
        group.members.sort(key=lambda member: member.serial)
        return group

    def further_work(self, group: Group) -> list[Tensor]:
        """Later sums and `early` tensors that need only what is at hand here, with their steps.

        A normalisation's gradient takes several sums of one tensor, but uses each at once.
        """
        own = group.tensors
        seeds = [*own, *(x for tensor in group.members + group.sums for x in operands_of(tensor))]
        reached: dict[Tensor, None] = {}

        def at_hand(x: Tensor) -> bool:
            summed = x in group.sums or (x in reached and self.roles[x] is FusionRole.SUM)
            return not summed and (x in reached or (x not in self.waiting and x not in self.open))

        for seed in seeds:  # which grows on the way
            for user in self.users[seed][-_MAX_GROUP:] if alike(seed.shape, group.shape) else ():
                fits = user in self.waiting and len(own) + len(reached) < _MAX_GROUP
                if fits and user not in reached and all(map(at_hand, operands_of(user))):
                    reached[user] = None
                    seeds.append(user)
        needed = {x for x in reached if self.roles[x] is FusionRole.SUM or _is_early(x)}
        for tensor in reversed(reached):
            if tensor in needed:
                needed.update(x for x in operands_of(tensor) if x in reached)
        return [tensor for tensor in reached if tensor in needed]
