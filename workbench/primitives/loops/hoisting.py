"""Work in a loop's body that needs no state is done for all rounds at once, before the loop.

Keras's recurrent layers multiply each step's input by its weights inside the loop, for example.
"""

from collections.abc import Mapping

from workbench.primitives.checks import Check
from workbench.primitives.elementwise import Elementwise
from workbench.primitives.indexing import Gather
from workbench.primitives.linear import Matmul
from workbench.primitives.movement import Reshape, reshape
from workbench.primitives.tensor import Tensor, current_node, setting
from workbench.sizes.arithmetic import alike


def for_all_rounds(tensor: Tensor, sequences: Mapping[Tensor, Tensor]) -> Tensor | None:
    """Its values in all rounds. Each operand is among the `sequences`, or never changes."""
    assert tensor.origin
    primitive, inputs = tensor.origin
    moving = [x for x in inputs if x in sequences]
    rounds = sequences[moving[0]].shape[0]

    def widened(x: Tensor) -> Tensor:
        ones = [1] * (tensor.ndim - x.ndim)
        return reshape(sequences[x], (rounds, *ones, *x.shape)) if x in sequences else x

    with setting(current_node, tensor.node):
        if isinstance(primitive, Reshape):
            return reshape(sequences[inputs[0]], (rounds, *tensor.shape))
        if isinstance(primitive, Elementwise | Check):
            # What broadcasts to something larger would take that memory for every round.
            fits = any(alike(x.size, tensor.size) for x in moving)
            return primitive(*map(widened, inputs)) if fits else None
        if isinstance(primitive, Matmul) and inputs[1] not in sequences and inputs[1].ndim == 2:
            return primitive(sequences[inputs[0]], inputs[1])
        if primitive == Gather(0) and inputs[0] not in sequences:
            return primitive(inputs[0], sequences[inputs[1]])
    return None
