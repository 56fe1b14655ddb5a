"""Tells a dashboard what happens in the notebook around it."""

from collections.abc import Callable
from typing import Any

from IPython.core.getipython import get_ipython


class CellWatch:
    """Reports each cell that runs, and `rerun` for the cell that is running now.

    Outside IPython it reports nothing.
    """

    def __init__(
        self,
        *,
        rerun: Callable[[], None],
        started: Callable[[], None] = lambda: None,
        finished: Callable[[], None] = lambda: None,
    ) -> None:
        self._shell: Any = get_ipython()
        self._hooks: dict[str, Callable[[Any], None]] = {}
        if self._shell is None:
            return
        request = getattr(self._shell, "parent_header", None) or {}
        # A front end that sends no ids still sends the same code again.
        home = request.get("metadata", {}).get("cellId") or request.get("content", {}).get("code")

        def before(cell: Any) -> None:
            (rerun if (cell.cell_id or cell.raw_cell) == home else started)()

        self._hooks = {"pre_run_cell": before, "post_run_cell": lambda _result: finished()}
        for event, hook in self._hooks.items():
            self._shell.events.register(event, hook)

    def close(self) -> None:
        while self._hooks:
            self._shell.events.unregister(*self._hooks.popitem())
