"""How good a session's parameters are right now, at a bounded cost."""

import hashlib
from typing import NamedTuple

import numpy as np

from workbench.analysis.progress import between_steps
from workbench.model.feeds import Feeds
from workbench.training.batches import Columns, Data, batches_of
from workbench.training.objective import sample_count
from workbench.training.session import TrainingSession

MAX_SAMPLES = 2048


class Score(NamedTuple):
    digest: bytes
    """Equal for equal parameters."""
    loss: float | None = None
    accuracy: float | None = None


class Scorer:
    """Evaluates on the same samples every time, so that scores can be compared.

    Without data, a score holds only the digest.
    """

    def __init__(self, session: TrainingSession, data: Data | None) -> None:
        self._session = session
        self._batches = [] if data is None else _sample(session, data)
        self._last: Score | None = None
        convert = session._trainer.objective.signature.convert
        self.samples = sum(sample_count(convert(batch)) for batch in self._batches)

    def score(self) -> Score:
        with between_steps(self._session) as state:
            digest = hashlib.sha256(state.parameters.memory.data).digest()
            if self._last is None or self._last.digest != digest:
                results = self._session.evaluate(self._batches) if self._batches else {}
                self._last = Score(digest, results.get("loss"), results.get("accuracy"))
            return self._last


def _sample(session: TrainingSession, data: Data) -> list[Feeds]:
    objective = session._trainer.objective
    batches = batches_of(data, objective)
    if isinstance(batches, Columns) and batches.samples > MAX_SAMPLES:
        # Spread over all rows, since data often comes sorted by class.
        count = max(MAX_SAMPLES // batches.batch_size, 1)
        rows = np.linspace(0, batches.samples - 1, count * batches.batch_size).astype(int)
        return [batches.rows(part) for part in np.split(rows, count)]
    taken: list[Feeds] = []
    samples = 0
    for batch in batches:
        taken.append(feeds := objective.signature.convert(batch))
        samples += sample_count(feeds)
        if samples >= MAX_SAMPLES:
            break
    return taken
