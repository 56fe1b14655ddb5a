"""ONNX Runtime's `CheckpointState`: a file's content, and the live state once a Module has it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from workbench.arrays import Array
from workbench.checkpoints.ort_format import (
    OrtCheckpoint,
    read_ort_checkpoint,
    write_ort_checkpoint,
)
from workbench.errors import ArgumentError, unknown_name
from workbench.files import PathLike
from workbench.graph.io.reading import Source
from workbench.model.parameters import checked_values
from workbench.training.io.artifacts.opening import open_artifacts
from workbench.training.io.loading import as_ort_checkpoint
from workbench.training.session import TrainingSession
from workbench.training.step.state import State

Property = int | float | str


class CheckpointState:
    def __init__(self, checkpoint: OrtCheckpoint) -> None:
        self._checkpoint = checkpoint
        self._sessions: list[TrainingSession] = []
        self.parameters = Parameters(self)
        self.properties = Properties(checkpoint.properties)

    @classmethod
    def load_checkpoint(cls, checkpoint_uri: PathLike) -> CheckpointState:
        return cls(read_ort_checkpoint(checkpoint_uri))

    @classmethod
    def save_checkpoint(
        cls, state: CheckpointState, checkpoint_uri: PathLike, include_optimizer_state: bool = False
    ) -> None:
        current = state._current()
        optimizer = current.optimizer if include_optimizer_state else None
        write_ort_checkpoint(replace(current, optimizer=optimizer), checkpoint_uri)

    @property
    def _session(self) -> TrainingSession | None:
        return self._sessions[0] if self._sessions else None

    def _current(self) -> OrtCheckpoint:
        if self._session is None or self._session._trainer.state.awaits_parameters:
            return self._checkpoint
        live = as_ort_checkpoint(self._session._trainer.state)
        return replace(
            live, properties=self._checkpoint.properties, external=self._checkpoint.external
        )

    def _open(self, train_model: Source, eval_model: Source | None) -> TrainingSession:
        session = TrainingSession._of(
            open_artifacts(self._current(), train_model, eval_model, None)
        )
        self._sessions.append(session)
        self._share(self._sessions[0]._trainer.state)
        return session

    def _share(self, state: State) -> None:
        """Every Module works on the same parameters, gradients and moments."""
        for session in self._sessions:
            session._trainer.adopt(state)

    def _values(self) -> dict[str, Array]:
        if self._session:
            return dict(self._session._trainer.state.parameters)
        return {**self._checkpoint.trainable, **self._checkpoint.frozen}


class Parameter:
    def __init__(self, state: CheckpointState, name: str) -> None:
        self._state, self.name = state, name
        self.requires_grad = name in state._checkpoint.trainable

    @property
    def data(self) -> Array:
        """A live view, which later steps change."""
        return self._state._values()[self.name]

    @data.setter
    def data(self, value: Any) -> None:
        self.data[...] = checked_values({self.name: value}, self._state._values())[self.name]

    @property
    def grad(self) -> Array | None:
        session = self._state._session
        return session.parameters[self.name].grad if session else None

    def __repr__(self) -> str:
        return f"Parameter(name={self.name}, requires_grad={self.requires_grad})"


class Parameters:
    """Iterating gives (name, Parameter), sorted by name."""

    def __init__(self, state: CheckpointState) -> None:
        self._by_name = {name: Parameter(state, name) for name in sorted(state._values())}

    def __getitem__(self, name: str) -> Parameter:
        if name not in self._by_name:
            raise unknown_name("parameter", name, self._by_name)
        return self._by_name[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self[name].data = value

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def __len__(self) -> int:
        return len(self._by_name)

    def __iter__(self) -> Iterator[tuple[str, Parameter]]:
        return iter(self._by_name.items())

    def __repr__(self) -> str:
        return repr(self._by_name)


class Properties:
    """Iterating gives (name, value). Floats round to float32."""

    def __init__(self, values: dict[str, Property]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> Property:
        if name not in self._values:
            raise unknown_name("property", name, self._values)
        return self._values[name]

    def __setitem__(self, name: str, value: Property) -> None:
        if not isinstance(value, str | Real):
            raise ArgumentError(f"A property is an int, a float or a str, not {value!r}.")
        if isinstance(value, Integral):
            self._values[name] = int(value)
        else:
            self._values[name] = value if isinstance(value, str) else float(np.float32(value))

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[tuple[str, Property]]:
        return iter(self._values.items())

    def __repr__(self) -> str:
        return repr(self._values)
