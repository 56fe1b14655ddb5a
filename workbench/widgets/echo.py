"""The line of Python that does what the last control did."""

from workbench.widgets.bundles import script, style
from workbench.widgets.panel import Content, Panel


def as_arguments(*values: object, **options: object) -> str:
    """As they stand between the brackets of a call."""
    return ", ".join([*map(repr, values), *(f"{key}={x!r}" for key, x in options.items())])


class EchoPanel(Panel):
    _esm, _css = script("echo.js"), style("echo.css")

    def _pulse(self) -> object:
        return self._workspace.echo

    _steering = _pulse

    def _describe(self) -> Content:
        return {"line": self._workspace.echo}
