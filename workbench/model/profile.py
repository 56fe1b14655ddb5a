"""Where the time of a run goes."""

from collections.abc import Sequence

from workbench.backends.interface import Backend, Timing, adapter_of
from workbench.display.tables import Table


class Profile(Table[Timing]):
    """One row per step of the executable. A fused step is listed under the last node in it."""

    headings = ("Node", "Step", "Runs in", "µs")
    numeric_columns = 1

    def __init__(self, rows: Sequence[Timing], backend: Backend) -> None:
        super().__init__(rows)
        self._adapter = adapter_of(backend)

    @property
    def numpy_steps(self) -> list[Timing]:
        """The steps that have no native kernel."""
        return [row for row in self.rows if not row.native]

    def _cells(self, row: Timing) -> tuple[str, ...]:
        native = "GPU" if self._adapter else "native"
        return row.node, row.step, native if row.native else "NumPy", f"{row.seconds * 1e6:,.1f}"

    def footer(self) -> str:
        total = sum(row.seconds for row in self.rows)
        counts = f"{len(self.rows)} steps, {len(self.numpy_steps)} in NumPy"
        where = f" on {self._adapter}" if self._adapter else ""
        return f"{counts}, {total * 1e3:.3f} ms{where}."
