"""The parameters: a map of them all, one tensor in detail, their health, and edits."""

from __future__ import annotations

from itertools import count
from math import prod

import traitlets

from workbench.analysis.buffers.named import Buffers
from workbench.analysis.parameters import overview
from workbench.analysis.parameters.edits import Edits, last_edit
from workbench.analysis.parameters.units import DeadUnits, finding_dead_units
from workbench.analysis.parameters.updates import ratios_in
from workbench.data.owners import graph_of
from workbench.display.names import shorten
from workbench.errors import ArgumentError
from workbench.graph.types import format_shape
from workbench.training.step.trainer import trainer_of
from workbench.training.timeline.timeline import Timeline
from workbench.widgets.echo.panel import as_arguments
from workbench.widgets.shared.bundles import script, style
from workbench.widgets.shared.charts.meters import meters
from workbench.widgets.shared.charts.tensor import pictures_of
from workbench.widgets.shared.panel import Commands, Content, Drafts, Panel
from workbench.widgets.timeline.panel import rewinding_to

_VALUES_FOR_RATIOS = 1 << 17
_LONGEST_NAME = 40
_QUANTIZED = bytes([len(overview.KINDS)])  # the kind of those after the flat buffer


class ParametersPanel(Panel):
    """Shows the parameters, their gradients and the optimizer's moments, and edits them."""

    _esm, _css = (
        script("parameters/parameters.js"),
        style("shared/charts/tensor.css", "shared/charts/meters.css", "parameters/parameters.css"),
    )

    _tensors: traitlets.List[tuple[str, str, int, str, str]] = traitlets.List().tag(sync=True)
    """Each one's name, shape, size, label and storage. Not in the content: they never change."""

    def _prepare(self) -> None:
        graph = self._workspace.graph
        shapes = {span.name: span.shape for span in overview.parameter_map(self._workspace.subject)}
        shapes |= {name: weight.shape for name, weight in graph.quantized_weights.items()}
        storage = {name: weight.storage for name, weight in graph.quantized_weights.items()}
        labels = {name: shorten(graph.alias_of.get(name, name), _LONGEST_NAME) for name in shapes}
        self._tensors = [
            (name, format_shape(shape), prod(shape), labels[name], storage.get(name, ""))
            for name, shape in shapes.items()
        ]
        self._view, self._quantity, self._folded = "tensor", "values", True
        self._seeds = count()
        self._dead: tuple[object, DeadUnits] | None = None
        if self._workspace.session:
            Buffers(self._workspace.session)  # the change is measured from now

    def _commands(self) -> Commands:
        return {
            "select": self._workspace.select_parameter,
            "select_node": self._workspace.select_node,
            "view": lambda view: setattr(self, "_view", view),
            "show": lambda quantity: setattr(self, "_quantity", quantity),
            "fold": lambda folded: setattr(self, "_folded", folded),
            "edit": self._edit,
            "undo": lambda: self._call("undo"),
            "unprune": lambda names: self._call("unprune", names),
            "before_edit": self._go_before_edit,
        }

    def _view_code(self) -> str:
        workspace, subject = self._workspace, self._workspace.subject_code
        if self._view == "updates":
            return f"wb.plots.update_ratios({subject})" if workspace.session else ""
        if self._view == "units":
            return f"wb.plots.dead_units({subject}, bench.data)" if workspace.samples else ""
        if (name := workspace.selection.parameter) is None:
            return ""
        is_offered = self._quantity in overview.quantities_of(workspace.subject, name)
        options = f", quantity={self._quantity!r}" * (is_offered and self._quantity != "values")
        options += ", folded=False" * (not self._folded)
        return f"wb.plots.parameter_tensor({subject}, {name!r}{options})"

    def _edit(self, how: str, name: str, amount: str = "") -> str:
        """Noise and fresh values get a new seed each time."""
        if how == "reinitialize":
            return self._call(how, name, seed=next(self._seeds))
        try:
            number = float(
                amount.replace("\N{MINUS SIGN}", "-").removesuffix("%" * (how == "prune"))
            )
        except ValueError:
            raise ArgumentError(f"{amount!r} is no number. Type one such as 0.5.") from None
        if how == "add_noise":
            return self._call(how, name, number, seed=next(self._seeds))
        if how == "prune" and not 0 <= number <= 100:
            raise ArgumentError(f"Prune from 0 to 100 percent of the values, not {amount}.")
        return self._call(how, name, number / 100 if how == "prune" else number)

    def _call(self, method: str, *arguments: object, **options: int) -> str:
        edits = Edits(self._session)
        label: str = getattr(edits, method)(*arguments, **options)
        listed = as_arguments(*arguments, **options)
        self._workspace.echo = f"wb.analysis.Edits(bench.session).{method}({listed})"
        return f"{label[0].upper()}{label[1:]}."

    def _go_before_edit(self) -> str:
        pausing, timeline = self._workspace.pause(), Timeline(self._session)
        if (last := last_edit(self._trainer)) is None:
            raise ArgumentError("There is no edit to go back before.")
        moment, left = timeline.rewind(last[1]), timeline.branch
        self._workspace.echo = pausing + rewinding_to(timeline, moment)
        return f"Back at step {moment.step:,}. The training since stays on “{left.name}”."

    def _describe(self) -> Drafts:
        workspace, name = self._workspace, self._workspace.selection.parameter
        if name is None:
            yield {"hint": "This model has no parameters."}
            return
        spans = overview.parameter_map(workspace.subject)
        kinds = (overview.KINDS.index(span.kind) for span in spans)
        frame = {
            "view": self._view,
            "selected": name,
            "kinds": bytes(kinds).ljust(len(self._tensors), _QUANTIZED),
        }
        views = {"tensor": self._tensor, "updates": self._updates, "units": self._units}
        for draft in views[self._view](name):
            yield draft and frame | draft

    def _tensor(self, name: str) -> Drafts:
        workspace, session = self._workspace, self._workspace.session
        subject, graph = workspace.subject, graph_of(workspace.subject)
        quantities = overview.quantities_of(subject, name)
        quantity = self._quantity if self._quantity in quantities else "values"
        last = last_edit(trainer_of(session)) if session else None
        pruned = Edits(session).pruned if session else {}
        content: Content = {
            "quantity": quantity,
            "quantities": quantities,
            "folds_into": overview.picture_kind(graph, name),
            "folded": self._folded,
            "editable": session is not None and name not in graph.quantized_weights,
            "undoable": Edits(session).labels[-1:] if session else [],
            "pruned": pruned.get(name),
            "pruned_tensors": len(pruned),
            "edited_at": last and last[0].step,
        }
        # Without the lock: a picture that spans two steps is better than one that delays them.
        tensor = overview.borrowed_tensor(subject, name, quantity)
        if isinstance(tensor, str):
            yield content | {"picture": {"absence": tensor}}
            return
        heat_map = overview.heat_map_of(graph, name, tensor, self._folded)
        for picture in pictures_of(tensor, heat_map, moving=workspace.moving):
            yield picture and content | {"picture": picture}

    def _updates(self, selected: str) -> Drafts:
        if (session := self._workspace.session) is None:
            yield {"hint": "This model is not being trained, so it has no updates."}
            return
        ratios = ratios_in(trainer_of(session).state, _VALUES_FOR_RATIOS)
        if not any(row.gradient for row in ratios):
            yield {"hint": "There are no gradients at the moment. Take a training step."}
            return
        rows = [(row.name, row.ratio, row.weight, row.gradient, row.update) for row in ratios]
        yield meters(rows) | {"sampled": ratios.sampled}

    def _units(self, selected: str) -> Drafts:
        probe, samples = self._workspace.probe, self._workspace.samples
        if samples is None:
            yield {"hint": "Give the dashboard data to find the units that are dead on all of it."}
            return
        version = probe.results_version
        if self._dead is None or self._dead[0] != version:
            self.working = self._dead is None or not self._workspace.moving
            yield self._dead_rows(self._dead[1]) if self._dead else {"hint": "Running the model…"}
            for found in probe.steadily(finding_dead_units(probe, samples)):
                self._dead = self._dead if found is None else (version, found)
                yield None
        assert self._dead
        yield self._dead_rows(self._dead[1])

    def _dead_rows(self, found: DeadUnits) -> Content:
        if not found.rows:
            return {"hint": "This model has no activation function whose units can die."}
        rows = [(row.node, len(row.dead) / row.units, len(row.dead), row.units) for row in found]
        return meters(rows) | {"samples": found.samples, "node": self._workspace.selection.node}
