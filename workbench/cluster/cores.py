"""Divides each machine's cores among the tasks that may run on it at once."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache

from dask.system import CPU_COUNT
from distributed import get_worker
from distributed.comm.addressing import get_address_host
from distributed.utils import sync
from threadpoolctl import ThreadpoolController

from workbench.backends.cpu.runtime.threads import (
    default_thread_count,
    num_threads,
    set_num_threads,
)

_FRESH_SECONDS = 2


@lru_cache(maxsize=1)
def _slots_on_host(address: str, _period: float) -> int:
    """Asked anew in each period, since workers come and go."""
    worker, host = get_worker(), get_address_host(address)
    slots: dict[str, int] = sync(worker.loop, worker.scheduler.ncores)
    return sum(count for other, count in slots.items() if get_address_host(other) == host) or 1


def fair_share(slots: int) -> int:
    return min(max(CPU_COUNT // slots, 1), default_thread_count())


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


_lock, _undo, _tasks = threading.Lock(), ExitStack(), 0


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Around a task. A count that is lower already stays, and the others are put back afterwards,
    since the process may be the user's own.
    """
    threads = fair_share(_slots_on_host(get_worker().address, time.monotonic() // _FRESH_SECONDS))
    with _kernels_limited(threads), _blas_limited(threads):
        yield


@contextmanager
def _kernels_limited(threads: int) -> Iterator[None]:
    """The pool is the whole process's, so the last task to leave restores it."""
    global _tasks
    with _lock:
        if threads < (before := num_threads()):
            set_num_threads(threads)
            _undo.callback(set_num_threads, before)
        _tasks += 1
    try:
        yield
    finally:
        with _lock:
            _tasks -= 1
            if not _tasks:
                _undo.close()


@contextmanager
def _blas_limited(threads: int) -> Iterator[None]:
    """Such a limit belongs to the thread that set it."""
    with ExitStack() as limits:
        with _lock:
            if any(threads < library.num_threads for library in _blas().lib_controllers):
                limits.enter_context(_blas().limit(limits=threads))
        yield
