"""Quantises a model in each way, measures the results alike, and trains the one that is chosen."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat
from typing import Any, Literal, NamedTuple

from workbench.analysis.cancellable import Cancellable, awaiting, set_aside
from workbench.analysis.diagnosis.differences import distance
from workbench.analysis.nodes.costs import example_feeds
from workbench.analysis.probe import Probe
from workbench.analysis.quantization.layers import LayerError, layer_errors
from workbench.analysis.samples import Samples
from workbench.analysis.scoring import Score, Scorer
from workbench.arrays import Array
from workbench.data.alignment import has_raw_samples
from workbench.data.owners import graph_of
from workbench.display.tables import Table
from workbench.errors import ArgumentError, ModelError
from workbench.limits import format_bytes
from workbench.model.calibration import calibration_batches
from workbench.model.model import Model
from workbench.training.io.exporting import exported
from workbench.training.loop.batches import Data
from workbench.training.loop.epochs import Epochs
from workbench.training.losses.choice import fitting_loss
from workbench.training.losses.terms import LossChoice
from workbench.training.optimizers import AdamW
from workbench.training.schedules import Cosine
from workbench.training.session import TrainingSession
from workbench.training.step.supervised import Supervised
from workbench.training.step.trainer import trainer_of
from workbench.transforms.quantization.quantizing import require_quantizable

ORIGINAL = "original"
LEARNING_RATE = 3e-4
_BATCH, _TIMINGS, _LAYERS, _RANK = 16, 5, 5, 4


class Scheme(NamedTuple):
    kind: Literal["int8", "int4", "float16"]
    is_calibrated: bool

    @property
    def is_packed(self) -> bool:
        """Then its weights stay frozen, and adapters train."""
        return self.kind != "float16" and not self.is_calibrated


SCHEMES = {
    "float16": Scheme("float16", False),
    "int8-dynamic": Scheme("int8", False),
    "int8-static": Scheme("int8", True),
    "int4-blocks": Scheme("int4", False),
    "int4-static": Scheme("int4", True),
}


class Candidate(NamedTuple):
    name: str
    model: Model | None = None
    problem: str = ""
    """Why there is no model."""
    size: int = 0
    """Of its file, in bytes."""
    seconds: float = 0.0
    """For one batch."""
    error: float = 0.0
    """Of its output for that batch, relative to the original's."""
    score: Score | None = None
    layers: Sequence[LayerError] = ()


class Candidates(Table[Candidate]):
    headings = ("Model", "Size", "Accuracy", "Loss", "Output error", "Time")
    numeric_columns = 5

    def _cells(self, row: Candidate) -> tuple[str, ...]:
        return cells_of(row)

    def footer(self) -> str:
        return "\n".join(f"{row.name}: {row.problem}" for row in self.rows if row.problem)


def cells_of(row: Candidate) -> tuple[str, ...]:
    if row.model is None:
        return row.name, *"-----"
    loss, accuracy = row.score or (None, None)
    return (
        row.name,
        format_bytes(row.size),
        "-" if accuracy is None else f"{accuracy:.1%}",
        "-" if loss is None else f"{loss:#.4g}",
        "-" if row.name == ORIGINAL else f"{row.error:.2%}",
        f"{1000 * row.seconds:,.2f} ms",
    )


class Trial:
    """`data` calibrates and trains. Scores are taken on all of `validation`, or else of `data`."""

    def __init__(
        self,
        model: Model,
        data: Data | None,
        validation: Data | None = None,
        *,
        labelled: bool,
        loss: LossChoice | Literal["fitting"] = "fitting",
        keep_float: Iterable[str] = (),
    ) -> None:
        self._model, self._data, self._labelled = model, data, labelled
        self._seen, self._kept = data if validation is None else validation, list(keep_float)
        require_quantizable(graph_of(model), self._kept)
        if loss == "fitting":
            loss = fitting_loss(graph_of(model), self._seen) if labelled else None
        self._loss = loss

    @classmethod
    def of_session(
        cls, session: TrainingSession, data: Any, validation: Any, keep_float: Iterable[str]
    ) -> "Trial":
        """Of its present parameters, with its loss."""
        trainer = trainer_of(session)
        data = None if isinstance(data, Iterator) else data  # whose batches are meant for training
        seen = validation if data is None else data
        with trainer.lock:  # Arrays are scaled already, so the model must not do it again.
            is_raw = seen is None or has_raw_samples(seen[0] if isinstance(seen, tuple) else seen)
            model = exported(trainer, takes_raw=is_raw)
        loss = trainer.objective.choice if isinstance(trainer.objective, Supervised) else "fitting"
        labelled = seen is not None
        return cls(model, data, validation, labelled=labelled, loss=loss, keep_float=keep_float)

    @cached_property
    def batch(self) -> Mapping[str, Array]:
        """On which time and errors are measured. It is made up if there is no data."""
        graph = graph_of(self._model)
        if self._seen is None:
            return example_feeds(graph)
        return calibration_batches(graph, self._seen, _BATCH)[0]

    @property
    def batch_size(self) -> int:
        return graph_of(self._model).batch_axes.count(self.batch)

    def candidates(self, names: Iterable[str] = SCHEMES) -> Iterator[Candidate | None]:
        """The original first. None wherever the caller can give up."""
        yield (yield from self._measured(ORIGINAL, self._model))
        for name in names:
            try:
                model = yield from awaiting(set_aside(partial(self._quantized, SCHEMES[name])))
                yield (yield from self._measured(name, model))
            except ModelError as error:
                yield Candidate(name, problem=str(error))

    def training(
        self, candidate: Candidate, epochs: int, rate: float = LEARNING_RATE
    ) -> Iterator[float | Candidate | None]:
        """Yields the share of the steps that are done, and at last a further candidate."""
        model, scheme = candidate.model, SCHEMES.get(candidate.name)
        if model is None or scheme is None:
            raise ArgumentError("Choose a quantised model that has not been trained yet.")
        if self._data is None or not self._labelled:
            raise ArgumentError("Training needs data with labels.")
        if scheme.is_packed:
            with suppress(ModelError):  # without a matrix, its remaining floats train
                model = model.with_lora(_RANK)
        steps = self._epochs(self._session(model, trainable=[])).batches_in(epochs)
        if steps is None:
            raise ArgumentError("Training here needs data of a known length, such as a list.")
        # A rate that falls to zero lets the weights settle on their levels.
        session = self._session(model, optimizer=AdamW(lr=rate), schedule=Cosine(steps))
        loop = self._epochs(session)
        with session:
            for step in range(steps):
                yield step / steps
                loop.step()
            trained = exported(trainer_of(session), takes_raw=False)
        yield (yield from self._measured(f"{candidate.name}, trained", trained))

    def _session(self, model: Model, **settings: Any) -> TrainingSession:
        return TrainingSession(model, loss=self._loss, **settings)

    def _epochs(self, session: TrainingSession) -> Epochs:
        assert self._data is not None
        return Epochs(trainer_of(session), self._data, None, None)

    def _quantized(self, scheme: Scheme) -> Model:
        if scheme.is_calibrated and self._data is None:
            raise ModelError("It needs data to calibrate on.")
        data = self._data if scheme.is_calibrated else None
        return self._model.quantize(scheme.kind, data=data, keep_float=self._kept)

    def _measured(self, name: str, model: Model) -> Cancellable[Candidate]:
        original, batch = Probe(self._model), self.batch
        run = partial(model.run, batch, original.output)
        (output,), (expected,) = run().values(), original.values(batch, original.output).values()
        seconds = min(repeat(run, number=1, repeat=_TIMINGS))
        yield
        layers: list[LayerError] = []
        if name in SCHEMES:  # after training, a layer differs from the original on purpose
            layers = (yield from layer_errors(original, Probe(model), batch))[:_LAYERS]
        score = yield from self._score(model)
        model.close()
        error = distance(expected, output)[0]
        return Candidate(name, model, "", _file_size(model), seconds, error, score, layers)

    def _score(self, model: Model) -> Cancellable[Score | None]:
        if self._seen is None or not self._labelled:
            return None
        score = None
        with self._session(model, trainable=[]) as session:
            probe = Probe(session)
            scorer = Scorer(probe, Samples(probe, self._seen), self._seen)
            for score in scorer.tallying(trainer_of(session).state.values):  # noqa: B007
                yield
        return score


def _file_size(model: Model) -> int:
    with TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.onnx"))
        return path.stat().st_size
