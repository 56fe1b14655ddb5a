"""Takes a trainer through its data a batch at a time, for `fit` and for the runner."""

from collections.abc import Iterator, Sequence

import numpy as np

from workbench.arrays import Array
from workbench.checkpoints.snapshot import ListPlace, Position
from workbench.data.schema import Schema
from workbench.errors import ArgumentError, FeedError, whole_number
from workbench.interrupts import deferring_interrupts, followed_by
from workbench.model.feeds import Feeds
from workbench.training.loop.batches import (
    EXHAUSTED,
    Columns,
    Data,
    batch_size_for,
    batches_of,
)
from workbench.training.loop.evaluation import Metrics, checked_metrics, evaluate
from workbench.training.step.trainer import Trainer

_NO_LIST = ListPlace()


class Epochs:
    """The position lives in the trainer's state, so a restored snapshot continues exactly."""

    def __init__(
        self,
        trainer: Trainer,
        data: Data,
        batch_size: int | None,
        validation: Data | None,
        *,
        metrics: Metrics | None = None,
        shuffle: bool = True,
        resuming: Schema | None = None,
    ) -> None:
        """`resuming` is the schema of a checkpoint that is loaded before the first step."""
        self._trainer, self.shuffle = trainer, shuffle
        self._metrics = checked_metrics(metrics, trainer)
        if metrics and validation is None:
            raise ArgumentError(
                "metrics are taken on the validation data. Pass validation=... too."
            )
        self._given = data, list(validation) if isinstance(validation, Iterator) else validation
        self._read(
            resuming or trainer.state.schema, batch_size_for(trainer.objective, batch_size, data)
        )
        self._shuffled: tuple[object, Array] | None = None
        self._stream: Iterator[Feeds] | None = None
        self._upcoming: Feeds | None = None
        self._used_up = False
        """Whether the stream's upcoming batch has been trained on."""

    def _read(self, trained: Schema | None, batch_size: int) -> None:
        trainer, (data, validation) = self._trainer, self._given
        known = trainer.expecting(trained, "The checkpoint")
        batches = batches_of(data, trainer.objective, known, batch_size, learning=True)
        own = batches.schema if isinstance(batches, Columns) else None
        schema = own and known.completed_by(own)  # bare arrays leave none
        if validation is not None:
            validation = batches_of(validation, trainer.objective, schema or known, batch_size)
        self.batches, self._validation, self._size = batches, validation, batch_size
        self._read_for, self.schema = trained, schema

    def _follow_schema(self) -> None:
        """A checkpoint that was loaded meanwhile may want the data in another form."""
        trained = self._trainer.state.schema
        if trained is not self.schema and trained not in (self.schema, self._read_for):
            self._read(trained, self._size)

    def settle(self) -> None:
        """The parameters have learnt from this data, and so expect its like from now on."""
        if self.schema is not None:
            trainer = self._trainer
            trainer.state.schema = self.schema
            trainer.proposal = self.schema if trainer.proposal is self.schema else None

    def resize_batches(self, batch_size: int) -> None:
        """The epoch goes on where it is. Data that comes as batches stays as it is."""
        batch_size = whole_number("batch_size", batch_size, minimum=1)
        if isinstance(self.batches, Columns):
            batches = self.batches.resized(batch_size)
            if isinstance(self._validation, Columns):
                self._validation = self._validation.resized(batch_size)
            self.batches, self._size = batches, batch_size

    @property
    def batch_size(self) -> int | None:
        return self.batches.batch_size if isinstance(self.batches, Columns) else None

    def batches_in(self, epochs: int) -> int | None:
        """How many batches finish that many more epochs, if the data's length is known."""
        data = self.batches
        if isinstance(data, Sequence):
            return epochs * len(data) - self._batches_done(data)
        if not isinstance(data, Columns):
            return None
        first = len(range(self._position(data).samples_done, data.samples, data.batch_size))
        return first + (epochs - 1) * len(range(0, data.samples, data.batch_size))

    def step(self, *, update: bool = True) -> float:
        """Trains on the next batch, and closes the epoch if that was its last."""
        loss = self._train_on(self.next_batch(), update)
        self.close_if_due()
        return loss

    def next_batch(self) -> Feeds:
        """The one that `step` would train on."""
        self.close_if_due()  # which an interrupt may have left undone
        data, state = self.batches, self._trainer.state
        if isinstance(data, Columns):
            state.position = position = self._position(data)
            state.batch_size = data.batch_size
            rows = self._order(data)[position.samples_done :][: data.batch_size]
            batch, augment = data.rows(rows), data.augmenter
            return augment(batch, rows, state.seed, position.epoch) if augment else batch
        if isinstance(data, Sequence) and data:
            if not (done := self._batches_done(data)):
                state.position = Position(state.position.epoch)
            listed: Feeds = data[done]
            return listed
        if self._upcoming is None:
            self._stream, state.position = iter(data), Position(state.position.epoch)
            self._upcoming = next(self._stream, None)
        if self._upcoming is None:
            raise FeedError(EXHAUSTED)
        return self._upcoming

    def close_if_due(self) -> bool:
        """Validates and records an epoch whose batches are all done, if there is one."""
        self._follow_schema()
        data = self.batches
        if isinstance(data, Columns):
            due = self._position(data).samples_done >= data.samples
        elif isinstance(data, Sequence):
            due = 0 < len(data) <= self._batches_done(data)
        elif due := self._used_up:
            assert self._stream is not None
            self._upcoming, self._used_up = next(self._stream, None), False
            due = self._upcoming is None
        if due:
            self.close_epoch()
        return due

    def _position(self, data: Columns) -> Position:
        position = self._trainer.state.position
        if position.samples != data.samples:
            return Position(position.epoch, samples=data.samples)
        return position

    def _batches_done(self, data: Sequence[Feeds]) -> int:
        """As with arrays, a list of another length begins the epoch anew."""
        state = self._trainer.state
        done, batches = state.place_in_list
        has_begun = state.position.samples_done and not state.position.samples
        return done if has_begun and batches == len(data) else 0

    def _order(self, data: Columns) -> Array:
        state = self._trainer.state
        key = state.seed, state.position.epoch
        if self._shuffled is None or self._shuffled[0] != key:
            # Where the batch size could not be freed, the rows of a batch may belong together.
            groups = np.arange(data.samples).reshape(
                -1, self._trainer.objective.batch_axes.size or 1
            )
            if self.shuffle:
                groups = groups[np.random.default_rng(key).permutation(len(groups))]
            self._shuffled = key, groups.ravel()
        return self._shuffled[1]

    def _train_on(self, batch: Feeds, update: bool) -> float:
        trainer, state = self._trainer, self._trainer.state
        feeds = trainer.objective.signature.convert(batch)
        count, seen = trainer.objective.batch_axes.count(feeds), state.batches
        epoch, done, samples, loss_sum = state.position
        data, place = self.batches, _NO_LIST
        if isinstance(data, Sequence):
            place = ListPlace(self._batches_done(data) + 1, len(data))

        def train() -> float:
            if update:
                return trainer.step(feeds)
            trainer.train_step(feeds)
            return state.batch_loss

        def move_on() -> None:
            if state.batches > seen:
                total = loss_sum + count * state.batch_loss
                state.position = Position(epoch, done + count, samples, total)
                state.place_in_list, self._used_up = place, True
                self.settle()

        return followed_by(train, move_on)

    def close_epoch(self) -> None:
        self._trainer.update_if_pending()
        state = self._trainer.state
        epoch, done, _, loss_sum = state.position
        metrics = {"epoch": epoch + 1, "step": len(state.losses), "loss": loss_sum / done}
        if self._validation is not None:
            results = evaluate(self._trainer, self._validation, self._metrics)
            metrics.update((f"val_{name}", value) for name, value in results.items())
        with deferring_interrupts():
            state.position = Position(epoch + 1)
            state.metrics.append(metrics)
