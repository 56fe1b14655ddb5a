"""What the Open form's fields stand for: as objects, and as lines of Python."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from workbench import nn
from workbench.analysis.probe import Subject
from workbench.arrays import Array
from workbench.data import fashion_mnist, load, spirals
from workbench.data.dataset import Dataset, is_labelled, with_fields
from workbench.data.owners import expected_schema, graph_of
from workbench.data.pictures import Pictures
from workbench.data.schema import Schema
from workbench.data.text.texts import has_words
from workbench.engine.support import unsupported_nodes
from workbench.errors import ModelError
from workbench.graph.nodes import values_read
from workbench.model.model import Model
from workbench.model.model import load as load_model
from workbench.training.losses.choice import FINE_TUNING_RATE, fitting_loss, scores_per_sample
from workbench.training.optimizers import OPTIMIZERS
from workbench.training.session import TrainingSession
from workbench.transforms.head.last_layer import find_head
from workbench.widgets.echo.panel import as_arguments
from workbench.widgets.shared.subjects import (
    lacks_labels,
    open_subject,
    read_for,
)

Samples: TypeAlias = Dataset | dict[str, Array]

LOSSES = {
    "cross_entropy": "Cross-entropy",
    "bce_with_logits": "Binary cross-entropy",
    "next_token": "Next token",
    "mse": "Mean squared error",
    "l1": "Mean absolute error",
    "huber": "Huber",
}
ENCODINGS = {
    "cp1252": "Western European",
    "cp1250": "Central European",
    "cp1251": "Cyrillic",
    "cp1253": "Greek",
    "cp1254": "Turkish",
    "cp1255": "Hebrew",
    "cp1256": "Arabic",
    "cp1257": "Baltic",
    "cp874": "Thai",
    "gb18030": "Simplified Chinese",
    "cp950": "Traditional Chinese",
    "cp932": "Japanese",
    "cp949": "Korean",
    "mac_roman": "Western European, old Mac",
}
LORA_RANK = 8
PARTS = {"all": "All weights", "head": "The last layer", "lora": "LoRA adapters"}
PHOTOS: dict[str, dict[str, Any]] = {
    "Automatic": {},
    "As for ImageNet": {"preset": "imagenet"},
    "Cropped to fit": {"crop": 1},
    "Stretched to fit": {"crop": 0},
}
"""The options of `workbench.data.load` for each."""


class Sample(NamedTuple):
    """Bundled data, with a perceptron that suits it."""

    title: str
    sizes: tuple[int, ...]
    data: Callable[[], tuple[Dataset, Dataset]]
    data_code: str

    def model(self) -> Model:
        layers = [layer for size in self.sizes[1:] for layer in (nn.Dense(size), nn.ReLU())]
        return nn.sequential(self.sizes[:1], layers[:-1])

    @property
    def model_code(self) -> str:
        layers = ", wb.nn.ReLU(), ".join(f"wb.nn.Dense({size})" for size in self.sizes[1:])
        return f"wb.nn.sequential({self.sizes[:1]}, [{layers}])"


SAMPLES = [
    Sample("Fashion-MNIST", (784, 128, 10), fashion_mnist, "wb.data.fashion_mnist()"),
    Sample("Spirals", (2, 32, 32, 3), lambda: spirals().split(0.8), "wb.data.spirals().split(0.8)"),
]


class Opened(NamedTuple):
    subject: Subject
    data: Samples | None
    validation: Samples | None
    code: str


@dataclass
class Choices:
    model: str | Sample = ""
    data: str | Sample = ""
    options: dict[str, Any] = field(default_factory=dict)
    """For `workbench.data.load`."""
    data_dir: str = ""
    validation: str = ""
    """A second file, in place of a share of the data."""
    validation_percent: int = 20
    new_head: bool | None = None
    """None for what is advised."""
    trains: str = "all"
    scale: bool = False
    augment: bool = False
    loss: str = ""
    """Empty for the one that fits."""
    optimizer: str = "AdamW"
    learning_rate: float | None = None

    def rate_for(self, data: Samples | None) -> float:
        tunes_all = isinstance(data, Dataset) and data.text_format and self.trains == "all"
        default = FINE_TUNING_RATE if tunes_all else OPTIMIZERS[self.optimizer]().lr
        return default if self.learning_rate is None else self.learning_rate

    @property
    def photos(self) -> str:
        chosen = {name: x for name, x in self.options.items() if name in ("preset", "crop")}
        return next(title for title, options in PHOTOS.items() if options == chosen)

    @photos.setter
    def photos(self, title: str) -> None:
        others = {name: x for name, x in self.options.items() if name not in PHOTOS[self.photos]}
        self.options = others | PHOTOS[title]

    def open_model(self) -> Subject:
        if isinstance(self.model, Sample):
            return self.model.model()
        if self.data_dir:
            return load_model(self.model, data_dir=self.data_dir)
        return open_subject(self.model)

    def open_data(self, subject: Subject | None) -> Samples:
        if isinstance(self.data, Sample):
            return self.data.data()[0]
        return read_for(subject, self.data, **self.options)

    def open_validation(self, subject: Subject | None, data: Samples) -> Samples:
        if not isinstance(data, Dataset):
            return read_for(subject, self.validation, **self.options)
        return load(self.validation, like=data, **self._validation_options)

    @property
    def _validation_options(self) -> dict[str, Any]:
        """The columns and the classes follow from the training data."""
        shared = ("encoding", "missing", "header", "sheet", "label")
        is_alike = Path(self.validation).suffix.lower() == Path(str(self.data)).suffix.lower()
        return {name: x for name, x in self.options.items() if name in shared and is_alike}

    def with_head(self, model: Model, offer: HeadOffer | None) -> Model:
        if offer and self.replaces_head(offer):
            return model.replace_head(offer.classes, per_token=offer.per_token)
        return model

    def replaces_head(self, offer: HeadOffer | None) -> bool:
        return offer is not None and (offer.advised if self.new_head is None else self.new_head)

    def opened(self, subject: Subject, whole: Samples | None, offer: HeadOffer | None) -> Opened:
        """Given the results of `with_head`, and of `open_data` for that."""
        name = "model" if isinstance(subject, Model) else "session"
        data, validation, data_lines = self._parts(subject, whole, name)
        if self.augment and isinstance(data, Pictures) and is_labelled(data):
            data, data_lines = data.augmented(), [*data_lines, "data = data.augmented()"]
        head = offer.code if offer and self.replaces_head(offer) else ""
        lines = [f"{name} = {self._model_code(subject)}{head}", *data_lines]
        if not isinstance(subject, Model):
            if self.learning_rate is not None:
                subject.learning_rate = self.learning_rate
                lines.append(f"session.learning_rate = {self.learning_rate!r}")
        elif not lacks_labels(data, subject) and (made := self.session(subject, data)):
            subject, name = made[0], "session"
            lines.append(f"session = {made[1]}")
        given = {name: subject, "data": data, "validation": validation}
        arguments = ", ".join(word for word, value in given.items() if value is not None)
        code = "\n".join([*lines, f"bench = wb.Workbench({arguments})"])
        return Opened(subject, data, validation, code)

    def session(self, model: Model, data: Samples | None) -> tuple[TrainingSession, str] | None:
        """With its line of Python."""
        loss, code = self.loss or fitting_loss(graph_of(model), data), "model"
        if self.trains == "lora":
            model, code = model.with_lora(LORA_RANK), f"model.with_lora({LORA_RANK})"
        trainable = _last_layer(model) if self.trains == "head" else None
        try:
            optimizer = OPTIMIZERS[self.optimizer](lr=(rate := self.rate_for(data)))
            session = TrainingSession(model, loss=loss, optimizer=optimizer, trainable=trainable)
        except ModelError:
            if self.loss and not unsupported_nodes(graph_of(model).ir):
                raise
            return None  # it can still be looked at, and the dashboard tells why it cannot train
        code += f", loss={loss!r}, optimizer=wb.{self.optimizer}(lr={rate!r})"
        return (
            session,
            f"wb.TrainingSession({code}{f', trainable={trainable!r}' * bool(trainable)})",
        )

    def _model_code(self, subject: Subject) -> str:
        if isinstance(self.model, Sample):
            return self.model.model_code
        opener = "load" if isinstance(subject, Model) else "TrainingSession.from_artifacts"
        return f"wb.{opener}({self.model!r}{f', data_dir={self.data_dir!r}' * bool(self.data_dir)})"

    def _parts(
        self, subject: Subject, whole: Samples | None, model_name: str
    ) -> tuple[Samples | None, Samples | None, list[str]]:
        if isinstance(self.data, Sample):
            return *self.data.data(), [f"data, validation = {self.data.data_code}"]
        if whole is None:
            return None, None, []
        if not isinstance(whole, Dataset):  # the dashboard reads such files itself
            held_out = self.open_validation(subject, whole) if self.validation else None
            paths = {"data": self.data, "validation": self.validation}
            lines = [f"{name} = {path!r}" for name, path in paths.items() if path]
            return whole, held_out, [f"# Read with {self.options}"] * bool(self.options) + lines
        is_named = is_labelled(whole) or whole.text_format  # texts have no label unless it is named
        given = self.options if is_named else {**self.options, "label": []}
        options = "".join(f", {name}={value!r}" for name, value in given.items())
        code = f"wb.data.load({self.data!r}, model={model_name}{options})"
        scale = self.scale and not (whole.scaling or whole.text_format)  # a preset may have done it
        if self.validation_percent and not (lacks_labels(whole, subject) or self.validation):
            fraction = (100 - self.validation_percent) / 100
            code = f"data, validation = {code}.split({fraction}{', scale=True' * scale})"
            return *whole.split(fraction, scale=scale), [code]
        lines = [f"data = {code}{'.standardized()' * scale}"]
        whole = whole.standardized() if scale else whole
        if not self.validation:
            return whole, None, lines
        arguments = as_arguments(self.validation, **self._validation_options)
        lines.append(f"validation = wb.data.load({arguments}, like=data)")
        return whole, self.open_validation(subject, whole), lines


class HeadOffer(NamedTuple):
    classes: int
    reason: str
    advised: bool
    """Not where the data merely lacks some of the classes that the model knows."""
    per_token: bool = False

    @property
    def code(self) -> str:
        return f".replace_head({self.classes}{', per_token=True' * self.per_token})"


def with_own_classes(data: Dataset) -> Dataset:
    """Without the model's classes of which it has no sample. Only their names count here."""
    if not data.class_names or not (data.y.ndim == 1 or has_words(data)):
        return data
    used = np.isin(np.arange(len(data.class_names)), data.y)
    return with_fields(data, class_names=list(compress(data.class_names, used)))


def head_offer(model: Model, data: Dataset) -> HeadOffer | None:
    """None if the model's last layer suits it."""
    scores, known, names = scores_per_sample(graph_of(model)), model.class_names, data.class_names
    per_token = has_words(data)
    if data.text_format and not find_head(graph_of(model).ir):
        count = len(names) if names else data.y[0].size
        wanted = f"{count} classes" if names else "amounts"
        return HeadOffer(
            count, f"The model gives features, and the data has {wanted}.", True, per_token
        )
    if per_token:
        scores = scores and scores[1:]
    elif data.y.ndim != 1 or data.y.dtype.kind not in "iu" or (scores == () and not names):
        return None
    if not names and data.y.min() != 0:  # names, not class numbers, unless that box is ticked
        return None
    count = len(names) if names else int(data.y.max()) + 1
    outputs = 2 if scores == () else scores[0] if scores and len(scores) == 1 else None
    if names and known:
        if new := expected_schema(model).new_among(Schema.of(data).classes):
            reason = f"The model does not know {len(new)} of the data's {count} classes."
            return HeadOffer(count, reason, True, per_token)
        reason = f"The data has only {count} of the model's {len(known)} classes."
        return HeadOffer(count, reason, False, per_token) if count < len(known) else None
    if count == outputs or not (names or outputs) or (known and all(map(str.isdigit, known))):
        return None
    has = f"scores {outputs} classes" if isinstance(outputs, int) else "gives features"
    reason = f"The model {has}, and the data has {count} classes."
    return HeadOffer(count, reason, count > 1, per_token)


def _last_layer(model: Model) -> list[str]:
    """The last matrix or kernel, and the weights that come after it."""
    graph, names = graph_of(model), list[str]()
    for node in reversed(graph.needed_for([graph.classifier.scores])[0]):
        own = [x.name or "" for x in values_read(node) if x.name in graph.trained_by_default]
        names += own
        if any(sum(size > 1 for size in graph.parameters[name].shape) > 1 for name in own):
            break
        if own and node.op_type in ("Conv", "Gemm", "MatMul"):
            break
    return names
