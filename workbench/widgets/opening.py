"""The form that a dashboard shows until it has a model."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from workbench.analysis.probe import Subject
from workbench.data.column_names import ColumnNames, column_names
from workbench.data.dataset import Dataset
from workbench.errors import ArgumentError, WorkbenchError, unknown_name
from workbench.files import as_path
from workbench.model.model import Model
from workbench.training.loss_choice import fitting_loss
from workbench.training.settings import number
from workbench.widgets.bundles import script, style
from workbench.widgets.choices import (
    ENCODINGS,
    LOSSES,
    OPTIMIZERS,
    SAMPLES,
    Choices,
    Opened,
    Sample,
)
from workbench.widgets.folders import artifacts_around, listing
from workbench.widgets.panel import Commands, Content, Reply, View
from workbench.widgets.transfer import Upload
from workbench.widgets.typed import typed_number

_SETTINGS: dict[str, Any] = {
    "validation_percent": (0, 5, 10, 20, 30),
    "scale": (False, True),
    "loss": ("", *LOSSES),
    "optimizer": OPTIMIZERS,
}
_ASKED = {
    "encoding": (r"name its encoding, as in .*", "choose its encoding below."),
    "dayfirst": (r"Pass dayfirst=True or .*", "Choose the order of dates below."),
}
"""Options that get a control once a file needs them: how `load` asks for one, and how we do."""
_COLUMNS_AT_EACH_END = 20
_LONGEST_SUMMARY = 240


class OpenForm(View):
    """A file is read as soon as it is chosen, so that a problem shows beside its field."""

    _esm, _css = script("opening.js"), style("transfer.css", "folders.css", "opening.css")

    def __init__(self, start: Callable[[Opened], None]) -> None:
        self._start_dashboard = start
        super().__init__()

    def __repr__(self) -> str:
        return "OpenForm()"

    def _prepare(self) -> None:
        self._choices, self._upload = Choices(), Upload()
        self._subject: Subject | None = None
        self._data: Dataset | None = None
        self._columns = ColumnNames([])
        self._problems = {"model": "", "data": ""}
        self._uploaded: tuple[Path, str] | None = None
        """The folder of the model's last upload, and what was chosen from it."""
        self._closing.callback(self._upload.cancel)

    def _commands(self) -> Commands:
        return {
            **self._upload.commands(),
            "list": lambda path: Reply(listing(path)),
            "choose": self._choose,
            "uploaded": self._take_upload,
            "sample": self._take_sample,
            "option": self._set_option,
            "set": self._set,
            "rate": self._set_rate,
            "start": self._start,
        }

    # Files

    def _choose(self, role: str, path: str) -> None:
        path = path.strip().strip('"')  # Windows copies a path with quotes
        if role == "model":
            self._choices.model = str(path and (artifacts_around(as_path(path)) or path))
            self._read_model()
            return
        self._choices.data, self._choices.options = path, {}
        self._read_columns()
        self._read_data()

    def _read_columns(self) -> None:
        self._columns, path = ColumnNames([]), self._choices.data
        if path and isinstance(path, str):
            with suppress(WorkbenchError):  # reading the data says the same
                self._columns = column_names(path, self._choices.options.get("encoding"))

    def _take_upload(self, role: str) -> None:
        if role == "data":  # labels may come as a second file, which is the smaller
            self._choose(role, str(max(self._upload.finish(), key=lambda f: f.stat().st_size)))
            return
        # Weights that were forgotten join their model, but a model never meets another's.
        folder, chosen = self._uploaded or (None, "")
        completes = chosen == self._choices.model and self._subject is None
        completes &= not any(name.lower().endswith(".onnx") for name in self._upload.names)
        files = self._upload.finish(folder if completes else None)
        if files[0].parent == folder:
            self._choose(role, chosen)
        else:
            model = min(files, key=lambda f: (not artifacts_around(f), f.suffix.lower() != ".onnx"))
            self._choose(role, str(model))
        self._uploaded = files[0].parent, str(self._choices.model)

    def _take_sample(self, title: str) -> None:
        sample = next(sample for sample in SAMPLES if sample.title == title)
        self._choices.model = self._choices.data = sample
        self._choices.options, self._columns = {}, ColumnNames([])
        self._read_model()

    def _read_model(self) -> None:
        self._subject, self._problems["model"] = None, ""
        try:
            self._subject = self._choices.open_model() if self._choices.model else None
        except WorkbenchError as error:
            self._problems["model"] = str(error)
        self._read_data()  # the model shapes the samples

    def _read_data(self) -> None:
        self._data, self._problems["data"] = None, ""
        try:
            self._data = self._choices.open_data(self._subject) if self._choices.data else None
        except WorkbenchError as error:
            self._problems["data"] = _in_the_forms_words(str(error))

    # Settings

    def _set_option(self, name: str, value: Any) -> None:
        options = {**self._choices.options, name: value}
        if name == "encoding":  # the columns get other names
            options = {
                k: v for k, v in options.items() if k not in ("label", "ignore", "categorical")
            }
        unused = [*options.get("ignore", ()), options.get("label")]
        options["categorical"] = [x for x in options.get("categorical", ()) if x not in unused]
        self._choices.options = {
            k: v for k, v in options.items() if v or (k == "dayfirst" and v is False)
        }
        if name == "encoding":
            self._read_columns()
        self._read_data()

    def _set(self, name: str, value: Any) -> None:
        if value not in _SETTINGS[name]:
            raise unknown_name(name, value, map(str, _SETTINGS[name]))
        setattr(self._choices, name, value)

    def _set_rate(self, text: str) -> None:
        rate = typed_number(what := "The learning rate", text, float, example="0.001")
        self._choices.learning_rate = number(what, rate)

    def _start(self) -> None:
        if any(self._problems.values()):  # the user may have mended the file meanwhile
            self._read_model()
        for role, problem in self._problems.items():
            if problem:
                raise ArgumentError(f"The {role} cannot be read: see above.")
        if self._subject is None:
            raise ArgumentError("Choose a model first, or take one of the samples.")
        self._start_dashboard(self._choices.opened(self._subject, self._data))

    # What it shows

    def _describe(self) -> Content:
        choices, subject, names = self._choices, self._subject, self._columns.names
        if len(names) > 2 * _COLUMNS_AT_EACH_END:  # where labels and ids are found
            names = names[:_COLUMNS_AT_EACH_END] + names[-_COLUMNS_AT_EACH_END:]
        artifacts = subject is not None and not isinstance(subject, Model)
        automatic, rate = "Automatic", choices.rate
        if isinstance(subject, Model):
            automatic += f": {LOSSES[fitting_loss(subject._graph, self._data)].lower()}"
        elif subject and choices.learning_rate is None:
            rate = subject.learning_rate
        return {
            "samples": [sample.title for sample in SAMPLES],
            "model": self._file("model", choices.model, subject),
            "data": self._file("data", choices.data, self._data),
            "columns": names,
            "table": self._columns.of_table,
            "found_label": self._data.label_name if self._data else None,
            "row_numbers": self._data._conventions.get("row_numbers", []) if self._data else [],
            "options": choices.options,
            "encodings": [("", "Unicode"), *((k, f"{v} ({k})") for k, v in ENCODINGS.items())],
            "asks": [
                name
                for name, (_, way_out) in _ASKED.items()
                if name in choices.options or way_out in self._problems["data"]
            ],
            "artifacts": artifacts,
            "losses": [("", automatic), *LOSSES.items()],
            "optimizers": list(OPTIMIZERS),
            "percents": _SETTINGS["validation_percent"],
            "rate": f"{rate:g}",
            **{name: getattr(choices, name) for name in _SETTINGS},
        }

    def _file(self, role: str, choice: str | Sample, found: object) -> Content:
        return {
            "path": "" if isinstance(choice, Sample) else choice,
            "sample": choice.title if isinstance(choice, Sample) else "",
            "summary": "" if found is None else repr(found)[:_LONGEST_SUMMARY],
            "problem": self._problems[role],
        }


def _in_the_forms_words(problem: str) -> str:
    """`workbench.data.load` names its own arguments as the way out."""
    for asked, way_out in _ASKED.values():
        problem = re.sub(asked, way_out, problem)
    way_out = "Untick it under Features, tick it under Categories, or choose it as the label."
    return re.sub(r"Pass ignore=.*categorical=.*", way_out, problem)
