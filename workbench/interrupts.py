"""Makes Ctrl-C land where it can be acted on."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

Result = TypeVar("Result")

_recovery: _Recovery | None = None


@contextmanager
def deferring_interrupts() -> Iterator[None]:
    """Around changes that belong together."""
    handler = signal.getsignal(signal.SIGINT)
    if not _hears_signals() or not callable(handler):
        yield
        return
    arrived = []
    signal.signal(signal.SIGINT, lambda *arguments: arrived.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if arrived:
        handler(*arrived[0])


def followed_by(work: Callable[[], Result], bookkeeping: Callable[[], None]) -> Result:
    """Does both, wherever Ctrl-C lands, and without the system calls of deferring it.

    The bookkeeping finds out for itself how far the work came, and may be begun twice.
    """
    try:
        result = work()
        bookkeeping()
    except BaseException:
        with deferring_interrupts():
            bookkeeping()
        raise
    return result


@contextmanager
def recovering_interrupts() -> Iterator[None]:
    """Around a long loop, which calls `raise_lost_interrupt` in each turn.

    Python discards whatever a finaliser or a callback of the garbage collector raises, even a
    KeyboardInterrupt. Dask and JAX have such callbacks, where any Ctrl-C during a collection lands.
    """
    global _recovery
    if _recovery or not _hears_signals():
        yield
        return
    recovery = _Recovery(sys.unraisablehook)
    try:
        sys.unraisablehook = _recovery = recovery
        yield
        raise_lost_interrupt()
    finally:
        _recovery = None
        if sys.unraisablehook is recovery:  # or else another has been installed meanwhile
            sys.unraisablehook = recovery.report


def raise_lost_interrupt() -> None:
    if _hears_signals() and _recovery and _recovery.interrupted:
        _recovery.interrupted = False
        raise KeyboardInterrupt


@dataclass
class _Recovery:
    report: Callable[[sys.UnraisableHookArgs], object]
    interrupted: bool = False

    def __call__(self, discarded: sys.UnraisableHookArgs) -> None:
        if discarded.exc_type is KeyboardInterrupt and self is _recovery:
            self.interrupted = True
        else:
            self.report(discarded)


def _hears_signals() -> bool:
    return threading.current_thread() is threading.main_thread()
