"""Lets threads share a trainer."""

from __future__ import annotations

import threading
import time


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
