"""Decides which of a group's tensors go to memory. A later loop computes the others again.

Writing a large tensor and reading it back takes longer than a few dozen instructions per vector.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

from workbench.compiler.fusion import Group, role_of, swept_shape
from workbench.compiler.plan import Plan
from workbench.primitives.tensor import Tensor, operands_of
from workbench.sizes.arithmetic import alike, is_large

_STAYS_IN_CACHE = 1 << 14  # elements
_CYCLES_TO_KEEP, _MAX_STEPS = 12, 12


class Rematerializer:
    """Only the tensors in `may_repeat` can be computed late: their operands stay as they are."""

    def __init__(
        self,
        plan: Plan,
        users: Mapping[Tensor, Sequence[Tensor]],
        roots: Collection[Tensor],
        may_repeat: Iterable[Tensor],
    ) -> None:
        self._plan, self._users, self._roots = plan, users, roots
        self._may_repeat = set(may_repeat)

    def outputs_of(self, group: Group) -> list[Tensor]:
        # After a product, the sums take a loop of their own.
        product = [] if group.product is None else [group.product]
        inside = {*product, *group.members, *(() if product else group.sums)}
        outputs: list[Tensor] = []
        for tensor in [*product, *group.members]:
            later = [user for user in self._users[tensor] if user not in inside]
            if tensor in self._roots or (
                later and not self._repeats(tensor, later, group, outputs)
            ):
                outputs.append(tensor)
        return outputs

    def _repeats(
        self, tensor: Tensor, users: list[Tensor], group: Group, kept: list[Tensor]
    ) -> bool:
        target = self._plan.target
        in_loops = all(
            x in self._may_repeat and alike(swept_shape(role_of(target, x), x), tensor.shape)
            for x in users
        )
        if not in_loops or tensor in self._plan.destinations:
            return False
        steps, sources = [tensor], set()
        for step in steps:  # which grows on the way
            if step is group.product or len(steps) > _MAX_STEPS:
                return False
            for operand in operands_of(step):
                if operand in kept or self._plan.has(operand):
                    sources.add(operand)
                elif operand not in steps:
                    steps.append(operand)
        large = [
            x
            for x in sources
            if alike(x.size, tensor.size) and (x in kept or not self._plan.view(x).repeats)
        ]
        only_summed = all(user in group.sums for user in users)
        cycles = sum(target.cycles(step.origin.primitive.name) for step in steps if step.origin)
        is_cheap = (only_summed or len(large) <= 1) and cycles <= _CYCLES_TO_KEEP
        return is_cheap and is_large(tensor.size, _STAYS_IN_CACHE)
