"""The look that all figures share."""

from io import BytesIO

from matplotlib.axes import Axes
from matplotlib.figure import Figure

TRAINING_COLOUR, VALIDATION_COLOUR = "#2f6fde", "#e8710a"


class NotebookFigure(Figure):
    """Shows as a cell's result without pyplot, which would show it a second time."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = BytesIO()
        self.savefig(image, format="png", dpi=2 * self.dpi)
        return image.getvalue(), {"width": round(self.get_figwidth() * self.dpi)}


def panels(count: int) -> tuple[Figure, list[Axes]]:
    """A figure with `count` plots side by side."""
    figure = NotebookFigure(figsize=(1.5 + 4 * count, 3.2), layout="constrained")
    row = [figure.add_subplot(1, count, index + 1) for index in range(count)]
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
    return figure, row
