"""Puts a program's tensors in running order, and gathers elementwise ones into groups."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from workbench.primitives.tensor import Tensor

# A longer loop spills its registers, and takes long to compile.
_MAX_GROUP = 48


@dataclass(eq=False)
class Group:
    """Elementwise tensors of one shape, computed by one loop."""

    members: list[Tensor]


def fuse(tensors: Iterable[Tensor], fusable: Callable[[Tensor], bool]) -> Iterator[Tensor | Group]:
    """The tensors, given oldest first, in an order in which they can run.

    A group stays open until something that cannot join it needs one of its members. Open groups
    depend only on finished work, so merging two never makes a cycle.
    """
    open_group: dict[Tensor, Group] = {}

    def close(group: Group) -> Group:
        for member in group.members:
            del open_group[member]
        group.members.sort(key=lambda member: member.serial)
        return group

    for tensor in tensors:
        assert tensor.origin
        own = Group([tensor]) if fusable(tensor) else None
        for group in dict.fromkeys(open_group[x] for x in tensor.origin.inputs if x in open_group):
            same_shape = group.members[0].shape == tensor.shape
            if own and same_shape and len(own.members) + len(group.members) <= _MAX_GROUP:
                own.members += group.members
            else:
                yield close(group)
        if own:
            open_group.update(dict.fromkeys(own.members, own))
        else:
            yield tensor
    for group in dict.fromkeys(open_group.values()):
        yield close(group)
