"""The worker threads, and the call that runs a table of instructions with their help."""

import atexit
import ctypes
import math
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path

from workbench.arrays import INT64, aligned_zeros
from workbench.backends.cpu.kernel import MAX_SCRATCH_BYTES, NativeFunction
from workbench.backends.cpu.runtime import executor
from workbench.errors import ArgumentError, whole_number
from workbench.limits import processor_quotas

_MAX_THREADS = 256
# Past this, memory and not arithmetic limits the models that people train on a CPU.
_MAX_DEFAULT_THREADS = 16


def default_thread_count(root: Path = Path("/")) -> int:
    """The cores that this process may use: its affinity, within its cgroup's quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return max(1, math.floor(min(cores, _MAX_DEFAULT_THREADS, *processor_quotas(root))))


@cache
def _callable(function: NativeFunction) -> Callable[..., int]:
    """ctypes releases the GIL for the call."""
    arguments = [ctypes.c_void_p] * function.function.__code__.co_argcount
    return ctypes.CFUNCTYPE(ctypes.c_int64, *arguments)(function.address)


def _yield_function() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class _Pool:
    """Workers spin in native code while executables run, and sleep on an event in between."""

    def __init__(self, threads: int) -> None:
        self._board = aligned_zeros((executor.QUEUES + executor.LINE * threads,), INT64)
        self._board[executor.THREADS] = threads
        self._board[executor.YIELD_FUNCTION] = _yield_function()
        self.board_address = self._board.ctypes.data if threads > 1 else 0
        self._serve = _callable(executor.serve) if threads > 1 else None
        self._bells = [threading.Event() for _ in range(1, threads)]
        self._workers = [
            threading.Thread(target=self._work, args=(i,), name=f"workbench-{i}", daemon=True)
            for i in range(1, threads)
        ]
        for worker in self._workers:
            worker.start()

    def _work(self, thread: int) -> None:
        assert self._serve
        scratch, bell = aligned_zeros((MAX_SCRATCH_BYTES,), "uint8"), self._bells[thread - 1]
        while not self._board[executor.CLOSING]:
            bell.wait()
            bell.clear()
            self._serve(self.board_address, thread, scratch.ctypes.data)

    def wake(self) -> None:
        for bell in self._bells:
            if not bell.is_set():
                bell.set()

    def close(self) -> None:
        """An executable that is still running on this board finishes its chunks alone."""
        self._board[executor.CLOSING] = 1
        self.wake()
        for worker in self._workers:
            worker.join()


_lock = threading.Lock()
_pool: _Pool | None = None
_threads: int | None = None


def set_num_threads(n: int) -> None:
    """Sets how many threads run a model, the caller's included. Results do not depend on it."""
    global _threads
    if whole_number("The number of threads", n, minimum=1) > _MAX_THREADS:
        raise ArgumentError(f"The number of threads must be at most {_MAX_THREADS}, not {n}.")
    _threads = int(n)
    _close()


def num_threads() -> int:
    return _threads or default_thread_count()


def run(table_address: int, count: int, scratch_address: int, share: bool, flush: bool) -> int:
    """Runs `count` instructions, and returns how many passed. `flush` makes denormals zero."""
    if not share:
        return _callable(executor.run)(table_address, count, scratch_address, 0, flush)
    pool = _pool or _open()  # this reference keeps the board alive
    pool.wake()
    return _callable(executor.run)(table_address, count, scratch_address, pool.board_address, flush)


def _open() -> _Pool:
    global _pool
    with _lock:
        if _pool is None:
            _pool = _Pool(num_threads())
        return _pool


@atexit.register  # a worker must not outlive the machine code in which it spins
def _close() -> None:
    global _pool
    with _lock:
        closing, _pool = _pool, None
    if closing:
        closing.close()


def _forget_after_fork() -> None:
    """The child has none of the parent's threads, and starts its own when it needs them."""
    global _lock, _pool
    _lock, _pool = threading.Lock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
