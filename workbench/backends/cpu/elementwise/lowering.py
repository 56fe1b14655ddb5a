"""A group becomes one loop, or the epilogue of its product."""

from collections.abc import Sequence

from workbench.arrays import Shape
from workbench.backends.cpu.elementwise.fused import Sweep
from workbench.backends.cpu.elementwise.operations import Expression, Operation
from workbench.backends.cpu.reductions.kernels import SUM
from workbench.backends.cpu.reductions.lowering import fold
from workbench.backends.cpu.rules import lower
from workbench.compiler.fusion import Group
from workbench.compiler.plan import Formula, Plan
from workbench.primitives.normalization import SumDeviations
from workbench.primitives.reductions import SumSquares
from workbench.primitives.tensor import Tensor, ancestry, operands_of


def lower_group(plan: Plan, group: Group, outputs: Sequence[Tensor]) -> None:
    """Only `outputs` and the sums reach memory."""
    if group.product is not None:
        inputs, expression = _expression(plan, outputs, group.product)
        plan.formulas[group.product] = Formula(
            outputs, list(map(plan.view, inputs[1:])), expression
        )
        plan.node = group.product.node
        lower(plan, group.product)
        outputs = []
    plan.node = group.tensors[-1].node
    _sweep(plan, group.shape, outputs, group.sums)


def _sweep(plan: Plan, shape: Shape, outputs: Sequence[Tensor], sums: Sequence[Tensor]) -> None:
    if not outputs and not sums:
        return
    inputs, expression = _expression(plan, [*outputs, *map(_summand, sums)])
    # Follow the layout that is already there, so that nothing is transposed for nothing.
    destinations = [plan.destinations[x] for x in outputs if x in plan.destinations]
    whole = (
        v for v in (*destinations, *map(plan.view, inputs)) if v.shape == shape and not v.repeats
    )
    order = next((view.order for view in whole), tuple(range(len(shape))))

    sweep = Sweep(
        [plan.aligned(plan.view(x), shape, order) for x in inputs],
        [plan.allocate(x, order, dense=False) for x in outputs],
        [plan.allocate(x, order) for x in sums],
        shape,
        order,
    )
    if apart := [x for x, access in zip(sums, sweep.sums, strict=True) if access is None]:
        for tensor in outputs:
            del plan.views[tensor]
        unkept = (x for total in apart for x in operands_of(total) if not plan.has(x))
        _sweep(
            plan, shape, [*dict.fromkeys([*outputs, *unkept])], [x for x in sums if x not in apart]
        )
        for tensor in apart:
            lower(plan, tensor)
        return
    instruction, partials = sweep.run(expression)
    plan.emit(instruction)
    for index, partial in partials.items():
        fold(plan, SUM, SUM, partial, plan.view(sums[index]))


def _summand(total: Tensor) -> Tensor:
    assert total.origin
    primitive, (x, *centre) = total.origin
    term = x - centre[0] if isinstance(primitive, SumDeviations) else x
    return term * term if isinstance(primitive, SumSquares | SumDeviations) else term


def _expression(
    plan: Plan, results: Sequence[Tensor], product: Tensor | None = None
) -> tuple[list[Tensor], Expression]:
    """How to get `results` from what is in memory, and those inputs, after the product."""

    def is_input(tensor: Tensor) -> bool:
        return tensor is product or plan.has(tensor)

    steps = [tensor for tensor in ancestry(results, stop=is_input) if not is_input(tensor)]
    # In the order of use, so that the same layer elsewhere gives the same code.
    used = [x for tensor in steps for x in operands_of(tensor)] + list(results)
    inputs = list(dict.fromkeys([*([] if product is None else [product]), *filter(is_input, used)]))
    number = {tensor: index for index, tensor in enumerate([*inputs, *steps])}
    operations = tuple(
        Operation(x.origin.primitive.name, tuple(number[y] for y in x.origin.inputs), x.dtype)
        for x in steps
        if x.origin
    )
    return inputs, Expression(operations, tuple(number[x] for x in results))
