"""Sizes that change, loops, steps in NumPy, the adapter's limits, and errors."""

import signal
import subprocess
import sys

import numpy as np
import pytest

import workbench as wb
from tests.backends.gpu.support import assert_gpu_agrees, compiled, steps_of
from tests.support import assert_close, eagerly, floats, make_proto, node
from workbench.arrays import FLOAT32, Spec
from workbench.backends.gpu import backend
from workbench.backends.gpu.runtime.device import Device
from workbench.backends.gpu.runtime.executable import is_native
from workbench.errors import (
    ArgumentError,
    DeviceError,
    FeedError,
    MissingExtraError,
    NonFiniteError,
)
from workbench.limits import MemoryLimitError
from workbench.primitives import elementwise as ew
from workbench.primitives.checks import CheckFinite
from workbench.primitives.indexing import gather
from workbench.primitives.loops.rolled import scan
from workbench.primitives.movement import slice_along
from workbench.primitives.reductions import Sum
from workbench.primitives.tensor import constant

on_a_gpu = pytest.mark.gpu

X = floats(3, 4)
NEGATION = make_proto([node("Neg", ["x"], ["y"])], {"x": X}, ["y"])


@on_a_gpu
def test_one_executable_serves_growing_sizes():
    build, function, _ = compiled(lambda x: x - Sum.of(x, [0]), [])
    executables = set()
    for rows in (2, 3, 50, 7, 120):
        assert_close(function(feeds := {"x": floats(rows, 5)}), eagerly(build, feeds))
        executables.add(function.executable(feeds))
    assert len(executables) == 2


@on_a_gpu
def test_a_loop_backward_in_another_with_a_step_in_numpy():
    def nest(state, xs):
        def inner(old, new):
            return [ew.atan(old[0]) + new[0]], [old[0] * 2]

        def outer(old, new):
            return scan(inner, old, new, 3, backwards=True)

        (last,), (stack,) = scan(outer, [state], [xs], 4)
        return [last, stack]

    build, function, feeds = compiled(nest, [floats(5), floats(4, 3, 5)])
    assert_close(function(feeds), eagerly(build, feeds))
    assert [is_native(step) for step in steps_of(function, feeds) if step.name == "loop"] == [False]


@on_a_gpu
def test_a_check_in_a_late_round_names_its_value_and_the_next_run_is_right():
    def lookups(table, indices):
        total = constant(np.zeros(2, np.float32))
        return scan(lambda s, i: ([s[0] + gather(table, i[0], 0)], []), [total], [indices], 4)[0][0]

    indices = np.array([[0, 1], [2, 1], [1, 2**32], [9, 0]])
    build, function, feeds = compiled(lookups, [floats(3), indices])
    with pytest.raises(FeedError, match=f"Index {2**32} at position"):
        function(feeds)
    indices %= 3
    assert_close(function(feeds), eagerly(build, feeds))


@on_a_gpu
@pytest.mark.parametrize("dtype", [np.bool_, np.int16, np.float64])
def test_any_type_is_moved_also_backward_and_from_a_constant(dtype):
    values = (floats(6, 4) * 3).round().astype(dtype)

    def moves(x, indices):
        turned = slice_along(x, 0, range(5, -1, -2))
        return [turned.T, gather(turned, indices, 1), gather(constant(values[::-1]), indices, 0)]

    assert_gpu_agrees(moves, values, np.array([3, -4]), tolerance=0)


@on_a_gpu
def test_independent_steps_share_a_dispatch():
    steps = assert_gpu_agrees(lambda *xs: [-x for x in xs], *(floats(n) for n in (5, 2000, 9)))
    assert steps == ["negative ×3"]


@on_a_gpu
def test_checks_that_share_a_dispatch_name_the_first_to_fail():
    def checked(*xs):
        return [CheckFinite(f"Input {index}")(x) for index, x in enumerate(xs)]

    arrays = [np.full(3, value, np.float32) for value in (1, 2, np.inf, np.nan)]
    _, function, feeds = compiled(checked, arrays)
    with pytest.raises(NonFiniteError, match="Input 2 is infinite"):
        function(feeds)
    assert [step.name for step in steps_of(function, feeds)] == ["check_finite ×4"]


@on_a_gpu
def test_a_small_adapter_gets_several_pages_and_a_folded_grid(gpu, monkeypatch):
    monkeypatch.setattr(gpu.device, "page_words", 8000)
    monkeypatch.setattr(gpu.device, "max_groups", 3)
    arrays = [floats(7000, seed=seed) for seed in range(3)]
    assert_gpu_agrees(lambda a, b, c: [a * b + c, a * b], *arrays)
    with pytest.raises(MemoryLimitError, match=r"needs 35\.2 KiB.* at most 31\.2 KiB in one piece"):
        assert_gpu_agrees(ew.negative, floats(9000))
    monkeypatch.setattr(gpu.device, "max_pages", 2)
    with pytest.raises(MemoryLimitError, match="can bind at once"):
        assert_gpu_agrees(lambda a, b, c: a * b + c, *arrays)


@on_a_gpu
def test_commands_beyond_the_table_take_more_submissions(monkeypatch):
    monkeypatch.setattr("workbench.backends.gpu.runtime.device._TABLE_BYTES", (16 << 10) + 300)

    def total(xs):
        zeros = constant(np.zeros(5, np.float32))
        return scan(lambda old, new: ([old[0] + new[0]], []), [zeros], [xs], 30)[0][0]

    assert_gpu_agrees(total, floats(30, 5))


@on_a_gpu
def test_a_step_that_the_driver_would_cut_short_is_refused(gpu, monkeypatch):
    monkeypatch.setattr(gpu.device, "max_iterations", 2)
    with pytest.raises(DeviceError, match="'sum' is too large"):
        assert_gpu_agrees(lambda x: Sum.of(x, [0]), floats(12, 5))


@on_a_gpu
def test_executables_share_large_constants(gpu):
    table = constant(floats(1 << 18))
    functions = [compiled(lambda i: gather(table, i, 0), [np.arange(n)]) for n in (2, 3)]
    before = len(gpu.device.constants)
    for build, function, feeds in functions:
        assert_close(function(feeds), eagerly(build, feeds))
        assert function.executable(feeds).nbytes < 1 << 16
    assert len(gpu.device.constants) <= before + 1


@on_a_gpu
def test_too_little_memory_is_an_error_after_which_all_works(gpu, monkeypatch):
    import wgpu

    def refuse(**options):
        raise wgpu.GPUValidationError("In wgpuDeviceCreateBuffer\n  Not enough memory left.")

    with monkeypatch.context() as patch:
        patch.setattr(gpu.device._device, "create_buffer", refuse)
        with pytest.raises(MemoryLimitError, match=r"too little memory left for 4\.0 KiB"):
            gpu.allocate({"w": Spec((1024,), FLOAT32)})
    assert_gpu_agrees(ew.negative, X)


@on_a_gpu
def test_a_lost_device_is_an_error_and_loading_again_opens_another(monkeypatch):
    monkeypatch.setattr(backend, "_open", doomed := backend.GpuBackend(Device()))
    model = wb.load(NEGATION, device="gpu")
    model.run(X)
    doomed.device._device.destroy()
    for _ in range(2):
        with pytest.raises(DeviceError, match=r"was lost.*Load the model again"):
            model.run(X)
    assert_close(wb.load(NEGATION, device="gpu").run(X)["y"], -X)


def test_no_adapter_is_an_error(monkeypatch):
    wgpu = pytest.importorskip("wgpu")

    def refuse(**options):
        raise RuntimeError("Request adapter failed: no suitable graphics adapter found")

    monkeypatch.setattr(backend, "_open", None)
    monkeypatch.setattr(wgpu.gpu, "request_adapter_sync", refuse)
    with pytest.raises(DeviceError, match=r"No GPU adapter.*driver.*no suitable"):
        wb.load(NEGATION, device="gpu")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(backend, "_open", None)
    monkeypatch.setitem(sys.modules, "wgpu", None)
    with pytest.raises(MissingExtraError, match=r"\.\[gpu\]"):
        wb.load(NEGATION, device="gpu")


@pytest.mark.parametrize("options", [{"device": "cuda"}, {"device": "gpu", "engine": "reference"}])
def test_a_wrong_choice_of_device_is_refused(options):
    with pytest.raises(ArgumentError, match=r"(?i)cpu"):
        wb.load(NEGATION, **options)


def test_the_back_end_imports_without_numba():
    code = "import sys; sys.modules['numba'] = None; import workbench.backends.gpu.backend"
    subprocess.run([sys.executable, "-c", code], check=True)


@on_a_gpu
def test_ctrl_c_ends_a_long_loop(gpu, monkeypatch):
    def total(xs):
        zeros = constant(np.zeros(5, np.float32))
        return scan(lambda old, new: ([old[0] + new[0]], []), [zeros], [xs], 30)[0][0]

    build, function, feeds = compiled(total, [floats(30, 5)])
    fetch, waits = gpu.device._fetch, []
    monkeypatch.setattr("workbench.backends.gpu.runtime.run._MAX_QUEUED", 4)
    with monkeypatch.context() as patch:
        patch.setattr(
            gpu.device,
            "_fetch",
            lambda x: waits.append(signal.raise_signal(signal.SIGINT)) or fetch(x),
        )
        with pytest.raises(KeyboardInterrupt):
            function(feeds)
    assert len(waits) == 1
    assert_close(function(feeds), eagerly(build, feeds))
