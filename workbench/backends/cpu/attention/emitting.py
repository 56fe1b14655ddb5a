"""Kernels that are emitted as a whole, since numba would take seconds over their many loops."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec, cast

from llvmlite import ir

from workbench.backends.cpu.codegen.pointers import Pointer
from workbench.backends.cpu.codegen.routines import Routine
from workbench.backends.cpu.codegen.values import (
    FLOAT,
    VOID,
    Number,
    Value,
    builder,
    emitting,
    integer,
    loop,
    select,
)
from workbench.backends.cpu.kernel import NativeFunction, read_record

Parameters = ParamSpec("Parameters")


@dataclass(frozen=True)
class _Entry(Routine):
    body: Callable[..., Any]
    record: Any

    def emit(self, arguments: Value, chunk: Value, scratch: Value) -> None:
        self.body(read_record(self.record, arguments), chunk, Pointer.at(scratch, FLOAT))


@dataclass(frozen=True, eq=False)
class _EmittedKernel(NativeFunction):
    record: Any

    def generate(self) -> tuple[str, str]:
        return _Entry(self.function, self.record).generate()


def emitted_kernel(record: Any) -> Callable[[Callable[..., Any]], NativeFunction]:
    """Makes a kernel of `emit(args, chunk, scratch)`, where `args` is a `record` of values."""
    return lambda emit: _EmittedKernel(emit.__name__, emit, record)


def outlined(emit: Callable[Parameters, None]) -> Callable[Parameters, None]:
    """Emits the code once for a kernel, and calls it. It takes values, pointers and records."""

    @wraps(emit)
    def call(*arguments: Any) -> None:
        module, words = builder().module, list(_words(arguments))
        if emit.__name__ not in module.globals:
            signature = ir.FunctionType(VOID, [word.type for word in words])
            function = ir.Function(module, signature, emit.__name__)
            function.linkage = "internal"
            function.attributes.add("noinline")
            entry, body = function.append_basic_block(), function.append_basic_block()
            ir.IRBuilder(entry).branch(body)
            with emitting(ir.IRBuilder(body)):
                parameters = iter(function.args)
                cast(Any, emit)(*(_like(argument, parameters) for argument in arguments))
                builder().ret_void()
        builder().call(module.globals[emit.__name__], words)

    return cast(Callable[Parameters, None], call)


def _words(argument: Any) -> Iterator[Any]:
    if isinstance(argument, tuple):
        for item in argument:
            yield from _words(item)
    else:
        yield (argument if isinstance(argument, Pointer) else integer(argument)).ir


def _like(argument: Any, words: Iterator[Any]) -> Any:
    if isinstance(argument, tuple):
        return type(argument)(*(_like(item, words) for item in argument))
    word = next(words)
    return Pointer(word, argument.element) if isinstance(argument, Pointer) else Value(word)


def when(condition: Value) -> AbstractContextManager[object]:
    block: AbstractContextManager[object] = builder().if_then(condition.ir)
    return block


def at_most(value: Value, limit: Number) -> Value:
    return select(value < limit, value, limit)


def divided(value: Value, divisor: Number) -> tuple[Value, Value]:
    """`divmod`."""
    quotient = value / divisor
    return quotient, value - quotient * divisor


@contextmanager
def items_of(args: Any, chunk: Value) -> Iterator[Value]:
    """A loop over the chunk's share of `args.items`."""
    first = chunk * args.items_per_chunk
    with loop(first, at_most(first + args.items_per_chunk, args.items)) as item:
        yield item
