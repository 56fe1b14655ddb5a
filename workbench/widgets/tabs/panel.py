"""Shows one of several panels. The others do no work meanwhile."""

from collections.abc import Mapping

from workbench.widgets.shared.bundles import script, style
from workbench.widgets.shared.panel import Commands, Content, Panel
from workbench.widgets.shared.workspace import Workspace


class TabsPanel(Panel):
    _esm, _css = script("tabs/tabs.js"), style("tabs/tabs.css")

    def __init__(self, workspace: Workspace, pages: Mapping[str, Panel]) -> None:
        self._pages = pages
        super().__init__(workspace)

    def _commands(self) -> Commands:
        return {"show": self._workspace.show}

    def _version(self) -> object:
        return self._workspace.page

    _steering = _version

    def _describe(self) -> Content:
        wanted = self._workspace.page
        shown = wanted if wanted in self._pages else next(iter(self._pages), "")
        for title, page in self._pages.items():
            page.set_shown(title == shown)
        return {"titles": list(self._pages), "shown": shown}
