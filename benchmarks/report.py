"""Results as Markdown."""

from dataclasses import dataclass, field

DASH = "—"


@dataclass(frozen=True)
class Ratio:
    """The fastest peer's time divided by ours."""

    name: str
    measured: float
    wanted: float


@dataclass
class Table:
    title: str
    headings: list[str]
    rows: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ratios: list[Ratio] = field(default_factory=list)
    """For the chart."""

    def add(self, *cells: str) -> None:
        self.rows.append(list(cells))

    def __str__(self) -> str:
        """Padded, so that it also reads well in a terminal."""
        widths = [max(map(len, column)) for column in zip(self.headings, *self.rows, strict=True)]
        rule = ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])]

        def line(cells: list[str]) -> str:
            padded = cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])
            return f"| {' | '.join(padded)} |"

        grid = "\n".join(map(line, [self.headings, rule, *self.rows]))
        return "\n\n".join([f"### {self.title}", grid, *self.notes]) + "\n"


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.09995 else f"{seconds * 1e3:#.3g}"


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f}"


def times(ratio: float) -> str:
    return f"{ratio:.2f}×"


def at_least(measured: float, wanted: float) -> tuple[str, str]:
    """A ratio's cell and the wanted one's."""
    return times(measured), verdict(f"{wanted:g}×", measured >= wanted)


def verdict(wanted: str, met: bool) -> str:
    return f"{wanted} {'✓' if met else '✗'}"
