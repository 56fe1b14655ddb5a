"""What the panels of one dashboard share."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from workbench.analysis.buffers import Buffers
from workbench.analysis.progress import Progress
from workbench.analysis.scoring import Score, Scorer
from workbench.errors import ArgumentError, ModelError
from workbench.files import PathLike
from workbench.model.model import Model, load
from workbench.model.parameters import Parameter
from workbench.training.batches import Data
from workbench.training.runner import Runner
from workbench.training.session import TrainingSession

Subject: TypeAlias = Model | TrainingSession | PathLike

_BATCH_SIZE = 64


class Training:
    """A session, and all that is known about its run. Without data there is no runner."""

    def __init__(self, session: TrainingSession, data: Data | None, validation: Data | None):
        if isinstance(validation, Iterator):  # the runner and the scorer both read it
            validation = list(validation)
        self.session = session
        self.runner: Runner | None = None
        if data is not None:
            batch_size = session._trainer.objective.fixed_batch_size or _BATCH_SIZE
            self.runner = Runner(session, data, batch_size=batch_size, validation=validation)
        self.validates = validation is not None
        # Scoring on a generator would use up batches that are meant for training.
        spare = None if isinstance(data, Iterator) else data
        self.scorer = Scorer(session, validation if self.validates else spare)
        self.progress = Progress(session)
        self.buffers = Buffers(session, self.scorer)
        self.score: Score | None = None
        """Of the current parameters, while they stand still."""

    @property
    def running(self) -> bool:
        return self.runner is not None and self.runner.running

    def pulse(self) -> object:
        """Differs from the last one if there is news. It is cheap, and waits for no step."""
        return self.session.step_count, self.session.learning_rate, self.running

    def catch_up(self, *, moving: bool) -> None:
        self.progress.update()
        self.score = None
        if not moving:
            self.score = self.scorer.score()


class Workspace:
    """A model, its training if it can be trained, and the selection that links the panels."""

    def __init__(self, subject: Subject | None, data: Data | None, validation: Data | None):
        if isinstance(subject, str | os.PathLike):
            subject = load(subject)
        if not isinstance(subject, Model | TrainingSession):
            found = "nothing" if subject is None else f"a {type(subject).__name__}"
            raise ArgumentError(
                f"Workbench needs a Model, a TrainingSession or the path of an .onnx file, but "
                f"got {found}. For example: Workbench('model.onnx', data)."
            )
        self.graph = subject._graph
        self.obstacle = ""
        """Why there is no training, if there is none."""
        if isinstance(subject, Model):
            try:
                subject = TrainingSession(subject)
            except ModelError as error:
                self.obstacle = str(error)
        self.training = (
            Training(subject, data, validation) if isinstance(subject, TrainingSession) else None
        )
        self.parameters: Mapping[str, Parameter] = subject.parameters
        self.selected = next(iter(self.parameters), None)
        self.lock = threading.RLock()
        """Held for a command or a refresh, which come from different threads."""
        self.changed: Callable[[], None] = lambda: None
        """Brings every panel up to date."""

    def select(self, name: str) -> None:
        self.selected = self.parameters[name].name
