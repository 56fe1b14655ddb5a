"""Where a product's result goes: through an elementwise expression, into views."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from workbench.arrays import FLOAT32, Array, DType, Shape
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.elementwise.fused import map_elements
from workbench.backends.cpu.elementwise.loops import Access, EpilogueLoop, Placement
from workbench.backends.cpu.elementwise.operations import cycles_per_vector
from workbench.backends.cpu.grids import Grid
from workbench.backends.cpu.kernel import Instruction, overwrites
from workbench.compiler.expressions import COPY, Expression
from workbench.compiler.plan import Fused, Plan
from workbench.compiler.views import Buffer, Order, View
from workbench.primitives.tensor import Tensor


@dataclass(frozen=True)
class Epilogue:
    """The product is the expression's first input. All views have the product's shape."""

    outputs: tuple[View, ...]
    inputs: tuple[View, ...] = ()
    expression: Expression = COPY
    dtype: DType = FLOAT32
    """The product's."""

    @classmethod
    def of(cls, plan: Plan, product: Tensor, order: Order | None = None) -> "Epilogue":
        """Gives memory to a product, or to what is to be made of it."""
        outputs, inputs, expression = plan.fused.get(product, Fused([product]))
        return cls(
            tuple(plan.allocate(x, order, dense=False) for x in outputs),
            tuple(plan.aligned(view, product.shape, order) for view in inputs),
            expression,
            product.dtype,
        )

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

    def arranged(self, arrange: Callable[[View], View]) -> "Epilogue":
        outputs, inputs = (tuple(map(arrange, views)) for views in (self.outputs, self.inputs))
        return replace(self, outputs=outputs, inputs=inputs)

    def after(self, first: Expression, *inputs: View) -> "Epilogue":
        """With earlier work on the product, which also reads these views."""
        expression = self.expression.after(first, 1 + len(self.inputs), len(inputs))
        more = (view.broadcast(self.outputs[0].shape) for view in inputs)
        return replace(self, inputs=(*self.inputs, *more), expression=expression)

    def routine(
        self, row_axes: int, sort_rows: Callable[[Array], object] = lambda offsets: offsets
    ) -> tuple[EpilogueLoop, list[object]]:
        """The routine that takes a finished tile this way, and its table of `Placement`s."""
        views = (*self.inputs, *self.outputs)
        accesses, placements = [Access.UNIT], list[object]()
        one_row = (
            *(not any(view.strides[:-1]) for view in self.inputs),
            *[False] * len(self.outputs),
        )
        for view, is_shared in zip(views, one_row, strict=True):
            grid, stride = Grid(view, row_axes), 1 if view.is_unit(-1) else view.strides[-1]
            streams = stride == 1 and not view.repeats and not is_shared
            accesses.append(Access.STREAMED if streams else Access.by_stride(stride))
            across = 0 if is_shared else grid.batch_offsets
            down = 0 if is_shared else sort_rows(grid.row_offsets)
            placements += Placement(view, across, down, stride)
        dtypes = (self.dtype, *(view.dtype for view in views))
        return EpilogueLoop(self.expression, dtypes, tuple(accesses), one_row), placements

    def overwrites(self, *factors: View) -> list[tuple[Buffer, Buffer]]:
        """The inputs that an output may replace, while a product reads these views."""
        read = {view.buffer for view in factors}
        return overwrites([x for x in self.inputs if x.buffer not in read], self.outputs)

    def fed_from(self, product: View) -> Instruction:
        """For a product that lies in memory already."""
        return map_elements(self.expression, [product, *self.inputs], self.outputs)
