import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

# Prints whether the function had to be generated, and what it returns.
PROGRAM = """
import ctypes
from workbench.backends.cpu.codegen.library import address_of
def generate():
    print("generated", end=" ")
    return "define i64 @f() { ret i64 42 }", "f"
print(ctypes.CFUNCTYPE(ctypes.c_int64)(address_of("answer", generate))(), end="")
"""


def run_with_cache(folder):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(folder)}
    return subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True)


def test_code_is_compiled_once_and_again_if_its_file_is_damaged(tmp_path):
    assert run_with_cache(tmp_path) == "generated 42"
    assert run_with_cache(tmp_path) == "42"
    (cached,) = tmp_path.rglob("*.o")
    cached.write_bytes(cached.read_bytes().replace(b"\x2a", b"\x2b"))
    assert run_with_cache(tmp_path) == "generated 42"


def test_processes_may_compile_the_same_code_at_once(tmp_path):
    with ThreadPoolExecutor() as threads:
        assert all(x.endswith("42") for x in threads.map(run_with_cache, [tmp_path] * 3))
    assert run_with_cache(tmp_path) == "42"


def test_code_runs_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert run_with_cache(tmp_path / "file" / "cache") == "generated 42"


def test_kernels_compile_although_numba_is_told_not_to(tmp_path):
    program = (
        "import numba; from workbench.backends.cpu.products.matvec import matvec; "
        "print(matvec.address > 0, numba.config.DISABLE_JIT)"
    )
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DISABLE_JIT": "1"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.split() == ["True", "1"]
