"""The look that all figures share."""

from io import BytesIO

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from workbench.display.colours import GREY, TINT

TRAINING_COLOUR, VALIDATION_COLOUR = "#2f6fde", "#e8710a"
SERIES = [TRAINING_COLOUR, VALIDATION_COLOUR, "#1e9e57", "#9b59d0", "#d6457f"]
SERIES += ["#12a0a8", "#b08d00", "#a06a4a", GREY, "#79a818"]
"""As in the dashboard."""
INKS = [colour for colour in SERIES if colour != GREY]
"""For where grey has a meaning of its own."""
RAMP = LinearSegmentedColormap.from_list("ramp", [TRAINING_COLOUR, TINT, VALIDATION_COLOUR])

_TILES_ACROSS = 8


class NotebookFigure(Figure):
    """Shows as a cell's result without pyplot, which would show it a second time."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = BytesIO()
        self.savefig(image, format="png", dpi=2 * self.dpi)
        return image.getvalue(), {"width": round(self.get_figwidth() * self.dpi)}


def percent(share: float, _position: float) -> str:
    """A tick's label. matplotlib's own pads it with zeros, as in 85.00%."""
    return f"{round(100 * share, 6):zg}%"


def panels(count: int) -> tuple[Figure, list[Axes]]:
    """A figure with `count` plots side by side."""
    figure = NotebookFigure(figsize=(1.5 + 4 * count, 3.2), layout="constrained")
    row = [figure.add_subplot(1, count, index + 1) for index in range(count)]
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
    return figure, row


def tiles(count: int, height: float) -> tuple[Figure, list[Axes]]:
    """A figure with `count` pictures, in rows that are `height` inches tall."""
    across, down = min(count, _TILES_ACROSS) or 1, -(-count // _TILES_ACROSS) or 1
    figure = NotebookFigure(figsize=(1.05 * max(across, 3), height * down), layout="constrained")
    bare = {"xticks": [], "yticks": [], "frame_on": False}
    return figure, [figure.add_subplot(down, across, i + 1, **bare) for i in range(count)]
