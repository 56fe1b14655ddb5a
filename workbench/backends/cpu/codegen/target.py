"""The processor for which code is generated."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import llvmlite.binding as llvm
import numba

# How each instruction set names its widest registers: pattern, float32 lanes, registers.
# NEON's are "fmul v0.4s" on Linux, and "fmul.4s v0" on macOS.
_REGISTER_FILES = [(r"zmm", 16, 32), (r"ymm", 8, 16), (r"\.4s\b", 4, 32)]
_BASELINE = (4, 16)

_PROBE = """
define void @probe(ptr %p) {
  %x = load <16 x float>, ptr %p
  %y = fmul <16 x float> %x, %x
  store <16 x float> %y, ptr %p
  ret void
}"""

_WIDENING = """
define float @probe(half %x) {
  %y = fpext half %x to float
  ret float %y
}"""

_DOT = """
define i32 @probe(<{n} x i8> %a, <{n} x i8> %b) {{
  %x = {how} <{n} x i8> %a to <{n} x i32>
  %y = sext <{n} x i8> %b to <{n} x i32>
  %products = mul <{n} x i32> %x, %y
  %sum = call i32 @llvm.vector.reduce.add.v{n}i32(<{n} x i32> %products)
  ret i32 %sum
}}"""


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str
    features: str

    @classmethod
    def of_numba(cls) -> "Machine":
        """This processor, or the one that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES describe."""
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = numba.config.CPU_FEATURES
        if features is None:
            features = llvm.get_host_cpu_features().flatten()
        cpu = numba.config.CPU_NAME or llvm.get_host_cpu_name()
        return cls(llvm.get_process_triple(), cpu, features)

    @property
    def architecture(self) -> str:
        return self.triple.split("-")[0].replace("arm64", "aarch64")

    def machine(self) -> Any:
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu, features=self.features, opt=3, codemodel="jitdefault", jit=True
        )

    @cached_property
    def register_file(self) -> tuple[int, int]:
        """Lanes per vector and the number of vector registers.

        A CPU's name implies features and a feature list hides others, so ask LLVM what it emits.
        """
        assembly = self.machine().emit_assembly(llvm.parse_assembly(_PROBE))
        found = ((n, count) for name, n, count in _REGISTER_FILES if re.search(name, assembly))
        return next(found, _BASELINE)

    def selects(self, instruction: str, function: str) -> bool:
        """Whether the code for this function of LLVM's has that instruction in it."""
        return instruction in self.machine().emit_assembly(llvm.parse_assembly(function))

    @cached_property
    def converts_halves(self) -> bool:
        return not self.selects("extendhfsf2", _WIDENING)

    @cached_property
    def byte_dot(self) -> str | None:
        """The instruction that it has for sums of products of bytes, if any."""
        lanes = self.register_file[0]
        probes = {"vpdpbusd": "zext", "sdot": "sext", "vpmaddwd": "sext"}
        found = (
            x for x, how in probes.items() if self.selects(x, _DOT.format(n=4 * lanes, how=how))
        )
        return next(found, None)


TARGET = Machine.of_numba()
LANES, REGISTERS = TARGET.register_file
