"""The base of all panels.

State flows one way. Python describes what to show in `content`, and the panel's script draws it;
the script sends back only commands. So a view can be rebuilt at any time, and a slow browser can
never write an old value over a new one.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import traitlets
from anywidget import AnyWidget

from workbench.errors import WorkbenchError
from workbench.widgets.workspace import Workspace

Content: TypeAlias = dict[str, Any]
Commands: TypeAlias = Mapping[str, Callable[..., str | None]]

_STATIC = Path(__file__).with_name("static")
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w.]+)";$', re.MULTILINE)


def script(name: str) -> str:
    """A module with its imports written out in place, since anywidget sends only one text."""
    included: set[str] = set()

    def include(name: str) -> str:
        if name in included:
            return ""
        included.add(name)
        return _IMPORT.sub(lambda found: include(found[1]), (_STATIC / name).read_text("utf-8"))

    return include(name)


def finite(number: float | None) -> float | str | None:
    """JSON has no NaN or infinity, so those travel as text."""
    return number if number is None or math.isfinite(number) else str(number)


class Panel(AnyWidget):
    _css = "".join((_STATIC / name).read_text("utf-8") for name in ("theme.css", "panels.css"))

    content: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)
    notice: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)
    """The outcome of the last command: its "text", and whether it is an "error"."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self.on_msg(self._receive)

    def describe(self) -> Content:
        """All that the script needs to draw the panel, in a bounded size."""
        raise NotImplementedError

    def commands(self) -> Commands:
        """What the script may ask for. A command may return a sentence for the user."""
        return {}

    def refresh(self) -> None:
        with self.showing_errors():
            self.content = self.describe()

    def perform(self, command: str, **arguments: Any) -> None:
        with self._workspace.lock:
            self.notice = {}
            with self.showing_errors():
                if outcome := self.commands()[command](**arguments):
                    self.notice = {"text": outcome, "error": False}
            self._workspace.changed()

    @contextmanager
    def showing_errors(self) -> Iterator[None]:
        """Jupyter shows no exception from a callback or a thread, so the panel must."""
        try:
            yield
        except Exception as error:
            self.show_error(error)

    def show_error(self, error: Exception) -> None:
        kind = "" if isinstance(error, WorkbenchError) else f"{type(error).__name__}: "
        self.notice = {"text": f"{kind}{error}", "error": True}

    def _receive(self, _panel: object, message: dict[str, Any], _buffers: object) -> None:
        try:
            self.perform(**message)
        finally:
            self.send("done")
