"""The base of all panels.

State flows one way. Python describes what to show in `content`, and the panel's script draws it;
the script sends back only commands. So a view can be rebuilt at any time, and a slow browser can
never write an old value over a new one. Both happen on the panel's own thread, so a slow panel
holds up neither the kernel nor the other panels.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import traitlets
from anywidget import AnyWidget

from workbench.analysis.scoring import Score
from workbench.errors import ModelError, WorkbenchError
from workbench.training.session import TrainingSession
from workbench.training.step.trainer import Trainer, trainer_of
from workbench.widgets.shared.bundles import style
from workbench.widgets.shared.cells import CellWatch
from workbench.widgets.shared.subjects import Openable, OpenableData
from workbench.widgets.shared.worker import Worker
from workbench.widgets.shared.workspace import Workspace, workspace_for

Content: TypeAlias = dict[str, Any]
Drafts: TypeAlias = Iterator[Content | None]
"""Ever fuller contents. With None it offers only a chance to give up, for a newer command."""


class Reply(NamedTuple):
    """What a command hands back to the script that sent it."""

    value: Any = None
    payload: bytes | None = None


Commands: TypeAlias = Mapping[str, Callable[..., str | Reply | None]]

_SEQUELS = "fetch", "downloaded"
"""A script sends these to finish a download, so they are no control of their own."""


def plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so those travel as text."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


class BrowserView(AnyWidget):
    """A script in the browser, and the thread that serves it. It needs no model."""

    _css = style()
    _share = 0.005
    """Of the time, at most, while training goes on."""

    content: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)
    notice: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)
    """The outcome of the last command: its "text", and whether it is an "error"."""
    working = traitlets.Bool(False).tag(sync=True)
    """Set by a panel while the user waits for a later draft."""

    def __init__(self, *, shown: bool = True, moving: Callable[[], bool] = lambda: False) -> None:
        self._drawing_failed = False
        self._closing = ExitStack()
        """Unwound on closing, once the thread has stopped."""
        super().__init__()
        self._closing.callback(self.layout.close)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise
        self.layout.display = None if shown else "none"
        self._worker = Worker(
            self._version,
            self._steering,
            self._redraw,
            moving,
            self._show_error,
            self._share,
            shown,
        )
        self.on_msg(self._receive)

    def close(self) -> None:
        """Removes the panel. Closing the last of linked panels stops their training."""
        if hasattr(self, "_worker"):
            self._worker.stop()
        if hasattr(self, "_closing"):
            self._closing.close()
        super().close()

    # What a panel defines

    def _prepare(self) -> None:
        """Sets the panel's own attributes. It must be quick."""

    def _describe(self) -> Content | Drafts:
        """All that the script needs to draw the panel, in a bounded size."""
        raise NotImplementedError

    def _version(self) -> object:
        """Differs from the last one if the description would. It is cheap, and takes no lock."""
        return None

    def _steering(self) -> object:
        """The part of the version that is somebody's doing, and so must show at once."""
        return None

    def _commands(self) -> Commands:
        """What the script may ask for. A command may return a sentence for the user."""
        return {}

    # What makes it go

    def _perform(self, command: str, **details: Any) -> None:
        """As from the script, but returns only when all linked panels show the result."""
        self._worker.post(partial(self._carry_out, None, command, details))
        self._settle()

    def _settle(self) -> None:
        self._worker.settle()

    def _announce(self) -> None:
        """Called after each command."""

    def set_shown(self, shown: bool) -> None:
        self.layout.display = None if shown else "none"
        self._worker.show(shown)

    def _show_error(self, error: Exception) -> None:
        kind = "" if isinstance(error, WorkbenchError) else f"{type(error).__name__}: "
        self.notice = {"text": f"{kind}{error}", "error": True}

    def _receive(self, _panel: object, message: Content, buffers: list[memoryview]) -> None:
        details = message["details"] | ({"payload": buffers[0]} if buffers else {})
        self._worker.post(partial(self._carry_out, message["ticket"], message["command"], details))

    def _obey(self, command: str, details: Content) -> str | Reply | None:
        return self._commands()[command](**details)

    def _carry_out(self, ticket: object, command: str, details: Content) -> Callable[[], None]:
        self.notice, self._drawing_failed, outcome = {}, False, None
        try:
            outcome = self._obey(command, details)
        except Exception as error:  # Jupyter shows none from a thread, so the panel must
            self._show_error(error)
        if isinstance(outcome, str):
            self.notice = {"text": outcome, "error": False}
        self._announce()
        value, payload = outcome if isinstance(outcome, Reply) else Reply()
        answer = {"ticket": ticket, "failed": bool(self.notice.get("error")), "reply": value}
        return partial(self.send, answer, None if payload is None else [payload])

    def _redraw(self) -> Iterator[bool]:
        try:
            described = self._describe()
            for draft in [described] if isinstance(described, dict) else described:
                if draft is not None:
                    self.content = plain(draft)
                yield draft is not None
            if self._drawing_failed:
                self.notice, self._drawing_failed = {}, False
        except Exception as error:
            self._drawing_failed = True
            self._show_error(error)
        finally:
            self.working = False


class Panel(BrowserView):
    """Takes what `Workbench` takes, or a `Workbench` or another panel to be linked with."""

    def __init__(
        self,
        model_or_session_or_path: Openable | Workspace | Any,
        data: OpenableData = None,
        validation: OpenableData = None,
        *,
        _shown: bool = True,
    ) -> None:
        self._workspace = workspace = workspace_for(model_or_session_or_path, data, validation)
        super().__init__(shown=_shown, moving=lambda: workspace.moving)
        workspace.join(self._worker)
        self._closing.callback(workspace.leave, self._worker)
        self._worker.nudge()  # for any news that came before it joined
        if workspace is not model_or_session_or_path:  # else its dashboard closes it
            self._closing.callback(CellWatch(rerun=self.close).close)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._workspace})"

    @property
    def _session(self) -> TrainingSession:
        """For a command that needs one."""
        if self._workspace.session is None:
            raise ModelError(self._workspace.obstacle)
        return self._workspace.session

    @property
    def _trainer(self) -> Trainer:
        return trainer_of(self._session)

    def _validating(self, content: Content, told: Callable[[Score], Content]) -> Drafts:
        """The content, and then with what is `told` of the present parameters' validation score."""
        if (validator := self._workspace.validator) is None:
            yield content
            return
        if validator.known is None:
            self.working = True
            yield content
        for score in validator.scoring():
            yield score and content | told(score)

    def _version(self) -> object:
        return (
            self._workspace.version(),
            self._workspace.selection,
            self._workspace.probe.results_version,
        )

    def _steering(self) -> object:
        return self._workspace.steering()

    def _view_code(self) -> str:
        """The line of Python that gives what the panel shows, for commands that echo no other."""
        return ""

    def _obey(self, command: str, details: Content) -> str | Reply | None:
        """No control leaves an older line standing as its own."""
        workspace, selection = self._workspace, self._workspace.selection
        if command in _SEQUELS:
            return super()._obey(command, details)
        workspace.echo_is_latest = False
        outcome = super()._obey(command, details)
        if not workspace.echo_is_latest:
            if line := self._view_code():
                workspace.echo = line
            elif workspace.selection is not selection:
                workspace.echo = workspace.selection_code
        return outcome

    def _settle(self) -> None:
        self._workspace.settle()

    def _announce(self) -> None:
        self._workspace.changed()

    def _receive(self, _panel: object, message: Content, buffers: list[memoryview]) -> None:
        self._workspace.make_way()
        super()._receive(_panel, message, buffers)
