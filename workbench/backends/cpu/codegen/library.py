"""Machine code: made from LLVM IR, kept on disk, and loaded into this process.

numba's own cache misses changes in imported modules and needs numba's slow start to be read.
Here a function is one object file, named by a hash of everything that it depends on.
"""

import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numba
import platformdirs

from workbench.backends.cpu.codegen.target import TARGET
from workbench.errors import FileError
from workbench.files import read_bytes, replacing

Generator = Callable[[], tuple[str, str]]
"""Returns LLVM IR, and the name of the function in it that is wanted."""

_DIGEST_BYTES = hashlib.sha256().digest_size
_addresses: dict[str, int] = {}
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a half-finished compilation
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def address_of(key: str, generate: Generator) -> int:
    """The address of the function that `key` identifies, compiled only if it never was."""
    with _lock:
        if key not in _addresses:
            symbol = "workbench_" + hashlib.sha256(_fingerprint() + key.encode()).hexdigest()[:32]
            path = cache_folder() / f"{symbol}.o"
            code = _read(path)
            if code is None:
                code = TARGET.machine().emit_object(optimized_module(generate, symbol))
                _write(path, code)
            _linker().add_object_file(llvm.ObjectFileRef.from_data(code))
            _linker().finalize_object()
            _addresses[key] = _linker().get_function_address(symbol)
        return _addresses[key]


def optimized_module(generate: Generator, symbol: str) -> Any:
    """A module that exports the generated function as `symbol`, and nothing else."""
    source, entry = generate()
    module = llvm.parse_assembly(source)
    machine = TARGET.machine()
    module.triple, module.data_layout = TARGET.triple, str(machine.target_data)
    for value in [*module.functions, *module.global_variables]:
        if value.name == entry:
            value.name = symbol
        elif not value.is_declaration:
            value.linkage = "internal"
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = False  # the code is vectorised already
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    # Such a call would link only in a process that has started numba, and crash any other.
    helpers = [f.name for f in module.functions if f.name.startswith(("numba", "NRT", "Py"))]
    assert not helpers, f"a kernel may neither raise nor allocate, but calls {helpers}"
    return module


def cache_folder() -> Path:
    if numba.config.CACHE_DIR:
        return Path(numba.config.CACHE_DIR) / "onnx-workbench"
    return platformdirs.user_cache_path("onnx-workbench")


@cache
def _fingerprint() -> bytes:
    digest = hashlib.sha256(repr((TARGET, numba.__version__, llvmlite.__version__)).encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.digest()


@cache
def _linker() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), TARGET.machine())


def _read(path: Path) -> bytes | None:
    """The cached code, if it is whole: running damaged code would kill the process."""
    try:
        content = read_bytes(path)
    except FileError:
        return None
    code, digest = content[:-_DIGEST_BYTES], content[-_DIGEST_BYTES:]
    return code if hashlib.sha256(code).digest() == digest else None


def _write(path: Path, code: bytes) -> None:
    with suppress(OSError, FileError):  # without a cache, we only compile again
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, None) as file:
            file.write(code + hashlib.sha256(code).digest())
