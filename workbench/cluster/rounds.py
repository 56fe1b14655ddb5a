"""The client's part of data-parallel training. All state is the session's, between any rounds."""

from __future__ import annotations

import math
from array import array
from collections.abc import Sequence
from concurrent.futures import CancelledError
from typing import Any

import numpy as np
from distributed import Client, Future, KilledWorker

from workbench.arrays import FLOAT32, Array
from workbench.checkpoints.snapshot import Position
from workbench.cluster.parcels import Parcel
from workbench.cluster.participants import (
    Contribution,
    Participant,
    Round,
    ShardStep,
    get_shared,
    load_shared,
    update_counts,
)
from workbench.cluster.shards import Shard, Timetable
from workbench.errors import ClusterError, NonFiniteError
from workbench.interrupts import deferring_interrupts
from workbench.training.loop.epochs import Epochs
from workbench.training.session import TrainingSession
from workbench.training.step.trainer import trainer_of


class Rounds:
    """Stands in for the `Epochs` whose validation it uses, with a round for each batch."""

    def __init__(
        self,
        client: Client,
        session: TrainingSession,
        epochs: Epochs,
        shards: Sequence[Shard],
        local_steps: int | None,
    ) -> None:
        self._client, self._session, self._epochs, self._shards = client, session, epochs, shards
        self._trainer = trainer_of(session)
        sizes = [len(shard.rows) for shard in shards]
        self._samples, accumulate = sum(sizes), self._trainer.state.recipe.accumulate
        self._timetable = Timetable(sizes, shards[0].columns.batch_size, accumulate)
        self._local_steps = local_steps or self._timetable.steps
        self._participants: list[Future[Participant]] = []
        self._as_left: object = None
        self.losses = [array("f") for _ in shards]
        """Of each participant at each step, or NaN where it sat out."""

    def batches_in(self, epochs: int) -> int:
        steps, first = self._timetable.steps, self._place()[1]
        whole = len(range(0, steps, self._local_steps))
        return len(range(first, steps, self._local_steps)) + (epochs - 1) * whole

    def close_if_due(self) -> bool:
        if due := self._place()[0].samples_done >= self._samples:
            self._epochs.close_epoch()
        return due

    def step(self) -> float:
        self._trainer.update_if_pending()
        if self._as_left != self._fingerprint():
            self._enlist()
        position, first = self._place()
        count = min(self._local_steps, self._timetable.steps - first)
        state = self._trainer.state
        rates = [state.recipe.rate_at(len(state.losses) + offset) for offset in range(count)]
        round_ = Round(
            get_shared(self._trainer),
            position.epoch,
            len(state.losses),
            state.batches,
            update_counts(state),
            [self._steps_of(shard, first, rates) for shard in range(len(self._shards))],
        )
        loss = self._commit(round_, self._play(round_), position, rates)
        self.close_if_due()
        return loss

    def release(self) -> None:
        while self._participants:
            self._participants.pop().release()

    def _place(self) -> tuple[Position, int]:
        """With the epoch's next step. An epoch that began in another way starts anew."""
        position = self._trainer.state.position
        step = self._timetable.step_after(position.samples_done)
        if position.samples != self._samples or step is None:
            return Position(position.epoch, samples=self._samples), 0
        return position, step

    def _steps_of(self, shard: int, first: int, rates: Sequence[float]) -> list[ShardStep]:
        steps = (
            ShardStep(i, x, self._timetable.batches(shard, first + i)) for i, x in enumerate(rates)
        )
        return [step for step in steps if step.batches]

    def _fingerprint(self) -> object:
        """Changes when a callback freezes, swaps the optimizer, or sets what does not travel."""
        return self._trainer.state, self._trainer.state.parameters.version

    def _enlist(self) -> None:
        self.release()
        graph, workers = self._trainer.graph, sorted(self._client.nthreads().items())
        seats = sorted((seat, address) for address, threads in workers for seat in range(threads))
        session = Parcel(self._session, graph)
        for index, shard in enumerate(self._shards):
            samples, augmenter = Parcel(shard.read(), graph), Parcel(shard.columns.augmenter, graph)
            arguments = index, session, samples, self._epochs.shuffle, augmenter
            home = {"workers": [seats[index % len(seats)][1]]} if seats else {}
            self._participants.append(
                self._client.submit(
                    Participant, *arguments, pure=False, allow_other_workers=bool(home), **home
                )
            )

    def _play(self, round_: Round) -> dict[int, Contribution]:
        active = [index for index, steps in enumerate(round_.steps) if steps]
        participants = [self._participants[index] for index in active]
        futures = self._client.map(Participant.take_part, participants, pure=False, round_=round_)
        try:
            return dict(zip(active, self._client.gather(futures), strict=True))
        except NonFiniteError as error:
            index = next(i for i, x in zip(active, futures, strict=True) if x.status == "error")
            finding = f"On shard {self._shards[index].name!r}: {error.finding}"
            raise NonFiniteError(finding, error.cause, error.advice, error.node) from None
        except (KilledWorker, CancelledError) as error:
            raise ClusterError(
                f"The cluster could not finish a round ({type(error).__name__}). The session holds "
                "all earlier rounds; see that the workers run and have memory, and call fit again."
            ) from error
        finally:
            for future in futures:
                future.release()

    def _commit(
        self, round_: Round, parts: dict[int, Contribution], start: Position, rates: list[float]
    ) -> float:
        samples = np.zeros((len(self._shards), len(rates)))
        losses = np.full(samples.shape, math.nan)
        for index, part in parts.items():
            for step, loss in zip(round_.steps[index], part.losses, strict=True):
                samples[index, step.offset] = sum(map(len, step.batches))
                losses[index, step.offset] = loss
        sums = np.nansum(samples * losses, axis=0)
        buffer = _mean([part.buffer for part in parts.values()], samples.sum(1)[list(parts)])

        state = self._trainer.state
        if self._trainer.hooks:
            self._trainer.hooks.before_step()
        with deferring_interrupts():
            load_shared(self._trainer, buffer)
            steps = len(rates)
            state.optimizer_state.write({n: x + steps for n, x in update_counts(state).items()})
            batches = state.batches + steps * state.recipe.accumulate
            state.progress.write({"steps": len(state.losses) + steps, "batches": batches})
            state.rates.extend(rates)
            state.losses.extend(sums / samples.sum(0))
            for record, own in zip(self.losses, losses, strict=True):
                record.extend(own)
            self._epochs.settle()
            state.batch_size = self._shards[0].columns.batch_size
            state.position = start._replace(
                samples_done=start.samples_done + int(samples.sum()),
                loss_sum=start.loss_sum + float(sums.sum()),
            )
            self._as_left = self._fingerprint()
        return float(sums.sum() / samples.sum())


def _mean(buffers: Sequence[Array], weights: Any) -> Array:
    """In double precision and in the shards' order, so that equal values stay as they are."""
    total = np.zeros(len(buffers[0]))
    for buffer, weight in zip(buffers, weights, strict=True):
        total += np.multiply(buffer, weight, dtype=np.float64)
    return (total / sum(weights)).astype(FLOAT32)
