"""How good a set of parameters is, at a bounded cost."""

from collections.abc import Iterator
from typing import NamedTuple

from workbench.analysis.probe import Probe
from workbench.analysis.samples import Samples
from workbench.analysis.slowly import last_of
from workbench.engine.program import Bank
from workbench.training.evaluation import Tally


class Score(NamedTuple):
    loss: float
    accuracy: float | None


class Scorer:
    """Evaluates on the same samples every time, so that scores can be compared."""

    def __init__(self, probe: Probe, samples: Samples) -> None:
        assert probe.session
        self._trainer, self._probe, self.samples = probe.session._trainer, probe, samples
        self._last: tuple[object, Score] | None = None

    @property
    def known(self) -> Score | None:
        """The score of the session's present parameters, if it has been measured."""
        last = self._last
        return last[1] if last and last[0] == self._probe.edition else None

    def score(self, parameters: Bank | None = None) -> Score:
        """Of a bank that is laid out like the session's parameters, or else of those."""
        return last_of(self.scoring(parameters))

    def scoring(self, parameters: Bank | None = None) -> Iterator[Score | None]:
        """None after each batch, so that the caller can give up, and at last the score."""
        edition = self._probe.edition if parameters is None else None
        if parameters is None and (known := self.known):
            yield known
            return
        bank = self._probe.parameters() if parameters is None else parameters
        assert bank is not None
        tally = Tally(self._trainer, bank)
        for batch in self.samples.batches:
            tally.add(batch)
            yield None
        results = tally.results()
        score = Score(results["loss"], results.get("accuracy"))
        if edition is not None:
            self._last = edition, score
        yield score
