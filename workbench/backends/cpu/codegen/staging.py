"""The bridge between numba code and vector code.

A `@staged` function is called from numba code, but its body runs once, while compiling, on
`Value`s and `Pointer`s. Its Python loops therefore unroll, and its tuples live in registers.
"""

import inspect
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from workbench.backends.cpu.codegen.pointers import Pointer
from workbench.backends.cpu.codegen.values import (
    BIT,
    BYTE,
    FLOAT,
    INT32,
    INT64,
    VOID,
    Value,
    emitting,
)

Function = TypeVar("Function", bound=Callable[..., Any])

_NUMBA_SCALARS = {
    BIT: types.boolean,
    BYTE: types.int8,
    INT32: types.int32,
    INT64: types.int64,
    FLOAT: types.float32,
}
_LLVM_SCALARS = {numba_type: llvm_type for llvm_type, numba_type in _NUMBA_SCALARS.items()}


class VectorType(types.Type):  # type: ignore[misc]
    """numba's type for float32 lanes. LLVM spreads a wide vector over several registers."""

    def __init__(self, lanes: int) -> None:
        self.llvm_type = ir.VectorType(FLOAT, lanes)
        super().__init__(name=f"float32x{lanes}")


register_model(VectorType)(
    lambda manager, vector: models.PrimitiveModel(manager, vector, vector.llvm_type)
)


@contextmanager
def compiling() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging one's own code. Kernels cannot run as Python."""
    disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = disabled


def inline(function: Function) -> Function:
    """Marks numba code that kernels call. It may neither raise nor allocate."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "no_rewrites": True}
    with compiling():
        return cast(
            Function, numba.njit(function, forceinline=True, error_model="numpy", **options)
        )


def staged(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function that emits code callable from numba. Constant integers stay integers."""

    def typer(_context: Any, *argument_types: Any) -> Any:
        # A dry run, into a function that is thrown away, gives the type of the result.
        scrap = ir.Function(ir.Module(), ir.FunctionType(VOID, []), "scrap")
        with emitting(ir.IRBuilder(scrap.append_basic_block())):
            result_type = _type_of(emit(*map(_stand_in, argument_types)))

        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            with emitting(builder):
                wrapped = (_wrap(builder, *a) for a in zip(argument_types, arguments, strict=True))
                return _unwrap(context, builder, emit(*wrapped))

        return result_type(*argument_types), generate

    positional = inspect.Parameter.POSITIONAL_OR_KEYWORD
    names = ["_context", *inspect.signature(emit).parameters]
    signature = inspect.Signature([inspect.Parameter(name, positional) for name in names])
    typer.__signature__ = signature  # type: ignore[attr-defined]
    typer.__name__ = emit.__name__
    return cast(Callable[..., Any], intrinsic(prefer_literal=True)(typer))


def _stand_in(numba_type: Any) -> Any:
    if isinstance(numba_type, types.BaseTuple):
        return tuple(map(_stand_in, numba_type))
    if isinstance(numba_type, types.CPointer):
        llvm_type = _LLVM_SCALARS[numba_type.dtype].as_pointer()
    elif isinstance(numba_type, VectorType):
        llvm_type = numba_type.llvm_type
    else:
        llvm_type = _LLVM_SCALARS.get(numba_type, INT64)
    return _wrap(None, numba_type, llvm_type(ir.Undefined))


def _wrap(builder: Any, numba_type: Any, value: Any) -> Any:
    if isinstance(numba_type, types.IntegerLiteral):
        return numba_type.literal_value
    if isinstance(numba_type, types.BaseTuple):
        items = zip(numba_type, cgutils.unpack_tuple(builder, value), strict=True)
        return tuple(_wrap(builder, *item) for item in items)
    if isinstance(numba_type, types.CPointer):
        return Pointer(value, _LLVM_SCALARS[numba_type.dtype])
    return None if numba_type == types.none else Value(value)


def _type_of(result: Any) -> Any:
    if isinstance(result, tuple):
        return types.BaseTuple.from_types([_type_of(item) for item in result], type(result))
    if isinstance(result, Pointer):
        return types.CPointer(_NUMBA_SCALARS[result.element])
    if result is None:
        return types.none
    return VectorType(result.lanes) if result.lanes else _NUMBA_SCALARS[result.element]


def _unwrap(context: Any, builder: Any, result: Any) -> Any:
    if isinstance(result, tuple):
        items = [_unwrap(context, builder, item) for item in result]
        return context.make_tuple(builder, _type_of(result), items)
    return context.get_dummy_value() if result is None else result.ir


def _overload_operator(operation: Callable[[Any, Any], Any], *spellings: Any) -> None:
    emit = staged(lambda a, b: operation(a, b))

    def implementation(a: Any, b: Any) -> Any:
        if isinstance(a, VectorType | types.CPointer):
            return lambda a, b: emit(a, b)
        return None

    for spelling in (operation, *spellings):
        overload(spelling, strict=False, jit_options={"forceinline": True})(implementation)


_overload_operator(operator.add, operator.iadd)
_overload_operator(operator.sub)
_overload_operator(operator.mul)
_overload_operator(operator.truediv)
