"""How good a set of parameters is, on the samples or on all validation data."""

import threading
from collections.abc import Iterable, Iterator
from copy import copy
from typing import NamedTuple

from workbench.analysis.cancellable import last_of
from workbench.analysis.probe import Probe
from workbench.analysis.samples import Samples, every_batch
from workbench.backends.interface import FlatBuffer
from workbench.model.feeds import Feeds
from workbench.training.loop.batches import Data
from workbench.training.loop.evaluation import Tally

_LARGEST_BATCH = 256


class Score(NamedTuple):
    loss: float
    accuracy: float | None


class Scorer:
    """Evaluates on the same samples every time, so that scores can be compared."""

    def __init__(self, probe: Probe, samples: Samples) -> None:
        assert probe.trainer
        self.trainer, self._probe = probe.trainer, probe
        self.samples = copy(samples)  # which a row that is included later leaves as they are
        self._last: tuple[object, Score] | None = None

    @property
    def known(self) -> Score | None:
        """The score of the session's present parameters, if it has been measured."""
        last = self._last
        return last[1] if last and last[0] == self._probe.version else None

    def score(self, parameters: FlatBuffer | None = None) -> Score:
        """Of a flat buffer that is laid out like the session's parameters, or else of those."""
        return last_of(self.scoring(parameters))

    def scoring(self, parameters: FlatBuffer | None = None) -> Iterator[Score | None]:
        """None after each batch, so that the caller can give up, and at last the score."""
        version = self._probe.version if parameters is None else None
        if parameters is None and (known := self.known):
            yield known
            return
        for score in _tallying(self._probe, self.samples.batches, parameters):
            if score and version is not None:
                self._last = version, score
            yield score


class Validator:
    """Scores the present parameters on all of the data, as `evaluate` does.

    That may take long, so panels share the work, and it goes on where it was given up.
    """

    def __init__(self, probe: Probe, data: Data, samples: Samples) -> None:
        self._probe, self._data, self._size = probe, data, samples.per_batch(_LARGEST_BATCH)
        self._turn = threading.Lock()
        self._under_way: tuple[object, Iterator[Score | None]] | None = None
        self._last: tuple[object, Score] | None = None

    @property
    def known(self) -> Score | None:
        last = self._last
        return last[1] if last and last[0] == self._probe.version else None

    def scoring(self) -> Iterator[Score | None]:
        """None after each batch, and at last the score. It ends early if the parameters change."""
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
                batches = every_batch(self._probe, self._data, self._size)
                work = version, _tallying(self._probe, batches, None)
            if score := next(work[1]):
                self._last = version, score
            else:
                self._under_way = work


def _tallying(
    probe: Probe, batches: Iterable[Feeds], buffer: FlatBuffer | None
) -> Iterator[Score | None]:
    buffer = probe.parameters() if buffer is None else buffer
    assert probe.trainer
    assert buffer is not None
    tally = Tally(probe.trainer, buffer)
    for batch in batches:
        tally.add(batch)
        yield None
    results = tally.results()
    yield Score(results["loss"], results.get("accuracy"))
