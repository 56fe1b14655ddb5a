"""The Files panel's part that compares smaller versions of the model, and trains one."""

from collections.abc import Iterator

from workbench.analysis.quantization.candidates import (
    LEARNING_RATE,
    ORIGINAL,
    SCHEMES,
    Candidate,
    Candidates,
    Trial,
    cells_of,
)
from workbench.errors import ArgumentError, ModelError, unknown_name, whole_number
from workbench.model.model import Model
from workbench.widgets.shared.panel import Commands, Content
from workbench.widgets.shared.typed import typed_number
from workbench.widgets.shared.workspace import Workspace


class Quantizing:
    """It works on copies, so the dashboard's session stays as it is."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._trial: Trial | None = None
        self._rows: dict[str, Candidate] = {}
        self._kept: list[str] = []
        self._epochs, self._step, self._batch_size = 3, 0, 0
        self._version: object = None
        """Of the parameters that the rows were made from."""
        self._work: Iterator[None] | None = None
        self._status = ""
        self.chosen = ""

    def commands(self) -> Commands:
        return {
            "compare": self._compare,
            "keep": lambda node: self._compare([*self._kept, node]),
            "keep_none": lambda: self._compare([]),
            "choose": self._choose,
            "epochs": self._set_epochs,
            "train": self._train,
            "stop": self._stop,
        }

    @property
    def model(self) -> Model:
        """The chosen one."""
        if self._workspace.quantized is None:
            raise ArgumentError("Compare the candidates first, and choose one.")
        return self._workspace.quantized

    @property
    def is_outdated(self) -> bool:
        return bool(self._rows) and self._version != self._workspace.probe.version

    def working(self) -> Iterator[bool]:
        """Goes on with the work where it was left, and tells whether there is news to show."""
        while self._work is not None:
            status = self._status
            try:
                next(self._work)
            except StopIteration:
                self._stop()
            except Exception:
                self._stop()
                yield True
                raise
            yield self._status != status

    def content(self) -> Content:
        workspace, chosen = self._workspace, self._rows.get(self.chosen)
        scores = "the validation data" if workspace.validation is not None else "the training data"
        notes = [
            f"Made at step {self._step:,}.",
            "The parameters have changed since." * self.is_outdated,
            f"Scored on {scores}." * (workspace.seen is not None),
            f"Error and time are for a batch of {self._batch_size}, run here.",
        ]
        return {
            "headings": Candidates.headings,
            "rows": [
                {"cells": cells_of(x), "problem": x.problem, "is_choice": self._is_choice(x.name)}
                for x in self._rows.values()
            ],
            "note": " ".join(filter(None, notes)) if self._rows else "",
            "chosen": self.chosen,
            "layers": [tuple(x) for x in chosen.layers] if chosen else [],
            "kept": self._kept,
            "trains": self.chosen in SCHEMES and workspace.data is not None,
            "epochs": str(self._epochs),
            "status": self._status,
        }

    def _is_choice(self, name: str) -> bool:
        return name != ORIGINAL and self._rows[name].model is not None

    def _compare(self, kept: list[str] | None = None) -> None:
        workspace, session = self._workspace, self._workspace.session
        if session is None:
            raise ModelError(workspace.obstacle)
        kept = self._kept if kept is None else list(dict.fromkeys(kept))
        paused = workspace.pause()  # it would take the cores, and so spoil the times
        version, step = workspace.probe.version, session.step_count
        trial = Trial.of_session(session, workspace.data, workspace.validation, kept)
        self._batch_size = trial.batch_size
        self._trial, self._kept, self._version, self._step = trial, kept, version, step
        wish, self._rows, self.chosen, workspace.quantized = self.chosen, {}, "", None
        self._work, self._status = self._comparing(trial, wish.partition(",")[0]), "Measuring…"
        workspace.echo = f"{paused}bench.model.quantize('int8', keep_float={kept!r})"

    def _comparing(self, trial: Trial, wish: str) -> Iterator[None]:
        for row in trial.candidates():
            if row:
                self._rows[row.name] = row
                self._status = f"Measuring {len(self._rows)} of {len(SCHEMES)}…"
                if row.name == wish and row.model:
                    self._choose(wish)
            yield None

    def _choose(self, name: str) -> None:
        if name not in (names := list(filter(self._is_choice, self._rows))):
            raise unknown_name("candidate", name, names)
        self.chosen, self._workspace.quantized = name, self._rows[name].model
        self._workspace.echo = "bench.quantized"

    def _set_epochs(self, text: str) -> None:
        what = "The number of epochs"
        self._epochs = whole_number(what, typed_number(what, text, int, example="3"), minimum=1)

    def _train(self) -> None:
        session = self._workspace.session
        if self._work or not (self._trial and session and self.chosen):
            raise ArgumentError("Let the comparison finish, and choose a candidate.")
        self._workspace.echo = f"{self._workspace.pause()}bench.quantized"
        rate = min(session.optimizer.lr, LEARNING_RATE)
        self._work, self._status = self._training(self._trial, rate), "Training…"

    def _training(self, trial: Trial, rate: float) -> Iterator[None]:
        for news in trial.training(self._rows[self.chosen], self._epochs, rate):
            if isinstance(news, Candidate):
                self._rows[news.name] = news
                self._choose(news.name)
            elif news is not None:
                self._status = f"Training, {news:.0%}"
            yield None

    def _stop(self) -> None:
        self._work, self._status = None, ""
