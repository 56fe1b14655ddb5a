"""Runs the engine's tests again with code for other processors, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest

from workbench.arrays import FLOAT32
from workbench.backends.cpu.codegen.target import TARGET, Machine
from workbench.backends.cpu.elementwise.loops import Access, Loop
from workbench.compiler.expressions import Expression, Operation

ROOT = Path(__file__).parents[3]

# numba's name and features, and the registers that the matmul kernel must multiply in.
PATHS = {
    "AVX-512": ("x86-64-v4", "+avx,+avx2,+fma,+avx512f,+avx512bw,+avx512dq,+avx512vl", "zmm"),
    "AVX2": ("x86-64-v3", "+avx,+avx2,+fma,-avx512f", "ymm"),
    "SSE2": ("x86-64", "+sse2,-avx", "xmm"),
}

WIDEST_REGISTER = """
from workbench.backends.cpu.codegen.library import optimized_module
from workbench.backends.cpu.codegen.target import TARGET
from workbench.backends.cpu.products.tiles import Tile
tile = Tile(6, 2, 2)
assembly = TARGET.machine().emit_assembly(optimized_module(tile.generate, "tile"))
products = [line for line in assembly.splitlines() if "fmadd" in line or "mulps" in line]
print(next(name for name in ("zmm", "ymm", "xmm") if any(name in line for line in products)))
"""


@pytest.mark.parametrize(("cpu", "features", "register"), PATHS.values(), ids=PATHS)
def test_each_x86_path_uses_its_registers_and_agrees_with_the_reference(cpu, features, register):
    host = llvm.get_host_cpu_features()
    if not all(host.get(name[1:]) for name in features.split(",") if name.startswith("+")):
        pytest.skip(f"this processor cannot run {cpu} code")

    def python(*arguments):
        environment = {**os.environ, "NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    assert python("-c", WIDEST_REGISTER).strip() == register
    if Machine(TARGET.triple, cpu, features).register_file != TARGET.register_file:
        tests = [
            "tests/backends/cpu/test_agreement.py",
            "tests/backends/cpu/test_attention.py",
            "tests/backends/cpu/test_winograd.py",
            "tests/backends/cpu/test_functions.py",
            "tests/backends/cpu/test_small_types.py",
        ]
        python("-m", "pytest", "-xq", "-p", "no:cacheprovider", *tests)


@pytest.mark.parametrize(
    ("triple", "cpu"),
    [("aarch64-unknown-linux-gnu", "generic"), ("arm64-apple-darwin23.0.0", "apple-m1")],
)
def test_the_same_loop_compiles_to_neon(triple, cpu):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    arm = Machine(triple, cpu, "+neon")
    operations = Operation("erf", (0,), FLOAT32), Operation("multiply", (1, 2), FLOAT32)
    loop = Loop(Expression(operations, (3,)), (FLOAT32,) * 3, (Access.STRIDED, *[Access.UNIT] * 2))
    assert arm.register_file == (4, 32)
    assert "fmla" in arm.machine().emit_assembly(llvm.parse_assembly(loop.generate()[0]))
