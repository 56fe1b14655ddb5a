"""One horizontal bar for each of some named things."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from workbench.display.figure import TRAINING_COLOUR, panels
from workbench.display.names import shorten

_MAX_NAMES, _LONGEST_NAME = 60, 44


def named_bars(names: Sequence[str], values: Sequence[float], label: str) -> tuple[Figure, Axes]:
    """From the top down. Of very many, only some are named. NaN and infinity are written out."""
    figure, (axes,) = panels(1)
    figure.set_size_inches(7, 1.1 + 0.22 * min(max(len(names), 3), _MAX_NAMES))
    rows, finite = np.arange(len(names)), np.isfinite(values)
    axes.barh(rows, np.where(finite, values, 0), height=0.6, color=TRAINING_COLOUR)
    for row in rows[~finite]:
        text = str(values[row]).replace("nan", "NaN").replace("inf", "∞")
        axes.text(0.01, row, text, va="center", transform=axes.get_yaxis_transform())
    named = rows[:: len(names) // _MAX_NAMES + 1]
    axes.set_yticks(named, [shortened(names[row]) for row in named], parse_math=False, fontsize=9)
    axes.set(xlabel=label, ylim=(max(len(names), 1) - 0.4, -0.6), axisbelow=True)
    axes.grid(False, axis="y")
    return figure, axes


def shortened(name: str) -> str:
    return shorten(name, _LONGEST_NAME)
