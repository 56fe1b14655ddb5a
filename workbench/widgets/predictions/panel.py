"""What the model says about the samples, in the views that fit its task."""

from collections.abc import Iterator
from functools import cached_property

from workbench.analysis.predictions.plane import FeaturePlane, features_of
from workbench.analysis.predictions.predictor import Predictor
from workbench.analysis.predictions.results import Predictions
from workbench.analysis.predictions.saliency import Method
from workbench.errors import FeedError, ModelError, unknown_name
from workbench.widgets.echo.panel import as_arguments
from workbench.widgets.predictions import maps
from workbench.widgets.predictions.sample_browser import SampleBrowser
from workbench.widgets.shared.bundles import script, style
from workbench.widgets.shared.panel import Commands, Content, Drafts, Panel

_NO_DATA = "To see predictions, give the dashboard data: Workbench(model, data, validation)."
_VIEW_LINES = {
    "boundary": "wb.plots.decision_boundary({})",
    "surface": "wb.plots.decision_boundary({})",
    "fit": "wb.plots.fitted_curve({})",
    "samples": "wb.analysis.predict({}).predicted",
    "worst": "wb.analysis.predict({}).worst()",
    "confusion": "wb.plots.confusion_matrix({})",
    "residuals": "wb.plots.residuals({})",
}


class PredictionsPanel(Panel):
    """Samples and the worst of them, saliency, confusion, a decision boundary and residuals."""

    _esm, _css = (
        script("predictions/predictions.js"),
        style("shared/charts/tokens.css", "predictions/predictions.css"),
    )
    _share = 0.02  # a boundary is worth watching

    def _prepare(self) -> None:
        self._view, self._output = "", 0
        self._known: tuple[object, Predictions] | None = None
        self._under_way: tuple[object, Iterator[Predictions | None]] | None = None
        self._drawn_for: object = None
        self._map: tuple[object, Content] | None = None

    @cached_property
    def _predictor(self) -> Predictor:
        if self._workspace.samples is None:
            raise FeedError(_NO_DATA)
        return Predictor(self._workspace.probe, self._workspace.samples)

    @cached_property
    def _browser(self) -> SampleBrowser:
        return SampleBrowser(self._predictor)

    @cached_property
    def _plane(self) -> FeaturePlane:
        return FeaturePlane(self._predictor, features_of(self._predictor))

    @cached_property
    def _views(self) -> list[str]:
        predictor = self._predictor
        numbers, features = predictor.task.kind == "numbers", features_of(predictor)
        fitting = {
            "boundary": features == 2 and not numbers,
            "surface": features == 2 and numbers,
            "fit": features == 1 and numbers,
            "samples": True,
            "worst": predictor.labelled,
            "confusion": predictor.labelled and not numbers and not predictor.task.follows,
            "residuals": predictor.labelled and numbers,
        }
        return [view for view, fits in fitting.items() if fits]

    # Commands

    def _commands(self) -> Commands:
        return {
            "view": self._show_view,
            "select": self._select,
            "go_to": self._go_to,
            "turn": lambda pages: self._browser.turn(pages),
            "filter": self._filter,
            "explain": self._explain,
            "layer": self._choose_layer,
            "output": self._choose_output,
        }

    def _show_view(self, view: str) -> None:
        if view not in self._views:
            raise unknown_name("view for this model", view, self._views)
        self._view = view
        self._browser.arrange(worst_first=view == "worst")
        if self._known and view in ("samples", "worst"):
            order, workspace = self._browser.order(self._known[1]), self._workspace
            if len(order) and (view == "worst" or workspace.selection.sample not in order):
                workspace.select_sample(int(order[0]))
        self._echo(_VIEW_LINES[view], output=self._output if view == "residuals" else None)

    def _select(self, index: int) -> None:
        self._workspace.select_sample(index)
        self._echo_selection()

    def _go_to(self, row: str) -> None:
        self._workspace.select_row(row)
        self._echo_selection()

    def _filter(self, label: int | None = None, predicted: int | None = None) -> None:
        if self._known:
            self._known[1].where(label=label, predicted=predicted)
        self._browser.only(label, predicted)
        self._show_view("worst" if self._view == "worst" else "samples")
        if wanted := _given(label=label, predicted=predicted):
            self._echo(f"wb.analysis.predict({{}}).where({wanted})")

    def _explain(self, target: int | None = None, method: Method | None = None) -> None:
        target, method = self._browser.explain(target, method)
        if method:
            self._echo("wb.plots.saliency_map({})", sample=self._row, target=target, method=method)

    def _choose_layer(self, node: str) -> None:
        self._workspace.select_node(node)
        self._echo("wb.plots.hidden_units({})", layer=node)

    def _choose_output(self, output: int) -> None:
        if self._known:
            self._known[1].residuals(output=output)
        self._output = output
        self._echo(_VIEW_LINES["residuals"], output=output)

    @property
    def _row(self) -> int:
        """Of the selected sample, in the data."""
        return int(self._predictor.samples.rows[self._workspace.selection.sample])

    def _echo_selection(self) -> None:
        self._echo(f"{_VIEW_LINES['samples']}[{self._row}]")

    def _echo(self, line: str, **options: object) -> None:
        arguments = self._workspace.subject_code, "bench.data", _given(**options)
        self._workspace.echo = line.format(", ".join(filter(None, arguments)))

    # What it shows

    def _describe(self) -> Drafts:
        if not self.content:
            self.working = True
            yield {"hint": "Running the model…"}
        try:
            if not self._view:
                yield from self._workspace.probe.steadily(self._choosing_a_view())
        except (FeedError, ModelError) as error:
            yield {"hint": str(error)}
            return
        workspace, browser = self._workspace, self._browser
        # After a click, the predictions of a moment ago answer at once.
        choices = self._view, self._output, workspace.selection, browser.choices
        clicked, self._drawn_for = choices != self._drawn_for, choices
        if clicked:
            yield self._content()
        self.working = clicked or not workspace.moving
        yield from workspace.probe.steadily(self._catching_up(clicked))

    def _choosing_a_view(self) -> Iterator[None]:
        self._view = self._views[0]
        yield

    def _catching_up(self, clicked: bool) -> Drafts:
        if self._view in ("samples", "worst"):
            yield from self._browser.examining(self._workspace.selection.sample)
        elif self._view in ("boundary", "surface", "fit"):
            yield from self._mapping()
        if clicked:
            yield self._content()
        yield from self._predicting()
        yield self._content()

    def _mapping(self) -> Iterator[None]:
        workspace, plane = self._workspace, self._plane
        basis = workspace.probe.results_version, workspace.selection.node
        if not self._map or self._map[0] != basis:
            is_curve = self._view == "fit"
            work = maps.curve(plane) if is_curve else maps.grid(plane, workspace)
            self._map = basis, (yield from work)

    def _predicting(self) -> Iterator[None]:
        """A pass that a command has interrupted goes on where it was."""
        predictor, workspace = self._predictor, self._workspace
        while not self._known or self._known[0] != workspace.probe.results_version:
            version, steps = self._under_way or (
                workspace.probe.results_version,
                predictor.predicting(predictor.samples.batches),
            )
            self._under_way = None  # unless the step succeeds
            if (found := next(steps)) is None:
                self._under_way = version, steps
                yield None
                continue
            self._known = version, found
            if workspace.moving:
                return

    def _content(self) -> Content:
        workspace, view = self._workspace, self._view
        known, index = self._known and self._known[1], workspace.selection.sample
        picture: Content | None = None
        if view in ("samples", "worst"):
            picture = self._browser.describe(known, index)
        elif view in ("boundary", "surface"):
            points = {} if known is None else maps.points(known)
            picture = self._map[1] | points if self._map else None
        elif known is not None:
            if view == "confusion":
                picture = maps.confusion(known)
            elif view == "fit":
                picture = self._map[1] | maps.fit(self._plane, known) if self._map else None
            else:
                picture = maps.residuals(known, self._output)
        return {
            "views": self._views,
            "view": view,
            "picture": picture,
            "scope": workspace.coverage,
            "accuracy": None if known is None else known.accuracy,
            "perplexity": None if known is None else known.perplexity,
            "selected": {"index": index, **self._browser.caption(known, index)},
        }


def _given(**options: object) -> str:
    return as_arguments(**{name: value for name, value in options.items() if value is not None})
