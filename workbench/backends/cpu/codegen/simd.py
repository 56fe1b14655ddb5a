"""The vector operations that kernels call from numba code.

`+`, `-`, `*` and `/` work on vectors, and `+` moves a pointer by elements. A `lanes` argument
must be a constant, and may be a multiple of the register's width.
"""

from collections.abc import Callable

from workbench.backends.cpu.codegen import functions, values
from workbench.backends.cpu.codegen.pointers import Pointer, first_lanes
from workbench.backends.cpu.codegen.staging import staged
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.codegen.values import (
    INT32,
    Number,
    Value,
    builder,
    choose,
    integer,
    shuffle,
)

splat = staged(values.splat)
exp = staged(functions.exp)
log1p = staged(functions.log1p)
maximum = staged(functions.maximum)


def emit_load(source: Pointer, count: Number, lanes: int, fill: Number) -> Value:
    """The first `count` elements at most, with `fill` in the other lanes."""
    # Masks are slow on most processors, so whole vectors go without.
    return choose(
        integer(count) >= lanes,
        lambda: source.load(lanes),
        lambda: source.load(lanes, first_lanes(count, lanes), fill),
    )


def emit_store(destination: Pointer, count: Number, vector: Value) -> None:
    """Writes the first `count` lanes at most."""
    assert vector.lanes
    with builder().if_else((integer(count) >= vector.lanes).ir, likely=True) as (whole, partial):
        with whole:
            destination.store(vector)
        with partial:
            destination.store(vector, first_lanes(count, vector.lanes))


def emit_fold(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """All lanes combined into a scalar, by halves."""
    while vector.lanes and vector.lanes > 1:
        half = vector.lanes // 2
        low, high = (shuffle(vector, vector, range(start, start + half)) for start in (0, half))
        vector = combine(low, high)
    return Value(builder().extract_element(vector.ir, INT32(0)))


load = staged(emit_load)
store = staged(emit_store)


@staged
def sum_lanes(vector: Value) -> Value:
    return emit_fold(vector, Value.__add__)


@staged
def max_lanes(vector: Value) -> Value:
    return emit_fold(vector, functions.maximum)


@staged
def least(a: Number, b: Number) -> Value:
    """`min` of two integers, which compiles much faster than numba's own."""
    return values.select(integer(a) < b, integer(a), b)


@staged
def count_blocks(length: Value, block: Number) -> Value:
    """How many blocks cover `length`."""
    return (length + block - 1) / block


@staged
def padded_width(columns: Value) -> Value:
    """Rounded up to whole vectors, as a tile writes its rows."""
    return (columns + (LANES - 1)) & -LANES


@staged
def copy_bytes(destination: Pointer, source: Pointer, count: Value) -> None:
    not_volatile = values.BIT(0)
    values.call(
        "llvm.memcpy.p0.p0.i64", values.VOID, destination.ir, source.ir, count.ir, not_volatile
    )
