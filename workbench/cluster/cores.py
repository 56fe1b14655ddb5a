"""Divides each machine's cores among the tasks that may run on it at once."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache

from dask.system import CPU_COUNT
from distributed import Client, get_worker
from distributed.comm import get_address_host
from threadpoolctl import ThreadpoolController

from workbench.kernels import pool

_FRESH_SECONDS = 2


class Slots:
    """Follows, from the client, how many tasks each host may run at once."""

    def __init__(self, client: Client) -> None:
        self._client, self._asked = client, -float("inf")
        self._by_host: Counter[str] = Counter()

    def by_host(self) -> dict[str, int]:
        if time.monotonic() - self._asked > _FRESH_SECONDS:
            self._by_host, self._asked = Counter(), time.monotonic()
            for address, threads in self._client.nthreads().items():
                self._by_host[get_address_host(address)] += threads
        return dict(self._by_host)


def fair_share(slots: int) -> int:
    return min(max(CPU_COUNT // slots, 1), pool.default_thread_count())


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


_lock, _undo, _tasks = threading.Lock(), ExitStack(), 0


@contextmanager
def sharing_cores(slots_by_host: Mapping[str, int]) -> Iterator[None]:
    """Around a task. The last to leave puts the counts back, as the process may be the user's."""
    global _tasks
    worker = get_worker()
    slots = max(slots_by_host.get(get_address_host(worker.address), 0), worker.state.nthreads)
    with _lock:
        if not _tasks:
            _limit_threads(fair_share(slots))
        _tasks += 1
    try:
        yield
    finally:
        with _lock:
            _tasks -= 1
            if not _tasks:
                _undo.close()


def _limit_threads(threads: int) -> None:
    """A count that someone has set lower stays."""
    if threads < (before := pool._threads or pool.default_thread_count()):
        pool.set_num_threads(threads)
        _undo.callback(pool.set_num_threads, before)
    if any(threads < library.num_threads for library in _blas().lib_controllers):
        _undo.enter_context(_blas().limit(limits=threads))
