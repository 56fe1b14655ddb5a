"""The GPU as a back end, and as the compiler's target."""

import threading
from collections.abc import Callable, Mapping, Sequence

# Importing a family registers its rules.
import workbench.backends.gpu.kernels.attention
import workbench.backends.gpu.kernels.indexing
import workbench.backends.gpu.kernels.windows  # noqa: F401
from workbench.arrays import Spec
from workbench.backends.gpu.kernels.elementwise import copy
from workbench.backends.gpu.kernels.reductions import sweep
from workbench.backends.gpu.rules import apply_rule, has_shader
from workbench.backends.gpu.runtime.device import Device
from workbench.backends.gpu.runtime.executable import GpuExecutable
from workbench.backends.gpu.runtime.flat_buffer import GpuBuffer
from workbench.backends.interface import FlatBuffer, Trace
from workbench.compiler.pipeline import compile_program
from workbench.compiler.plan import Plan
from workbench.compiler.views import View
from workbench.primitives.tensor import Primitive, Tensor


class GpuTarget:
    runs = staticmethod(has_shader)
    lower = staticmethod(apply_rule)
    sweep = staticmethod(sweep)
    copy = staticmethod(copy)

    def cycles(self, operation: str) -> float:
        """Beside a GPU's memory, all arithmetic is cheap."""
        return 1

    def reserve_image(self, plan: Plan, reader: Primitive, image: Tensor) -> None:
        """Shaders read padding that is not there."""


class GpuBackend:
    """Made by `open_gpu`. Unpickled, it is the GPU of that process."""

    def __init__(self, device: Device) -> None:
        self.device, self.adapter = device, device.adapter

    def allocate(self, specs: Mapping[str, Spec]) -> FlatBuffer:
        return GpuBuffer(self, self.device, specs)

    def compile(self, trace: Trace, buffers: Sequence[FlatBuffer]) -> GpuExecutable:
        program, feeds, entries, want = trace
        views = {x: View.fresh(x.shape, x.dtype) for x in [*feeds, *entries]}
        places = {views[x].buffer: entry for x, entry in entries.items()}
        written = [entries[x] for x in program.writes]
        plan = compile_program(GpuTarget(), program, views)
        return GpuExecutable(self.device, plan, [views[x] for x in feeds], places, written, want)

    def __reduce__(self) -> tuple[Callable[[], "GpuBackend"], tuple[()]]:
        return open_gpu, ()


_opening = threading.Lock()
_open: GpuBackend | None = None


def open_gpu() -> GpuBackend:
    """The same one each time, until its device is lost."""
    global _open
    with _opening:
        if _open is None or _open.device.is_lost:
            _open = GpuBackend(Device())
        return _open
