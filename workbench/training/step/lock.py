"""Lets threads share a trainer."""

from __future__ import annotations

import os
import threading
import time
from typing import NoReturn, cast
from weakref import WeakValueDictionary

from workbench.errors import WorkbenchError

# A step may itself be waiting for the thread that forks, so that one cannot wait for ever.
_FORK_PATIENCE = 5.0


class Turns:
    """Lets one thread at a time use a trainer, and keeps a training loop from starving others.

    A Python lock is not fair: a loop that releases it takes it again before a waiter has woken.
    So a caller holds `door` while it waits for `room`, and a loop passes the door at every step.

    Callers write `with turns.door, turns.room`: unlike a context manager in Python, that cannot be
    interrupted between taking a lock and the promise to release it.
    """

    def __init__(self) -> None:
        self._door = threading.RLock()
        self.room = threading.RLock()
        self._rest_until = 0.0
        _all[id(self)] = self

    @property
    def door(self) -> threading.RLock:
        """A thread that is inside already, in a metric or a generator, must not queue outside."""
        return self.room if self.room._is_owned() else self._door  # type: ignore[attr-defined]

    def for_loop(self) -> threading.RLock:
        with self.door:
            return self.room

    def ask_for_rest(self, seconds: float) -> None:
        """Has background training leave the cores to others, but for half of the time at most."""
        if (now := time.monotonic()) >= self._rest_until + seconds:
            self._rest_until = now + seconds

    @property
    def rest(self) -> float:
        """The seconds that are left of it."""
        return max(self._rest_until - time.monotonic(), 0)


_all: WeakValueDictionary[int, Turns] = WeakValueDictionary()
_forking = threading.local()


class _Abandoned:
    """In place of a room that a thread of the parent process will never leave."""

    def _is_owned(self) -> bool:
        return False

    def __enter__(self) -> NoReturn:
        raise WorkbenchError(
            "This process was forked while another thread was in the middle of using the session. "
            "Pause the training before forking, or start processes with the 'spawn' method."
        )

    def __exit__(self, *exception: object) -> None: ...


def _everyones() -> list[Turns]:
    return [turns for reference in _all.valuerefs() if (turns := reference())]


def _take_all() -> None:
    """So that the child finds each session between two steps."""
    _forking.held = held = []
    deadline = time.monotonic() + _FORK_PATIENCE
    for turns in _everyones():
        if isinstance(turns.room, _Abandoned):
            continue
        door = turns.door
        at_door = door.acquire(timeout=max(deadline - time.monotonic(), 0))
        try:
            if turns.room.acquire(timeout=max(deadline - time.monotonic(), 0)):
                held.append(turns.room)
        finally:
            if at_door:
                door.release()


def _release_all() -> None:
    while _forking.held:
        _forking.held.pop().release()


def _reopen_in_child() -> None:
    for turns in _everyones():
        turns._door = threading.RLock()
        if turns.room not in _forking.held:
            turns.room = cast("threading.RLock", _Abandoned())
    _release_all()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_take_all, after_in_parent=_release_all, after_in_child=_reopen_in_child
    )
