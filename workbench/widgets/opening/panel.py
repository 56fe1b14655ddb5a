"""The form that a dashboard shows until it has a model."""

import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from workbench.analysis.probe import Subject
from workbench.data.alignment import with_inputs_aligned
from workbench.data.classes import is_number
from workbench.data.dataset import Dataset, is_labelled
from workbench.data.in_model import input_of
from workbench.data.loading import ColumnNames, column_names
from workbench.data.owners import expected_schema, graph_of
from workbench.data.pictures import ImageFiles, Pictures, may_expect_imagenet
from workbench.data.text.opening import tokenizer_near
from workbench.errors import ArgumentError, ModelError, WorkbenchError, unknown_name
from workbench.files import as_path
from workbench.graph.tokens import token_input
from workbench.model.model import Model
from workbench.training.loop.batches import require_features
from workbench.training.loop.runner import Runner
from workbench.training.losses.choice import fitting_loss, scores_per_sample
from workbench.training.optimizers import OPTIMIZERS
from workbench.training.settings import number
from workbench.widgets.opening.choices import (
    ENCODINGS,
    LOSSES,
    PARTS,
    PHOTOS,
    SAMPLES,
    Choices,
    HeadOffer,
    Opened,
    Sample,
    Samples,
    head_offer,
    with_own_classes,
)
from workbench.widgets.opening.texts import TEXT_OPTIONS, consistent, suggested_columns
from workbench.widgets.shared.browsing.folders import artifacts_around, listing
from workbench.widgets.shared.browsing.form_words import (
    TYPED,
    fields_named_in,
    in_the_forms_words,
    merged_classes,
)
from workbench.widgets.shared.browsing.transfer import Upload, main_of, unpacked
from workbench.widgets.shared.bundles import script, style
from workbench.widgets.shared.panel import BrowserView, Commands, Content, Reply
from workbench.widgets.shared.subjects import lacks_labels
from workbench.widgets.shared.typed import typed_number

_SETTINGS: dict[str, Any] = {
    "validation_percent": (0, 5, 10, 20, 30),
    "scale": (False, True),
    "photos": PHOTOS,
    "augment": (False, True),
    "loss": ("", *LOSSES),
    "optimizer": OPTIMIZERS,
    "new_head": (False, True),
    "trains": PARTS,
}
_LISTS, _WHOLE = ("na_values", "features", "class_list"), ("header", "size")
_OPTION_OF = {"fill": "missing", "class_list": "classes"}
_NO_LABEL = " "  # no column has this name
_COLUMNS_AT_EACH_END = 20
_LONGEST_SUMMARY = 240
_IMAGENET = (
    "This model scores 1,000 classes. If it learnt them on ImageNet, choose “As for ImageNet”."
)


class OpenForm(BrowserView):
    """A file is read as soon as it is chosen, so that a problem shows beside its field."""

    _esm, _css = (
        script("opening/opening.js"),
        style("shared/browsing/transfer.css", "shared/browsing/folders.css", "opening/opening.css"),
    )

    def __init__(self, start: Callable[[Opened], None]) -> None:
        self._start_dashboard = start
        super().__init__()

    def __repr__(self) -> str:
        return "OpenForm()"

    def _prepare(self) -> None:
        self._choices, self._upload = Choices(), Upload()
        self._subject: Subject | None = None
        self._tuned: Subject | None = None
        """The subject, with a new head if it is to have one."""
        self._offer: HeadOffer | None = None
        self._found: dict[str, Samples | None] = {"data": None, "validation": None}
        self._columns = ColumnNames([])
        self._problems = dict.fromkeys(["model", "data", "validation", "training", "rate"], "")
        self._typed: dict[str, str] = {}
        """The texts of the fields that only some files need, and that of the rate."""
        self._merged: list[str] = []
        self._stamps: object = None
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
            "max_length": self._set_max_length,
            "set": self._set,
            "type": self._type,
            "merge": lambda on: self._set_option("classes", self._merged if on else None),
            "amounts": self._take_as_amounts,
            "rate": self._set_rate,
            "start": self._start,
        }

    # Files

    def _choose(self, role: str, path: str) -> None:
        path = path.strip().strip('"')  # Windows copies a path with quotes
        if role == "data_dir":
            self._choices.data_dir = path
        elif role == "model":
            self._choices.model = str(path and (artifacts_around(as_path(path)) or path))
            self._choices.data_dir, self._choices.new_head = "", None
            self._choices.options.pop("tokenizer", None)  # it was another model's
        elif role == "validation":
            self._choices.validation = path and str(unpacked(as_path(path)))
            return self._check()
        else:
            kept = {name: x for name, x in self._choices.options.items() if name == "tokenizer"}
            self._choices.data, self._choices.options = path and str(unpacked(as_path(path))), kept
            self._typed = {name: text for name, text in self._typed.items() if name == "rate"}
            self._merged, self._choices.new_head = [], None
            self._read_columns()
            self._suggest_texts()
            return self._read_data()
        return self._read_model(suggesting=True)

    @property
    def _takes_texts(self) -> bool:
        subject = self._subject
        return bool(subject and self._columns.of_table and token_input(graph_of(subject).inputs))

    def _suggest_texts(self) -> None:
        choices, subject = self._choices, self._subject
        if not (subject and self._takes_texts):
            choices.options = {k: v for k, v in choices.options.items() if k not in TEXT_OPTIONS}
            return
        known = expected_schema(subject).text
        if not (
            choices.options.get("text")
            or (known and set(known.columns[:1]) & {*self._columns.names})
        ):
            with suppress(WorkbenchError):  # reading the data says the same
                found = suggested_columns(
                    str(choices.data), choices.options.get("encoding"), graph_of(subject)
                )
                choices.options = consistent(found | choices.options, "text")
        self._suggest_tokenizer()

    def _suggest_tokenizer(self) -> None:
        options, subject = self._choices.options, self._subject
        is_wanted = subject and options.get("text") and not expected_schema(subject).text
        if is_wanted and (near := tokenizer_near(str(self._choices.model))):
            options.setdefault("tokenizer", near)

    def _read_columns(self) -> None:
        self._columns, path = ColumnNames([]), self._choices.data
        if path and isinstance(path, str):
            with suppress(WorkbenchError):  # reading the data says the same
                self._columns = column_names(path, self._choices.options.get("encoding"))

    def _take_upload(self, role: str) -> None:
        if role != "model":
            self._choose(role, str(main_of(self._upload.finish())))
            return
        # Weights that were forgotten join their model, but a model never meets another's.
        folder, chosen = self._uploaded or (None, "")
        completes = chosen == self._choices.model and "is missing" in self._problems["model"]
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
        self._choices.data_dir = self._choices.validation = ""
        self._read_model()

    @contextmanager
    def _under(self, field: str) -> Iterator[None]:
        """Shows a refusal below that field."""
        self._problems[field] = ""
        try:
            yield
        except WorkbenchError as error:
            self._merged = merged_classes(str(error)) or self._merged
            self._problems[field] = in_the_forms_words(str(error))

    def _read_model(self, *, suggesting: bool = False) -> None:
        self._subject = None
        with self._under("model"):
            self._subject = self._choices.open_model() if self._choices.model else None
        if suggesting:
            self._suggest_texts()
        self._read_data()  # the model shapes the samples

    def _read_data(self) -> None:
        choices, subject = self._choices, self._subject
        self._tuned, self._offer, self._found["data"] = subject, None, None
        self._stamps = self._current_stamps()
        with self._under("data"):
            data = choices.open_data(subject) if choices.data else None
            if isinstance(subject, Model) and isinstance(data, Dataset) and is_labelled(data):
                self._offer = head_offer(
                    subject, with_own_classes(data) if subject.class_names else data
                )
                self._found["data"] = data
                self._tuned = choices.with_head(subject, self._offer)
                if self._tuned is not subject and subject.class_names:  # which numbered the labels
                    data = choices.open_data(self._tuned)
            self._found["data"] = data
            found = subject and input_of(graph_of(subject))
            if subject and found and isinstance(data, Dataset) and not data.text_format:
                fitted = with_inputs_aligned(data, expected_schema(subject), found[1])
                require_features(fitted.x, found[1], fitted.feature_names)
        self._check()

    def _check(self) -> None:
        """Finds what Start would refuse."""
        subject, data, self._found["validation"] = self._tuned, self._found["data"], None
        with self._under("validation"):
            if self._choices.validation and data is not None:
                self._found["validation"] = self._choices.open_validation(subject, data)
        with self._under("training"):
            if data is None or lacks_labels(data, subject) or self._problems["data"]:
                return
            if isinstance(subject, Model) and (made := self._choices.session(subject, data)):
                Runner(made[0], data)

    def _current_stamps(self) -> object:
        choices, stamps = self._choices, list[object]()
        for path in (choices.model, choices.data):
            with suppress(OSError, WorkbenchError):
                top = as_path(path) if path and isinstance(path, str) else None
                for file in [top, *top.rglob("*")] if top else ():
                    stamps.append((file, (status := file.stat()).st_size, status.st_mtime_ns))
        return stamps

    # Settings

    def _set_option(self, name: str, value: Any) -> None:
        options = {**self._choices.options, name: [] if value == _NO_LABEL else value}
        if name == "encoding":  # the columns get other names
            named = "label", "ignore", "categorical", "text", "answer"
            options = {k: v for k, v in options.items() if k not in named}
        unused = [*options.get("ignore", ()), options.get("label")]
        options["categorical"] = [x for x in options.get("categorical", ()) if x not in unused]
        given = {k: v for k, v in options.items() if _is_given(k, v) or (k != name and v is False)}
        self._choices.options = consistent(given, name)
        if name == "encoding":
            self._read_columns()
            self._suggest_texts()
        elif name == "text":
            self._suggest_tokenizer()
        self._read_data()

    def _set_max_length(self, text: str) -> None:
        self._typed["max_length"] = text
        with self._under("data"):
            most = typed_number("“Most tokens”", text, int, example="128") if text.strip() else None
        if not self._problems["data"]:
            self._set_option("max_length", most)

    def _take_as_amounts(self, on: bool) -> None:
        """The whole numbers that label texts are classes otherwise."""
        self._choices.options.pop("classes", None)
        self._choices.options |= {"classes": False} if on else {}
        self._read_data()

    def _set(self, name: str, value: Any) -> None:
        if value not in _SETTINGS[name]:
            raise unknown_name(name, value, map(str, _SETTINGS[name]))
        setattr(self._choices, name, value)
        if name in ("new_head", "photos"):
            self._read_data()
        elif name in ("loss", "trains"):
            self._check()

    def _type(self, name: str, text: str) -> None:
        self._typed[name], title = text, TYPED[name]
        value: Any = text.replace("\\t", "\t") if name == "delimiter" else text.strip()
        with self._under("data"):
            if value and name in _LISTS:
                value = [part.strip() for part in next(csv.reader([value], skipinitialspace=True))]
            elif value and name in _WHOLE:
                value = typed_number(f"“{title}”", text, int, example="1")
            elif value and name == "fill":
                value = typed_number(f"“{title}”", text, float, example="0")
        if not self._problems["data"]:
            self._set_option(_OPTION_OF.get(name, name), None if value == "" else value)

    def _set_rate(self, text: str) -> None:
        self._typed["rate"] = text
        with self._under("rate"):
            rate = typed_number(what := "The learning rate", text, float, example="0.001")
            self._choices.learning_rate = number(what, rate)
            del self._typed["rate"]

    def _start(self) -> None:
        # The user may have mended or changed a file meanwhile.
        if any(self._problems.values()) or self._stamps != self._current_stamps():
            self._read_columns()
            self._read_model()
        if any(self._problems.values()):
            raise ArgumentError("Mend what is marked in red above, and press Start again.")
        if self._tuned is None:
            raise ArgumentError("Choose a model first, or take one of the samples.")
        try:
            opened = self._choices.opened(self._tuned, self._found["data"], self._offer)
            self._start_dashboard(opened)
        except WorkbenchError as error:
            raise ArgumentError(in_the_forms_words(str(error))) from None

    # What it shows

    def _describe(self) -> Content:
        choices, subject, names = self._choices, self._subject, self._columns.names
        if len(names) > 2 * _COLUMNS_AT_EACH_END:  # where labels and ids are found
            names = names[:_COLUMNS_AT_EACH_END] + names[-_COLUMNS_AT_EACH_END:]
        data = self._found["data"] if isinstance(self._found["data"], Dataset) else None
        lacks_weights = "“Folder of its weights”" in self._problems["model"]
        named = fields_named_in(self._problems["data"])
        artifacts = subject is not None and not isinstance(subject, Model)
        automatic, rate, hint = "Automatic", choices.rate_for(data), ""
        if isinstance(subject, Model):
            scores = scores_per_sample(graph_of(subject)) if isinstance(data, ImageFiles) else None
            hint = _IMAGENET * may_expect_imagenet(data, expected_schema(subject), scores)
            with suppress(ModelError):  # which shows below the training's fields
                loss = fitting_loss(graph_of(self._tuned or subject), self._found["data"])
                automatic += f": {LOSSES[loss].lower()}"
        elif subject and choices.learning_rate is None:
            rate = subject.learning_rate
        return {
            "samples": [sample.title for sample in SAMPLES],
            "model": self._file("model", choices.model, subject),
            "data": self._file("data", choices.data, self._found["data"]),
            "validation": self._file("validation", choices.validation, self._found["validation"]),
            "data_dir": choices.data_dir if choices.data_dir or lacks_weights else None,
            "labelled": not lacks_labels(self._found["data"], subject),
            "texts": self._describe_texts(data) if self._takes_texts else None,
            "splits": not isinstance(self._found["data"], dict),
            "pictures": isinstance(data, Pictures),
            # The choice stays in sight while it is the cause of a problem.
            "photo_choices": list(PHOTOS)
            * bool(isinstance(data, ImageFiles) or PHOTOS[choices.photos]),
            "photo_hint": hint,
            "scaled": bool(data and data.scaling),
            "problem": self._problems["training"] or self._problems["rate"],
            "columns": names,
            "table": self._columns.of_table,
            "found_label": data.label_name if data else None,
            "row_numbers": data.provenance.conventions.get("row_numbers", []) if data else [],
            "options": choices.options,
            "encodings": [("", "Unicode"), *((k, f"{v} ({k})") for k, v in ENCODINGS.items())],
            "asks": [*choices.options, *named],
            "typed": [
                (
                    name,
                    title,
                    self._typed.get(name, ""),
                    name in self._typed or name in named,
                )
                for name, title in TYPED.items()
            ],
            "merge": choices.options.get("classes") == self._merged if self._merged else None,
            "no_label": _NO_LABEL,
            "parts": list(PARTS.items()),
            "artifacts": artifacts,
            "losses": [("", automatic), *LOSSES.items()],
            "optimizers": list(OPTIMIZERS),
            "percents": _SETTINGS["validation_percent"],
            "rate": self._typed.get("rate", f"{rate:g}"),
            **{name: getattr(choices, name) for name in _SETTINGS},
            "new_head": choices.replaces_head(self._offer),
            "head": self._offer and self._offer._asdict(),
        }

    def _describe_texts(self, data: Dataset | None) -> Content:
        """What the options leave open is as the model remembers it."""
        options, form = self._choices.options, data.text_format if data else None
        columns, answer = options.get("text", []), options.get("answer", "")
        if form and not columns:
            columns = list(form.columns)
            answer = columns.pop() if form.has_answers else ""
        return {
            "columns": columns,
            "answer": answer,
            "answerable": not (data and is_labelled(data)),
            "tokenizer": options.get("tokenizer", ""),
            "remembered": bool(self._subject and expected_schema(self._subject).text),
            "max_length": self._typed.get("max_length", ""),
            "numbers": bool(data and all(map(is_number, data.class_names or ["none"]))),
        }

    def _file(self, role: str, choice: str | Sample, found: object) -> Content:
        return {
            "path": "" if isinstance(choice, Sample) else choice,
            "sample": choice.title if isinstance(choice, Sample) else "",
            "summary": _summary(found)[:_LONGEST_SUMMARY],
            "problem": self._problems[role],
        }


def _is_given(option: str, value: object) -> bool:
    """For some options, False, 0 or an empty list is a choice."""
    if option in ("dayfirst", "header", "missing", "label") and value is not None:
        return value != "" and (option == "dayfirst" or value is not False)
    return bool(value)


def _summary(found: object) -> str:
    if isinstance(found, dict):
        return ", ".join(f"{name}: {array.shape}" for name, array in found.items())
    if (
        isinstance(found, Model) and len(repr(found)) > _LONGEST_SUMMARY
    ):  # as with a decoder's cache
        graph = graph_of(found)
        return f"Model({len(graph.nodes):,} nodes, {graph.parameter_count:,} parameters)"
    return "" if found is None else repr(found)
