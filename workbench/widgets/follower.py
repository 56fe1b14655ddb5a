"""Keeps panels up to date with a session, whoever changes it, at little cost to training."""

import atexit
import threading
import time
from collections.abc import Sequence

from workbench.widgets.panel import Panel
from workbench.widgets.workspace import Workspace

_FRAME_SECONDS, _IDLE_SECONDS = 0.1, 0.25
_PANEL_SHARE = 0.02
"""Of one core, at most, for each panel while training goes on."""


class Follower:
    """A thread that watches the session's pulse. While that stands still it does nothing else.

    The first panel shows the errors that belong to none of them.
    """

    def __init__(self, workspace: Workspace, panels: Sequence[Panel]) -> None:
        self._workspace = workspace
        self._due = dict.fromkeys(panels, 0.0)
        self._pulse: object = None
        self._moving = False
        self._cell_runs = False
        self._stopped = False
        self._woken = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="workbench-follower", daemon=True)
        self.refresh()
        if workspace.training:
            self._thread.start()
            atexit.register(self.stop)  # it must not outlive the machine code that it calls

    def refresh(self, *, moving: bool = False) -> None:
        """While the parameters move, a panel that is slow to describe skips frames."""
        with self._workspace.lock:
            if training := self._workspace.training:
                self._pulse, self._moving = training.pulse(), moving or training.running
                with next(iter(self._due)).showing_errors():
                    training.catch_up(moving=self._moving)
            for panel, due in self._due.items():
                if not moving or time.monotonic() >= due:
                    started = time.thread_time()
                    panel.refresh()
                    cost = time.thread_time() - started
                    self._due[panel] = time.monotonic() + cost / _PANEL_SHARE

    def cell_started(self) -> None:
        self._cell_runs = True

    def cell_finished(self) -> None:
        """It may have written parameters or gradients, which the pulse does not show."""
        self._cell_runs = False
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self._woken.set()
        if self._thread.is_alive():
            self._thread.join()
        atexit.unregister(self.stop)

    def _follow(self) -> None:
        training = self._workspace.training
        assert training is not None
        while not self._stopped:
            if woken := self._woken.wait(_FRAME_SECONDS if self._moving else _IDLE_SECONDS):
                self._woken.clear()
            with self._workspace.lock:
                if self._stopped:
                    return
                if woken:
                    self.refresh()
                elif training.running or training.pulse() != self._pulse:
                    self.refresh(moving=True)
                elif self._moving:
                    # In a cell, `fit` may only be in the middle of a slow step.
                    self.refresh(moving=self._cell_runs)
