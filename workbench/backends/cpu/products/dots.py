"""The arithmetic of a product: each lane has one float, or two or four integers in its 32 bits.

So to all but the innermost instruction, a product of integers is one of floats with less depth.
"""

from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from workbench.arrays import FLOAT32, DType
from workbench.backends.cpu.codegen.target import LANES, TARGET
from workbench.backends.cpu.codegen.values import (
    BYTE,
    FLOAT,
    INT16,
    INT32,
    Value,
    call,
    fma,
    shuffle,
)


@dataclass(frozen=True)
class Dot:
    """Integers are summed exactly in int32. Those of B are signed."""

    dtype: DType
    """Of A's elements."""
    instruction: str = ""
    """One of LLVM's intrinsics, where it would not find that instruction by itself."""

    @property
    def per_word(self) -> int:
        return FLOAT32.itemsize // self.dtype.itemsize

    @property
    def saturates(self) -> bool:
        """Whether it sums two products in 16 bits, and so needs weights that are not too large."""
        return "pmadd" in self.instruction

    @property
    def takes_a_register(self) -> bool:
        """For its products, before it adds them."""
        return self.saturates or self == PAIRS

    def __call__(self, a: Value, b: Value, total: Value) -> Value:
        """All are vectors of words, typed as floats."""
        if self.dtype == FLOAT32:
            return fma(b, a, total)
        lanes = a.lanes or 1
        count, sums = self.per_word, total.to(INT32, "bitcast")
        a, b = (x.regrouped(INT16 if count == 2 else BYTE, count * lanes) for x in (a, b))
        if self.saturates:
            pairs = call(self.instruction, ir.VectorType(INT16, 2 * lanes), a.ir, b.ir)
            quads = call(
                self.instruction.replace("ub.sw", "wd"), sums.ir.type, pairs.ir, pairs.like(1).ir
            )
            return self.add(total, quads.to(FLOAT, "bitcast"))
        if "vpdpbusd" in self.instruction:  # before LLVM 22 it took words, and it still does
            a, b = (x.regrouped(INT32, lanes) for x in (a, b))
        if self.instruction:
            return call(self.instruction, sums.ir.type, sums.ir, a.ir, b.ir).to(FLOAT, "bitcast")
        products = a.to(INT32, "zext" if self.dtype.kind == "u" else "sext") * b.to(INT32, "sext")
        parts = [shuffle(products, products, range(i, count * lanes, count)) for i in range(count)]
        return self.add(total, sum(parts[1:], parts[0]).to(FLOAT, "bitcast"))

    def add(self, a: Value, b: Value) -> Value:
        element = FLOAT if self.dtype == FLOAT32 else INT32
        total: Value = a.to(element, "bitcast") + b.to(element, "bitcast")
        return total.to(FLOAT, "bitcast")


FLOATS = Dot(FLOAT32)
PAIRS = Dot(np.dtype(np.int16))
"""Every processor multiplies and adds these, and nothing saturates."""


def dot_of_bytes(instruction: str | None, lanes: int) -> Dot:
    """The fastest way, for a processor whose `byte_dot` is `instruction`."""
    if instruction == "vpdpbusd":
        return Dot(np.dtype(np.uint8), f"llvm.x86.avx512.vpdpbusd.{32 * lanes}")
    if instruction == "sdot":
        return Dot(np.dtype(np.int8), "llvm.aarch64.neon.sdot.v4i32.v16i8")
    if instruction == "vpmaddwd" and lanes == 8:  # which is AVX2
        return Dot(np.dtype(np.uint8), "llvm.x86.avx2.pmadd.ub.sw")
    return PAIRS


def fastest_dot() -> Dot:
    return dot_of_bytes(TARGET.byte_dot, LANES)
