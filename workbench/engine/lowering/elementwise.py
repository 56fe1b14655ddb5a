"""A group of elementwise tensors becomes one loop."""

from collections.abc import Sequence

from workbench.engine.fusion import Group
from workbench.engine.plan import Plan
from workbench.kernels.expressions import Expression, Operation, supports
from workbench.kernels.fused import map_elements
from workbench.primitives.elementwise import Elementwise
from workbench.primitives.tensor import Tensor


def fusable(tensor: Tensor) -> bool:
    assert tensor.origin
    primitive, inputs = tensor.origin
    return (
        isinstance(primitive, Elementwise)
        and tensor.size > 0
        and supports(primitive.name, [x.dtype for x in inputs], tensor.dtype)
    )


def lower_group(plan: Plan, group: Group, outputs: Sequence[Tensor]) -> None:
    """Emits the group's loop. Only `outputs` reach memory."""
    origins = {member: member.origin for member in group.members if member.origin}
    operands = (x for origin in origins.values() for x in origin.inputs)
    inputs = list(dict.fromkeys(x for x in operands if x not in origins))
    number = {tensor: index for index, tensor in enumerate([*inputs, *origins])}
    operations = tuple(
        Operation(primitive.name, tuple(number[x] for x in operands), member.dtype)
        for member, (primitive, operands) in origins.items()
    )

    # Follow the layout that is already there, so that nothing is transposed for nothing.
    views = [plan.view(x) for x in inputs]
    destinations = [plan.destinations[x] for x in outputs if x in plan.destinations]
    whole = (v for v in (*destinations, *views) if v.shape == outputs[0].shape and not v.repeats)
    order = next((view.order for view in whole), None)

    expression = Expression(operations, tuple(number[x] for x in outputs))
    instruction = map_elements(expression, views, [plan.allocate(x, order) for x in outputs])
    plan.emit(instruction, " ".join(dict.fromkeys(operation.name for operation in operations)))
