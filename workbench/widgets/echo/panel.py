"""The line of Python that does what the last control did."""

import sys
import tokenize
from collections.abc import Callable, Mapping
from io import StringIO
from typing import NamedTuple

import traitlets

from workbench.widgets.shared.bundles import script, style
from workbench.widgets.shared.panel import Content, Panel
from workbench.widgets.shared.workspace import Workspace


class Names(NamedTuple):
    """What a notebook calls a dashboard and this package."""

    variable: str | None
    package: str
    imported: bool
    number: int
    """The dashboard's, for `Workbench.opened`."""

    @classmethod
    def of(cls, dashboard: object, number: int, variables: Mapping[str, object]) -> "Names":
        def name_of(value: object, usual: str) -> str | None:
            # IPython's own names for results, such as `_`, pass to the next result.
            own = [n for n, x in variables.items() if x is value and not n.startswith("_")]
            return usual if usual in own else next(iter(own), None)

        package = name_of(sys.modules["workbench"], "wb")
        free = "onnx_workbench" if "wb" in variables else "wb"
        return cls(name_of(dashboard, "bench"), package or free, package is not None, number)

    def put_into(self, code: str) -> str:
        rows = StringIO(code).readlines()
        tokens = list(tokenize.generate_tokens(iter(rows).__next__))
        used = [
            token
            for before, token in zip([None, *tokens], tokens, strict=False)
            if token.string in ("bench", "wb") and not (before and before.string == ".")
        ]
        assigns = any(row.startswith("bench = ") for row in rows)
        looked_up = f"{self.package}.Workbench.opened({self.number})"
        names = {"wb": self.package, "bench": self.variable or ("bench" if assigns else looked_up)}
        for token in reversed(used):
            (line, start), (_, end) = token.start, token.end
            rows[line - 1] = rows[line - 1][:start] + names[token.string] + rows[line - 1][end:]
        if not self.imported and any(
            token.string == "wb" or names["bench"] == looked_up for token in used
        ):
            rows.insert(0, f"import workbench as {self.package}\n")
        return "".join(rows)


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
