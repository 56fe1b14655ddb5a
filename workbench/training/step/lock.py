"""The lock by which threads share a trainer."""

import os
import threading
import time
from collections.abc import Callable
from weakref import WeakValueDictionary

from workbench.errors import WorkbenchError

# A step may itself be waiting for the thread that forks, so that one cannot wait for ever.
_FORK_PATIENCE = 5.0


class FairLock:
    """A reentrant lock that a training loop cannot keep from others. Take it with `with`.

    A Python lock is not fair: a loop that releases it takes it again before a waiter has woken.
    So a waiter holds a turnstile, which the loop has to pass first.

    Wherever Ctrl-C lands, the lock is not left held.
    """

    def __init__(self) -> None:
        self._lock, self._turnstile = threading.RLock(), threading.Lock()
        self._condition = threading.Condition(self._lock)
        self._is_abandoned = self._is_held_for_fork = False
        _all[id(self)] = self

    def __enter__(self) -> None:
        if self._is_abandoned:
            raise WorkbenchError(
                "This process was forked while another thread was in the middle of using the "
                "session. Pause the training before forking, or start processes with the 'spawn' "
                "method."
            )
        taken: list[bool] = []
        try:
            # `extend` notes the result within the same C call, which no signal handler can part.
            if not self._turnstile.locked() or self._is_mine():
                taken.extend(map(self._lock.acquire, [False]))
            if True not in taken:
                with self._turnstile:
                    taken.extend(map(self._lock.acquire, [True]))
        except BaseException:
            if True in taken:
                self._lock.release()
            raise

    @property
    def __exit__(self) -> Callable[..., None]:
        """The C method itself. One in Python could be interrupted before its first line."""
        return self._lock.__exit__

    def _is_mine(self) -> bool:
        """A thread that is inside already, in a metric or a generator, must not queue."""
        try:
            self._condition.notify(0)  # wakes nobody, and is refused to all but the owner
        except RuntimeError:
            return False
        return True

    def before_fork(self, deadline: float) -> None:
        """So that the child finds the trainer between two steps."""

        def take(lock: "threading.Lock | threading.RLock") -> bool:
            return lock.acquire(timeout=max(deadline - time.monotonic(), 0))

        if not self._is_abandoned:
            has_queued = not self._is_mine() and take(self._turnstile)
            try:
                self._is_held_for_fork = take(self._lock)
            finally:
                if has_queued:
                    self._turnstile.release()

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._turnstile, self._is_abandoned = threading.Lock(), not self._is_held_for_fork
        if self._is_held_for_fork:
            self._is_held_for_fork = False
            self._lock.release()


_all: WeakValueDictionary[int, FairLock] = WeakValueDictionary()
_forking = threading.RLock()  # one fork at a time


def _locks() -> list[FairLock]:
    return [lock for reference in _all.valuerefs() if (lock := reference())]


def _before_fork() -> None:
    _forking.acquire()
    deadline = time.monotonic() + _FORK_PATIENCE
    for lock in _locks():
        lock.before_fork(deadline)


def _after_fork(*, in_child: bool) -> None:
    for lock in _locks():
        lock.after_fork(in_child=in_child)
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(in_child=False),
        after_in_child=lambda: _after_fork(in_child=True),
    )
