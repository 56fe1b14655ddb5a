"""Where a product's result goes: through an elementwise expression, into views."""

from collections.abc import Callable
from dataclasses import dataclass

from workbench.arrays import Shape
from workbench.kernels.codegen.target import LANES
from workbench.kernels.expressions import COPY, Expression, cycles_per_vector
from workbench.kernels.fused import map_elements
from workbench.kernels.kernel import Instruction
from workbench.kernels.views import View


@dataclass(frozen=True)
class Outlet:
    """The product is the expression's first input. All views have the product's shape."""

    outputs: tuple[View, ...]
    inputs: tuple[View, ...] = ()
    expression: Expression = COPY

    @property
    def is_plain(self) -> bool:
        return self.expression == COPY

    def cycles(self, elements: int) -> float:
        """Roughly."""
        operands = len(self.inputs) + len(self.outputs)
        return (cycles_per_vector(self.expression) + 2 * operands) * elements / LANES

    def fits(self, shape: Shape) -> bool:
        """Whether all its views can take this shape where they lie."""
        return all(view.reshaped(shape) for view in (*self.inputs, *self.outputs))

    def arranged(self, arrange: Callable[[View], View]) -> "Outlet":
        outputs, inputs = (tuple(map(arrange, views)) for views in (self.outputs, self.inputs))
        return Outlet(outputs, inputs, self.expression)

    def fed_from(self, product: View) -> Instruction:
        """For a product that lies in memory already."""
        return map_elements(self.expression, [product, *self.inputs], self.outputs)
