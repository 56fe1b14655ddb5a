"""Makes Ctrl-C land where it can be acted on."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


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


@contextmanager
def recovering_interrupts() -> Iterator[None]:
    """Around a long loop, which calls `raise_lost_interrupt` in each turn.

    Python discards whatever a finaliser or a callback of the garbage collector raises, even a
    KeyboardInterrupt. Dask and JAX have such callbacks, where any Ctrl-C during a collection lands.
    """
    before = sys.unraisablehook
    if not _hears_signals() or isinstance(before, _Recovery):
        yield
        return
    sys.unraisablehook = _Recovery()
    try:
        yield
        raise_lost_interrupt()
    finally:
        sys.unraisablehook = before


def raise_lost_interrupt() -> None:
    hook = sys.unraisablehook
    if isinstance(hook, _Recovery) and hook.interrupted and _hears_signals():
        hook.interrupted = False
        raise KeyboardInterrupt


class _Recovery:
    def __init__(self) -> None:
        self._report = sys.unraisablehook
        self.interrupted = False

    def __call__(self, discarded: sys.UnraisableHookArgs) -> None:
        if discarded.exc_type is KeyboardInterrupt:
            self.interrupted = True
        else:
            self._report(discarded)


def _hears_signals() -> bool:
    return threading.current_thread() is threading.main_thread()
