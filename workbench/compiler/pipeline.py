"""Lowers a traced program to a list of steps, in its three phases."""

from collections import defaultdict
from collections.abc import Mapping

from workbench.compiler.expressions import expression_of
from workbench.compiler.fusion import Group, fuse, role_of
from workbench.compiler.loops import lower_loop
from workbench.compiler.lowering import lower
from workbench.compiler.placement import place, send
from workbench.compiler.plan import WORTH_NO_COPY, Fused, Plan, Target
from workbench.compiler.program import Program
from workbench.compiler.rematerialization import Rematerializer
from workbench.compiler.views import View
from workbench.primitives.checks import Check
from workbench.primitives.loops.rolled import LoopResult, RolledLoop
from workbench.primitives.opaque import Opaque
from workbench.primitives.tensor import Tensor, operands_of, pending
from workbench.sizes.arithmetic import is_large


def compile_program(target: Target, program: Program, placeholders: Mapping[Tensor, View]) -> Plan:
    """The plan of `program`, whose feeds and flat buffers' entries lie at `placeholders`."""
    plan = Plan(target)
    plan.views.update(placeholders)
    plan.results = _Compiler(plan, program).run()
    return plan


class _Compiler:
    def __init__(self, plan: Plan, program: Program) -> None:
        self.plan, self.program = plan, program
        self.roots = set(program.roots)
        self.tensors = pending(self.roots)
        self.users: dict[Tensor, list[Tensor]] = defaultdict(list)
        for tensor in self.tensors:
            for operand in operands_of(tensor):
                self.users[operand].append(tensor)
        self.lowered: set[Tensor] = set()
        self.updated_entry = {value: entry for entry, value in program.updates.items()}
        self.overwritten = {plan.view(entry).buffer for entry in program.updates}

    def run(self) -> dict[str, View]:
        """Returns where the results lie."""
        plan, program = self.plan, self.program
        for entry, value in program.stores.items():
            send(plan, value, plan.view(entry))
        for value in program.results.values():
            if role_of(plan.target, value) and is_large(
                value.size * value.dtype.itemsize, WORTH_NO_COPY
            ):
                send(plan, value, View.fresh(value.shape, value.dtype))
        # Every check comes early, also one that only an update depends on.
        # So does a loop, which may hold some or be interrupted, and a user's code, which may raise.
        kinds = Check | RolledLoop | Opaque
        checks = [t for t in self.tensors if t.origin and isinstance(t.origin.primitive, kinds)]
        early = pending([*program.results.values(), *program.stores.values(), *checks])
        place(plan, early)
        self._lower(early, committing=False)
        plan.node = "results" if program.results else plan.node
        results = {name: self._result(x) for name, x in program.results.items()}
        for entry, value in self._misplaced(program.stores):
            plan.copy(plan.view(value), plan.view(entry))

        plan.commit_start = len(plan.steps)
        plan.made.clear()  # the commit overwrites what those were made from
        self._lower([x for x in self.tensors if x not in self.lowered], committing=True)
        plan.node = "commit"
        sources = {entry: self._detached(x) for entry, x in self._misplaced(program.updates)}
        for entry, source in sources.items():
            plan.copy(source, plan.view(entry))
        return results

    def _lower(self, tensors: list[Tensor], *, committing: bool) -> None:
        choice = Rematerializer(self.plan, self.users, self.roots, () if committing else tensors)
        for item in fuse(self.plan.target, tensors):
            if isinstance(item, Group):
                self._lower_group(item, choice.outputs_of(item), committing)
                self.lowered.update(item.tensors)
            else:
                self.plan.node = item.node
                self._lower_alone(item)
                self.lowered.add(item)

    def _lower_alone(self, tensor: Tensor) -> None:
        def lower_body(body: Program) -> None:
            _Compiler(self.plan, body).run()

        assert tensor.origin
        if isinstance(tensor.origin.primitive, RolledLoop):
            lower_loop(self.plan, tensor, self.users[tensor], lower_body)
        elif not isinstance(tensor.origin.primitive, LoopResult):
            lower(self.plan, tensor)

    def _lower_group(self, group: Group, outputs: list[Tensor], committing: bool) -> None:
        """It becomes one loop, or its product's epilogue. Only `outputs` and sums reach memory."""
        # Only a plain loop reads each element just before it writes that one.
        plan, members = self.plan, set(group.members)
        plain = group.product is None and not group.sums
        for output in outputs if committing and plain else ():
            entry = self.updated_entry.get(output)
            if entry is not None and self._is_last_reader(members, entry):
                plan.destinations[output] = plan.view(entry)
        if (product := group.product) is not None:
            (_, *inputs), expression = expression_of(outputs, plan.has, product)
            plan.fused[product] = Fused(outputs, list(map(plan.view, inputs)), expression)
            plan.node, outputs = product.node, []
            lower(plan, product)
        plan.node = group.tensors[-1].node
        plan.target.sweep(plan, group.shape, outputs, group.sums)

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
        """A large one gets a buffer of its own, which the executable can hand to the caller."""
        view = self._detached(tensor)
        if view.fills_buffer or not is_large(view.size * view.dtype.itemsize, WORTH_NO_COPY):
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
