"""Cancellable tasks: generators that yield None now and then.

One that is a part of other work returns its result. One that a panel shows yields it, last.
"""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, wait
from typing import TypeAlias, TypeVar, cast

Result = TypeVar("Result")
Cancellable: TypeAlias = Generator[None, None, Result]

_PATIENCE_SECONDS = 0.02


def finished(work: Cancellable[Result]) -> Result:
    while True:
        try:
            next(work)
        except StopIteration as end:
            return cast(Result, end.value)


def last_of(work: Iterable[Result | None]) -> Result:
    (result,) = deque(work, maxlen=1)
    assert result is not None
    return result


def set_aside(call: Callable[[], Result]) -> Future[Result]:
    """Starts, on a thread of its own, a call that cannot be broken into pieces."""
    future = Future[Result]()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="workbench-aside").start()
    return future


def awaiting(future: Future[Result]) -> Cancellable[Result]:
    while not wait([future], _PATIENCE_SECONDS).done:
        yield
    return future.result()
