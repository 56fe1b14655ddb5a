"""The loop behind `TrainingSession.fit`."""

from collections.abc import Iterator
from typing import Any

from workbench.errors import ArgumentError, whole_number
from workbench.training.batches import Data
from workbench.training.epochs import Epochs
from workbench.training.history import History
from workbench.training.trainer import Trainer


def fit(
    trainer: Trainer,
    data: Data,
    epochs: int,
    batch_size: int,
    validation: Data | None,
    progress: bool,
) -> History:
    if whole_number("epochs", epochs, minimum=1) > 1 and isinstance(data, Iterator):
        raise ArgumentError(
            f"A generator can be used only once, but epochs is {epochs}. Pass a list of feeds."
        )
    with trainer.turns.for_loop():
        loop = Epochs(trainer, data, batch_size, validation)
        total = loop.steps_in(epochs)
        first_step, first_epoch = len(trainer.state.losses), len(trainer.state.metrics)

    with _progress_bar(total, shown=progress) as bar:
        finished = 0
        while finished < epochs:
            with trainer.turns.for_loop():
                loss = loop.step()
                closed = not trainer.state.position.samples_done
                metrics = trainer.state.metrics[-1] if closed else {"loss": loss}
            finished += closed
            if bar.update() or closed:
                bar.set_description(f"Epoch {min(finished + 1, epochs)}/{epochs}", refresh=False)
                shown = {k: f"{v:.4g}" for k, v in metrics.items() if k not in ("epoch", "step")}
                bar.set_postfix(shown, refresh=False)

    with trainer.turns.for_loop():
        return History(
            trainer.state.losses[first_step:], trainer.state.metrics[first_epoch:], first_step
        )


def _progress_bar(total: int | None, *, shown: bool) -> Any:
    from tqdm.auto import tqdm  # looks for Jupyter, so not at import time

    return tqdm(total=total, unit="step", desc="Epoch 1", disable=not shown)
