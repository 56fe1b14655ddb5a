"""An elementwise expression, with the places that it reads and writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from workbench.arrays import FLOAT32, DType
from workbench.backends.gpu.codegen.access import Accessor, access
from workbench.backends.gpu.codegen.operations import template_of
from workbench.backends.gpu.codegen.shader import Place, Shader
from workbench.compiler.expressions import Expression, expression_of
from workbench.compiler.views import View
from workbench.primitives.tensor import Tensor


class Total(NamedTuple):
    """An input that the kernel has in a register, such as a product before its epilogue."""

    number: int = 0
    dtype: DType = FLOAT32


class Formula(NamedTuple):
    """Its first results go to the `outputs`. The kernel takes any others."""

    expression: Expression
    inputs: Sequence[Accessor | Total]
    outputs: Sequence[Accessor] = ()

    @classmethod
    def of(
        cls,
        function: Callable[..., Tensor],
        inputs: Sequence[Accessor | Total],
        outputs: Sequence[Accessor] = (),
    ) -> Formula:
        given = {Tensor((), x.dtype): x for x in inputs}
        used, expression = expression_of([function(*given)], lambda x: x.origin is None)
        return cls(expression, [given.get(x) or access(View.of(x.numpy())) for x in used], outputs)

    @classmethod
    def storing(cls, *outputs: Accessor) -> Formula:
        """Each total as it is."""
        totals = [Total(number, x.dtype) for number, x in enumerate(outputs)]
        return cls(Expression((), tuple(range(len(outputs)))), totals, outputs)

    @property
    def accesses(self) -> list[Accessor]:
        return [*self.outputs, *(x for x in self.inputs if isinstance(x, Accessor))]

    @property
    def _types(self) -> list[DType]:
        return [*(x.dtype for x in self.inputs), *(x.dtype for x in self.expression.operations)]

    @property
    def other_types(self) -> list[DType]:
        return [self._types[index] for index in self.expression.outputs[len(self.outputs) :]]

    def emit(self, shader: Shader, *places: Place, totals: Sequence[str] = ()) -> list[str]:
        """Returns the other results. All loads come first, so an output may replace an input."""
        types = self._types
        values = [
            totals[x.number] if isinstance(x, Total) else shader.load(x, *places)
            for x in self.inputs
        ]
        for name, operands, dtype in self.expression.operations:
            template = template_of(name, [types[index] for index in operands], dtype)
            assert template
            values.append(shader.let(template.format(*(values[index] for index in operands))))
        results = [values[index] for index in self.expression.outputs]
        for output, value in zip(self.outputs, results, strict=False):
            shader.store(output, value, *places)
        return results[len(self.outputs) :]
