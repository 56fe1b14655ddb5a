"""Where a product's result goes: through an elementwise expression, into views."""

from collections.abc import Callable
from dataclasses import dataclass

from workbench.arrays import FLOAT32, Shape
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.elementwise.fused import map_elements
from workbench.backends.cpu.elementwise.loops import Access, Epilogue, Placement
from workbench.backends.cpu.elementwise.operations import COPY, Expression, cycles_per_vector
from workbench.backends.cpu.grids import Grid
from workbench.backends.cpu.kernel import Instruction, overwrites
from workbench.compiler.views import Buffer, View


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

    def epilogue(self, row_axes: int) -> tuple[Epilogue, list[object]]:
        """The routine that takes a finished tile this way, and its table of `Placement`s."""
        views = (*self.inputs, *self.outputs)
        accesses, placements = [Access.UNIT], list[object]()
        for view in views:
            grid, stride = Grid(view, row_axes), 1 if view.is_unit(-1) else view.strides[-1]
            streams = stride == 1 and not view.repeats
            accesses.append(Access.STREAMED if streams else Access.by_stride(stride))
            tables = View.of(grid.batch_offsets), View.of(grid.row_offsets)
            placements += Placement(view, *tables, stride)
        dtypes = (FLOAT32, *(view.dtype for view in views))
        return Epilogue(self.expression, dtypes, tuple(accesses)), placements

    def overwrites(self, *factors: View) -> list[tuple[Buffer, Buffer]]:
        """The inputs that an output may replace, while a product reads these views."""
        read = {view.buffer for view in factors}
        return overwrites([x for x in self.inputs if x.buffer not in read], self.outputs)

    def fed_from(self, product: View) -> Instruction:
        """For a product that lies in memory already."""
        return map_elements(self.expression, [product, *self.inputs], self.outputs)
