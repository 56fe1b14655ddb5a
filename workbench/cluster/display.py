"""Shows a board: as a widget in a notebook, and as a progress bar elsewhere."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from workbench.analysis.runs.sweeps import Board

_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


@contextmanager
def showing(board: Board, shown: bool) -> Iterator[Callable[[], None]]:
    """Gives the function to call when the board has changed."""
    ipython = sys.modules.get("IPython")
    if shown and ipython and hasattr(ipython.get_ipython(), "kernel"):
        from workbench.widgets.runs.panel import RunsView

        view = RunsView(board)
        ipython.display.display(view)
        try:
            yield lambda: None  # its own thread looks for news
        finally:
            view.finish()
        return

    with tqdm(desc=board.title, total=1000, bar_format=_BAR, miniters=0, disable=not shown) as bar:

        def show() -> None:
            bar.set_postfix_str(board.summary, refresh=False)
            bar.update(round(1000 * board.done) - bar.n)

        yield show
