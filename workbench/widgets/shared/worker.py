"""The thread behind a panel. It carries out commands, and redraws when there is news."""

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeAlias

Task: TypeAlias = Callable[[], Callable[[], None]]
"""Does something, and returns what to call once the result can be seen."""

_FRAME_SECONDS = 0.5
_NEVER = object()


class Worker:
    """`redraw` yields wherever it may be given up, and True once it has shown something.

    While training goes on, redrawing takes at most `share` of the time, unless `steering`
    has changed. What goes wrong is handed to `report`, and the thread carries on.
    """

    def __init__(
        self,
        version: Callable[[], object],
        steering: Callable[[], object],
        redraw: Callable[[], Iterator[bool]],
        moving: Callable[[], bool],
        report: Callable[[Exception], None],
        share: float,
        shown: bool,
    ) -> None:
        self._version, self._redraw, self._moving, self._share = version, redraw, moving, share
        self._steering, self._report, self._shown = steering, report, shown
        self._tasks: deque[Task] = deque()
        self._drawn: object = _NEVER
        self._steered: object = _NEVER
        self._due = 0.0
        self._nudged, self._busy, self._stopped = True, False, False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._work, name="workbench-panel", daemon=True)
        self._thread.start()
        atexit.register(self.stop)  # it must not outlive the machine code that it calls

    @property
    def interrupted(self) -> bool:
        return bool(self._tasks) or self._stopped or not self._shown

    def post(self, task: Task) -> None:
        with self._changed:
            self._tasks.append(task)
            self._changed.notify_all()

    def nudge(self) -> None:
        """Has it look for news at once."""
        with self._changed:
            self._nudged = True
            self._changed.notify_all()

    def show(self, shown: bool) -> None:
        if shown != self._shown:
            self._shown, self._steered = shown, _NEVER
        self.nudge()

    @property
    def idle(self) -> bool:
        return self._stopped or not (self._tasks or self._nudged or self._busy)

    def settle(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.idle)

    def stop(self) -> None:
        self._stopped = True
        self.nudge()
        if self._thread is not threading.current_thread():
            self._thread.join()
        atexit.unregister(self.stop)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._busy = False
                self._changed.notify_all()
                patience = _FRAME_SECONDS if self._shown else None
                self._changed.wait_for(lambda: not self.idle or self._stopped, patience)
                if self._stopped:
                    return
                nudged, self._nudged, self._busy = self._nudged, False, True
            try:
                self._serve(nudged)
            except Exception as error:
                self._report(error)

    def _serve(self, nudged: bool) -> None:
        answers = []
        try:
            for _ in range(len(self._tasks)):
                if not self._stopped:
                    answers.append(self._tasks.popleft()())
            # If every click redrew all that moves, the browser would show its answer late.
            timely = not nudged and time.monotonic() >= self._due
            due = timely or self._steering() != self._steered or not self._moving()
            wanted = self._shown and not self._stopped
            if wanted and (answers or (due and self._version() != self._drawn)):
                self._draw(answers)
        finally:  # or else the script would wait for ever
            for answer in answers:
                answer()

    def _draw(self, answers: list[Callable[[], None]]) -> None:
        started, self._drawn, self._steered = time.thread_time(), self._version(), self._steering()
        for visible in self._redraw():
            while visible and answers:
                answers.pop(0)()
            if self.interrupted:
                self._drawn = self._steered = _NEVER
                break
        self._due = time.monotonic() + (time.thread_time() - started) / self._share
