"""Lowers a traced program to a list of steps, in its three phases."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import workbench.backends.cpu.checks.lowering
import workbench.backends.cpu.convolution.lowering
import workbench.backends.cpu.indexing.lowering
import workbench.backends.cpu.pooling.lowering
import workbench.backends.cpu.products.lowering
import workbench.backends.cpu.reductions.lowering
import workbench.backends.cpu.softmax.lowering
import workbench.compiler.movement  # noqa: F401
from workbench.backends.cpu.elementwise.lowering import lower_group
from workbench.backends.cpu.rules import lower
from workbench.backends.cpu.runtime.executable import WORTH_NO_COPY
from workbench.compiler.fusion import Group, fuse, role_of
from workbench.compiler.placement import place, send
from workbench.compiler.plan import Plan
from workbench.compiler.program import Program
from workbench.compiler.rematerialization import Keeping
from workbench.compiler.views import View
from workbench.primitives.checks import Check
from workbench.primitives.tensor import Tensor, ancestry, operands_of


def compile_program(program: Program, placeholders: Mapping[Tensor, View]) -> Plan:
    """The plan of `program`, whose feeds and bank entries lie at `placeholders`."""
    return _Compiler(program, placeholders).run()


def _pending(roots: Iterable[Tensor]) -> list[Tensor]:
    """What has to be computed for `roots`, oldest first."""
    trace = ancestry(roots, stop=lambda tensor: tensor.value is not None)
    return [tensor for tensor in trace if tensor.origin and tensor.value is None]


class _Compiler:
    def __init__(self, program: Program, placeholders: Mapping[Tensor, View]) -> None:
        self.program = program
        self.plan = Plan()
        self.plan.views.update(placeholders)
        self.roots = set(program.roots)
        self.tensors = _pending(self.roots)
        self.users: dict[Tensor, list[Tensor]] = defaultdict(list)
        for tensor in self.tensors:
            for operand in operands_of(tensor):
                self.users[operand].append(tensor)
        self.lowered: set[Tensor] = set()
        self.updated_entry = {value: entry for entry, value in program.updates.items()}
        self.overwritten = {placeholders[entry].buffer for entry in program.updates}

    def run(self) -> Plan:
        plan, program = self.plan, self.program
        for entry, value in program.stores.items():
            send(plan, value, plan.view(entry))
        for value in program.results.values():
            if value.size * value.dtype.itemsize >= WORTH_NO_COPY and role_of(value):
                send(plan, value, View.fresh(value.shape, value.dtype))
        # Every check comes early, also one that only an update depends on.
        checks = [t for t in self.tensors if t.origin and isinstance(t.origin.primitive, Check)]
        early = _pending([*program.results.values(), *program.stores.values(), *checks])
        place(plan, early)
        self._lower(early, committing=False)
        plan.node = "results"
        plan.results = {name: self._result(x) for name, x in program.results.items()}
        for entry, value in self._misplaced(program.stores):
            plan.copy(plan.view(value), plan.view(entry))

        plan.commit_start = len(plan.steps)
        plan.made.clear()  # the commit overwrites what those were made from
        self._lower([x for x in self.tensors if x not in self.lowered], committing=True)
        plan.node = "commit"
        sources = {entry: self._detached(x) for entry, x in self._misplaced(program.updates)}
        for entry, source in sources.items():
            plan.copy(source, plan.view(entry))
        return plan

    def _lower(self, tensors: list[Tensor], *, committing: bool) -> None:
        keeping = Keeping(self.plan, self.users, self.roots, () if committing else tensors)
        for item in fuse(tensors):
            if isinstance(item, Group):
                self._lower_group(item, keeping.outputs_of(item), committing)
                self.lowered.update(item.tensors)
            else:
                self.plan.node = item.node
                lower(self.plan, item)
                self.lowered.add(item)

    def _lower_group(self, group: Group, outputs: list[Tensor], committing: bool) -> None:
        # Only a plain loop reads each element just before it writes that one.
        members = set(group.members)
        plain = group.product is None and not group.sums
        for output in outputs if committing and plain else ():
            entry = self.updated_entry.get(output)
            if entry is not None and self._is_last_reader(members, entry):
                self.plan.destinations[output] = self.plan.view(entry)
        lower_group(self.plan, group, outputs)

    def _is_last_reader(self, members: set[Tensor], entry: Tensor) -> bool:
        """Whether this loop may overwrite `entry`: nothing later reads it, through any view."""
        home = self.plan.view(entry)
        aliases = [entry]
        while aliases:
            alias = aliases.pop()
            if alias in self.updated_entry:
                return False
            for user in self.users[alias]:
                if user in members:
                    if not self.plan.view(alias).coincides_with(home):
                        return False
                elif user not in self.lowered:
                    return False
                elif (view := self.plan.views.get(user)) and view.buffer is home.buffer:
                    aliases.append(user)
        return True

    def _misplaced(self, writes: Mapping[Tensor, Tensor]) -> list[tuple[Tensor, Tensor]]:
        """The writes whose value was not computed in its entry."""
        view = self.plan.view
        return [(e, x) for e, x in writes.items() if not view(x).coincides_with(view(e))]

    def _result(self, tensor: Tensor) -> View:
        """A large one gets a buffer of its own, which the tape can hand to the caller."""
        view = self._detached(tensor)
        if view.size * view.dtype.itemsize < WORTH_NO_COPY or view.fills_buffer:
            return view
        copy = View.fresh(view.shape, view.dtype)
        self.plan.copy(view, copy)
        return copy

    def _detached(self, tensor: Tensor) -> View:
        """The tensor's view, or a copy if the commit overwrites that memory."""
        view = self.plan.view(tensor)
        if view.buffer not in self.overwritten:
            return view
        copy = View.fresh(view.shape, view.dtype)
        self.plan.copy(view, copy)
        return copy
