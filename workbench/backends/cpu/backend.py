"""The CPU as a back end, and as the compiler's target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# Importing a family registers its rules.
import workbench.backends.cpu.attention.lowering
import workbench.backends.cpu.checks.lowering
import workbench.backends.cpu.indexing.lowering
import workbench.backends.cpu.integers.lowering
import workbench.backends.cpu.pooling.lowering
import workbench.backends.cpu.products.lowering
import workbench.backends.cpu.reductions.lowering
import workbench.backends.cpu.softmax.lowering  # noqa: F401
from workbench.arrays import Array, Spec
from workbench.backends.cpu.convolution.lowering import reserve_image
from workbench.backends.cpu.elementwise.fused import map_elements
from workbench.backends.cpu.elementwise.lowering import sweep
from workbench.backends.cpu.elementwise.operations import cycles_of
from workbench.backends.cpu.elementwise.transposing import transposing_copy
from workbench.backends.cpu.kernel import Instruction
from workbench.backends.cpu.rules import apply_rule, has_kernel
from workbench.backends.cpu.runtime.executable import CpuExecutable
from workbench.backends.host import HostBuffer
from workbench.backends.interface import FlatBuffer, Trace
from workbench.compiler.denormals import relies_on_denormals
from workbench.compiler.expressions import COPY
from workbench.compiler.pipeline import compile_program
from workbench.compiler.views import View
from workbench.primitives.tensor import Tensor, ancestry


class CpuTarget:
    runs = staticmethod(has_kernel)
    lower = staticmethod(apply_rule)
    sweep = staticmethod(sweep)
    cycles = staticmethod(cycles_of)
    reserve_image = staticmethod(reserve_image)

    def copy(self, source: View, destination: View) -> Instruction:
        return transposing_copy(source, destination) or map_elements(COPY, [source], [destination])


@dataclass(frozen=True)
class CpuBackend:
    def allocate(self, specs: Mapping[str, Spec]) -> FlatBuffer:
        return HostBuffer(self, specs)

    def compile(self, trace: Trace, buffers: Sequence[FlatBuffer]) -> CpuExecutable:
        program, feeds, entries, want = trace
        views = {x: View.fresh(x.shape, x.dtype) for x in [*feeds, *entries]}
        places = {views[x].buffer: entry for x, entry in entries.items()}
        written = [entries[x] for x in program.writes]

        def stored(tensor: Tensor) -> Array | None:
            entry = entries.get(tensor)
            return None if entry is None else buffers[entry.buffer].download(entry.name)

        keeps = program.keeps_denormals or relies_on_denormals(ancestry(program.roots), stored)
        plan = compile_program(CpuTarget(), program, views)
        return CpuExecutable(
            plan, [views[x] for x in feeds], places, written, want, flushes_denormals=not keeps
        )


CPU = CpuBackend()
