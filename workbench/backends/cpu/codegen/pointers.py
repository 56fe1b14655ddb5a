"""Typed addresses, and the code that moves scalars and vectors through them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from workbench.backends.cpu.codegen.values import (
    BYTE,
    INT32,
    INT64,
    VOID,
    Number,
    Value,
    builder,
    call,
    integer,
    lane_numbers,
    select,
    splat,
    type_suffix,
)

_UNALIGNED = INT32(1)


def first_lanes(count: Number, lanes: int) -> Value:
    """A mask of the first `count` lanes."""
    count = integer(count)
    return lane_numbers(INT32, lanes) < select(count < lanes, count, lanes).to(INT32, "trunc")


@dataclass(frozen=True, eq=False)
class Pointer:
    ir: Any
    element: Any

    @classmethod
    def at(cls, address: Number, element: Any) -> Pointer:
        return cls(builder().inttoptr(integer(address).ir, element.as_pointer()), element)

    @property
    def address(self) -> Value:
        return Value(builder().ptrtoint(self.ir, INT64))

    def __add__(self, elements: Number) -> Pointer:
        return Pointer(builder().gep(self.ir, [integer(elements).ir]), self.element)

    def __getitem__(self, index: Number) -> Value:
        return Value(builder().load((self + index).ir, align=1))

    def __setitem__(self, index: Number, scalar: Value) -> None:
        builder().store(scalar.ir, (self + index).ir, align=1)

    def load(self, lanes: int, mask: Value | None = None, fill: Number = 0) -> Value:
        """A vector. Lanes outside `mask` touch no memory, and hold `fill`."""
        vector_type = ir.VectorType(self.element, lanes)
        source = builder().bitcast(self.ir, vector_type.as_pointer())
        if mask is None:
            return Value(builder().load(source, align=1))
        name = f"llvm.masked.load.{type_suffix(vector_type)}.p0"
        filler = Value(vector_type(None)).like(fill)
        return call(name, vector_type, source, _UNALIGNED, mask.ir, filler.ir)

    def store(self, vector: Value, mask: Value | None = None) -> None:
        destination = builder().bitcast(self.ir, vector.ir.type.as_pointer())
        if mask is None:
            builder().store(vector.ir, destination, align=1)
        else:
            name = f"llvm.masked.store.{type_suffix(vector.ir.type)}.p0"
            call(name, VOID, vector.ir, destination, _UNALIGNED, mask.ir)

    def prefetch(self) -> None:
        """Starts this cache line on its way to the second level. Any address will do."""
        reading, second_level, data = INT32(0), INT32(2), INT32(1)
        call(
            "llvm.prefetch.p0",
            VOID,
            builder().bitcast(self.ir, BYTE.as_pointer()),
            reading,
            second_level,
            data,
        )

    def gather(self, byte_step: Value, mask: Value) -> Value:
        """A vector of elements that lie `byte_step` apart."""
        places = self._spread(byte_step, mask)
        vector_type = ir.VectorType(self.element, mask.lanes)
        name = f"llvm.masked.gather.{type_suffix(vector_type)}.{type_suffix(places.type)}"
        return call(name, vector_type, places, _UNALIGNED, mask.ir, vector_type(None))

    def scatter(self, vector: Value, byte_step: Value, mask: Value) -> None:
        places = self._spread(byte_step, mask)
        name = f"llvm.masked.scatter.{type_suffix(vector.ir.type)}.{type_suffix(places.type)}"
        call(name, VOID, vector.ir, places, _UNALIGNED, mask.ir)

    def _spread(self, byte_step: Value, mask: Value) -> Any:
        assert mask.lanes
        addresses = splat(self.address, mask.lanes) + lane_numbers(INT64, mask.lanes) * byte_step
        return addresses.to(self.element.as_pointer(), "inttoptr").ir
