"""Tells a dashboard what happens in the notebook around it."""

import threading
from collections.abc import Callable
from typing import Any

from IPython.core.getipython import get_ipython


def variables() -> dict[str, object]:
    """The notebook's, as they are now. Outside IPython there are none."""
    shell: Any = get_ipython()
    return {} if shell is None else shell.user_ns.copy()


class CellWatch:
    """Reports each cell that runs, the present one included, and when that one is run again.

    Outside IPython it reports nothing.
    """

    def __init__(
        self,
        *,
        rerun: Callable[[], None] = lambda: None,
        started: Callable[[], None] = lambda: None,
        finished: Callable[[], None] = lambda: None,
    ) -> None:
        self._shell: Any = get_ipython()
        self._hooks: dict[str, Callable[[Any], None]] = {}
        if self._shell is None:
            return
        request = getattr(self._shell, "parent_header", None) or {}
        # A thread sees the request of whichever cell came last, and a click comes from no cell.
        in_cell = threading.current_thread() is threading.main_thread() and (
            request.get("msg_type") == "execute_request"
        )
        # A front end that sends no ids still sends the same code again.
        home = request.get("metadata", {}).get("cellId") or request.get("content", {}).get("code")

        def before(cell: Any) -> None:
            started()
            if in_cell and (cell.cell_id or cell.raw_cell) == home:
                rerun()

        self._hooks = {"pre_run_cell": before, "post_run_cell": lambda _result: finished()}
        for event, hook in self._hooks.items():
            self._shell.events.register(event, hook)
        if in_cell:
            started()

    def close(self) -> None:
        while self._hooks:
            self._shell.events.unregister(*self._hooks.popitem())
