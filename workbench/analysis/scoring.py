"""How good a set of parameters is, on the samples or on all validation data."""

import threading
from collections.abc import Iterator
from copy import copy
from typing import NamedTuple

from workbench.analysis.cancellable import last_of
from workbench.analysis.probe import Probe
from workbench.analysis.samples import Samples, every_batch
from workbench.backends.interface import FlatBuffer
from workbench.training.loop.batches import Data
from workbench.training.loop.evaluation import Tally

_LARGEST_BATCH = 256


class Score(NamedTuple):
    loss: float
    accuracy: float | None


class Scorer:
    """Evaluates on the same samples every time, so that scores can be compared.

    Given the `data` that they are from, it evaluates on all of that, as `evaluate` does.
    """

    def __init__(self, probe: Probe, samples: Samples, data: Data | None = None) -> None:
        assert probe.trainer
        self.trainer, self._probe, self._data = probe.trainer, probe, data
        self.samples = copy(samples)  # which a row that is included later leaves as they are
        self._turn = threading.Lock()
        self._under_way: tuple[object, Iterator[Score | None]] | None = None
        self._last: tuple[object, Score] | None = None

    @property
    def known(self) -> Score | None:
        """The score of the session's present parameters, if it has been measured."""
        last = self._last
        return last[1] if last and last[0] == self._probe.version else None

    def score(self, parameters: FlatBuffer | None = None) -> Score:
        """Of a flat buffer that is laid out like the session's parameters, or else of those."""
        return last_of(self.scoring() if parameters is None else self.tallying(parameters))

    def tallying(self, parameters: FlatBuffer) -> Iterator[Score | None]:
        """None after each batch, so that the caller can give up, and at last the score."""
        tally, size = Tally(self.trainer, parameters), self.samples.per_batch(_LARGEST_BATCH)
        data = self._data
        for batch in self.samples.batches if data is None else every_batch(self._probe, data, size):
            tally.add(batch)
            yield None
        results = tally.results()
        yield Score(results["loss"], results.get("accuracy"))

    def scoring(self) -> Iterator[Score | None]:
        """`tallying` the present parameters. It ends early if they change.

        That may take long, so panels share the work, and it goes on where it was given up.
        """
        version = self._probe.version
        while not (known := self.known) and version == self._probe.version:
            self._advance(version)
            yield None
        yield known

    def _advance(self, version: object) -> None:
        with self._turn:
            if self.known:
                return
            work, self._under_way = self._under_way, None  # so that it starts anew after an error
            if work is None or work[0] != version:
                work = version, self.tallying(*self._probe.buffers())
            if score := next(work[1]):
                self._last = version, score
            else:
                self._under_way = work
