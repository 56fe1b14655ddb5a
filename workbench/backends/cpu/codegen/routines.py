"""Small functions that are generated for one variant of a job, and that kernels call by address."""

import inspect
from collections.abc import Callable

from llvmlite import ir

from workbench.backends.cpu.codegen import library
from workbench.backends.cpu.codegen.values import INT64, Value, builder, emitting


class Routine:
    """A frozen dataclass, whose fields say which variant it is. None of them may be a size that
    users choose freely: machine code is never freed.
    """

    emit: Callable[..., None]
    """The method that emits the body. Its arguments are int64 values."""

    def generate(self) -> tuple[str, str]:
        arguments = [INT64] * len(inspect.signature(self.emit).parameters)
        function = ir.Function(ir.Module(), ir.FunctionType(INT64, arguments), "routine")
        entry, body = function.append_basic_block(), function.append_basic_block()
        ir.IRBuilder(entry).branch(body)
        with emitting(ir.IRBuilder(body)):
            self.emit(*map(Value, function.args))
            builder().ret(INT64(0))
        return str(function.module), function.name

    @property
    def address(self) -> int:
        return library.address_of(repr(self), self.generate)
