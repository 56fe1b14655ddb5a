"""The line of Python that does what the last control did."""

from collections.abc import Callable

import traitlets

from workbench.widgets.echo.naming import Names
from workbench.widgets.shared.bundles import script, style
from workbench.widgets.shared.panel import Content, Panel
from workbench.widgets.shared.workspace import Workspace


def as_arguments(*values: object, **options: object) -> str:
    """As they stand between the brackets of a call."""
    return ", ".join([*map(repr, values), *(f"{key}={x!r}" for key, x in options.items())])


class EchoPanel(Panel):
    _esm, _css = script("echo/echo.js"), style("echo/echo.css")

    output = traitlets.Unicode().tag(sync=True)
    """Once a cell has shown the dashboard, the id by which the cell's output refers to it."""

    def __init__(self, workspace: Workspace, names: Callable[[], Names]) -> None:
        self._names = names
        super().__init__(workspace)

    def _version(self) -> object:
        return self._workspace.echo, self._workspace.echo_is_latest, self._names()

    _steering = _version

    def _describe(self) -> Content:
        workspace, names = self._workspace, self._names()
        return {
            "line": names.put_into(workspace.echo),
            "latest": workspace.echo_is_latest,
            "way_back": names.put_into("bench"),
        }
