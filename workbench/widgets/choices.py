"""What the Open form's fields stand for: as objects, and as lines of Python."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench import nn
from workbench.analysis.probe import Subject
from workbench.data import Dataset, fashion_mnist, load, spirals
from workbench.engine.support import unsupported_nodes
from workbench.errors import ModelError
from workbench.model.model import Model
from workbench.training.loss_choice import fitting_loss
from workbench.training.optimizers import SGD, Adagrad, Adam, AdamW, RMSprop
from workbench.training.session import TrainingSession
from workbench.widgets.subjects import lacks_labels, open_subject, require_trainable

OPTIMIZERS = {kind.__name__: kind for kind in (AdamW, Adam, SGD, RMSprop, Adagrad)}
LOSSES = {
    "cross_entropy": "Cross-entropy",
    "bce_with_logits": "Binary cross-entropy",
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
    data: Dataset | None
    validation: Dataset | None
    code: str


@dataclass
class Choices:
    model: str | Sample = ""
    data: str | Sample = ""
    options: dict[str, Any] = field(default_factory=dict)
    """For `workbench.data.load`."""
    validation_percent: int = 20
    scale: bool = False
    loss: str = ""
    """Empty for the one that fits."""
    optimizer: str = "AdamW"
    learning_rate: float | None = None

    @property
    def rate(self) -> float:
        default = OPTIMIZERS[self.optimizer]().lr
        return default if self.learning_rate is None else self.learning_rate

    def open_model(self) -> Subject:
        return self.model.model() if isinstance(self.model, Sample) else open_subject(self.model)

    def open_data(self, subject: Subject | None) -> Dataset:
        if isinstance(self.data, Sample):
            return self.data.data()[0]
        return load(self.data, model=subject, **self.options)

    def opened(self, subject: Subject, whole: Dataset | None) -> Opened:
        """Given the results of `open_model` and `open_data`."""
        name = "model" if isinstance(subject, Model) else "session"
        data, validation, data_lines = self._parts(whole, name)
        lines = [f"{name} = {self._model_code(subject)}", *data_lines]
        loss = self.loss or fitting_loss(subject._graph, data)
        if not isinstance(subject, Model):
            if self.learning_rate is not None:
                subject.learning_rate = self.learning_rate
                lines.append(f"session.learning_rate = {self.learning_rate!r}")
        elif not lacks_labels(data) and (session := self._session(subject, loss)):
            optimizer = f"wb.{self.optimizer}(lr={self.rate!r})"
            lines.append(
                f"session = wb.TrainingSession(model, loss={loss!r}, optimizer={optimizer})"
            )
            subject, name = session, "session"
        given = {name: subject, "data": data, "validation": validation}
        arguments = ", ".join(word for word, value in given.items() if value is not None)
        code = "\n".join([*lines, f"bench = wb.Workbench({arguments})"])
        return Opened(subject, data, validation, code)

    def _session(self, model: Model, loss: str) -> TrainingSession | None:
        try:
            require_trainable(model)
            optimizer = OPTIMIZERS[self.optimizer](lr=self.rate)
            return TrainingSession(model, loss=loss, optimizer=optimizer)
        except ModelError:
            if self.loss and not unsupported_nodes(model._graph.ir):
                raise
            return None  # it can still be looked at, and the dashboard tells why it cannot train

    def _model_code(self, subject: Subject) -> str:
        if isinstance(self.model, Sample):
            return self.model.model_code
        opener = "load" if isinstance(subject, Model) else "TrainingSession.from_artifacts"
        return f"wb.{opener}({self.model!r})"

    def _parts(
        self, whole: Dataset | None, model_name: str
    ) -> tuple[Dataset | None, Dataset | None, list[str]]:
        if isinstance(self.data, Sample):
            return *self.data.data(), [f"data, validation = {self.data.data_code}"]
        if whole is None:
            return None, None, []
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        code = f"wb.data.load({self.data!r}, model={model_name}{options})"
        if self.validation_percent:
            fraction = (100 - self.validation_percent) / 100
            code = f"data, validation = {code}.split({fraction}{', scale=True' * self.scale})"
            return *whole.split(fraction, scale=self.scale), [code]
        code = f"data = {code}{'.standardized()' * self.scale}"
        return whole.standardized() if self.scale else whole, None, [code]
