"""Elementwise tensors and their sums become one loop."""

from collections.abc import Sequence

from workbench.arrays import Shape
from workbench.backends.cpu.elementwise.fused import Sweep
from workbench.backends.cpu.reductions.kernels import SUM
from workbench.backends.cpu.reductions.lowering import fold
from workbench.compiler.expressions import expression_of, summand
from workbench.compiler.lowering import lower
from workbench.compiler.plan import Plan
from workbench.primitives.tensor import Tensor, operands_of
from workbench.sizes.arithmetic import alike


def sweep(plan: Plan, shape: Shape, outputs: Sequence[Tensor], sums: Sequence[Tensor]) -> None:
    if not outputs and not sums:
        return
    inputs, expression = expression_of([*outputs, *map(summand, sums)], plan.has)
    # Follow the layout that is already there, so that nothing is transposed for nothing.
    destinations = [plan.destinations[x] for x in outputs if x in plan.destinations]
    whole = (
        v
        for v in (*destinations, *map(plan.view, inputs))
        if alike(v.shape, shape) and not v.repeats
    )
    order = next((view.order for view in whole), tuple(range(len(shape))))

    loop = Sweep(
        [plan.aligned(plan.view(x), shape, order) for x in inputs],
        [plan.allocate(x, order, dense=False) for x in outputs],
        [plan.allocate(x, order) for x in sums],
        shape,
        order,
    )
    if apart := [x for x, access in zip(sums, loop.sums, strict=True) if access is None]:
        for tensor in outputs:
            del plan.views[tensor]
        unkept = (x for total in apart for x in operands_of(total) if not plan.has(x))
        sweep(
            plan, shape, [*dict.fromkeys([*outputs, *unkept])], [x for x in sums if x not in apart]
        )
        for tensor in apart:
            lower(plan, tensor)
        return
    instruction, partials = loop.run(expression)
    plan.emit(instruction)
    for index, partial in partials.items():
        fold(plan, SUM, SUM, partial, plan.view(sums[index]))
