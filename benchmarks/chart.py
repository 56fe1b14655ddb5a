"""Draws the ratios of a run."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.report import Ratio, times
from workbench.display.figure import TRAINING_COLOUR as FASTER_COLOUR
from workbench.display.figure import VALIDATION_COLOUR as SLOWER_COLOUR

_INK = "#444444"


def draw(ratios: list[Ratio], path: Path) -> None:
    """Bars start at a tie, on a scale where half as fast is as long as twice as fast."""
    figure = Figure(figsize=(7.5, 1.3 + 0.3 * len(ratios)), layout="constrained")
    axes, rows = figure.add_subplot(), range(len(ratios))
    measured, wanted = [r.measured for r in ratios], [r.wanted for r in ratios]
    colours = [FASTER_COLOUR if ratio >= 1 else SLOWER_COLOUR for ratio in measured]
    axes.barh(rows, [ratio - 1 for ratio in measured], left=1, height=0.55, color=colours)
    axes.scatter(wanted, rows, s=22, color="white", edgecolor=_INK, zorder=3, label="wanted")
    axes.axvline(1, color=_INK, linewidth=0.8)

    axes.set_xscale("log")
    axes.minorticks_off()
    ticks = [0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10]
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.set_xlim(min(0.7, *measured, *wanted) / 1.1, max(1.5, *measured, *wanted) * 1.1)
    axes.set_xlabel("The fastest peer's time ÷ ours: right of 1×, Workbench is faster", color=_INK)
    axes.set_yticks(rows, [ratio.name for ratio in ratios])
    axes.set_ylim(len(ratios) - 0.4, -0.6)
    figures = axes.secondary_yaxis("right")
    figures.set_yticks(rows, [times(ratio) for ratio in measured])
    for part in axes, figures:
        part.spines[:].set_visible(False)
        part.tick_params(length=0, labelcolor=_INK)
    axes.grid(axis="x", alpha=0.2)
    axes.set_axisbelow(True)
    figure.legend(loc="outside upper right", frameon=False, handletextpad=0, labelcolor=_INK)

    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=150)
