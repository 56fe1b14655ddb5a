"""ONNX Runtime's `CheckpointState`: a file's content, and the live state once a Module has it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, cast

import numpy as np

from workbench.arrays import Array
from workbench.backends.host import HostBuffer
from workbench.checkpoints.ort_format import (
    OrtCheckpoint,
    read_ort_checkpoint,
    write_ort_checkpoint,
)
from workbench.errors import ArgumentError, unknown_name
from workbench.files import PathLike
from workbench.graph.io.reading import Source
from workbench.model.parameters import checked_values
from workbench.training.io.loading import as_ort_checkpoint
from workbench.training.session import TrainingSession
from workbench.training.step.state import State
from workbench.training.step.trainer import trainer_of

Property = int | float | str


class CheckpointState:
    """The `parameters` and `properties` of a checkpoint, which a `Module` trains."""

    def __init__(self, checkpoint: OrtCheckpoint) -> None:
        self._shared = SharedState(checkpoint)
        self.parameters = Parameters(self._shared)
        self.properties = Properties(checkpoint.properties)

    @classmethod
    def load_checkpoint(cls, checkpoint_uri: PathLike) -> CheckpointState:
        """Reads a checkpoint in ONNX Runtime's format."""
        return cls(read_ort_checkpoint(checkpoint_uri))

    @classmethod
    def save_checkpoint(
        cls, state: CheckpointState, checkpoint_uri: PathLike, include_optimizer_state: bool = False
    ) -> None:
        """Writes a state in ONNX Runtime's format."""
        current = shared_by(state).current()
        optimizer = current.optimizer if include_optimizer_state else None
        write_ort_checkpoint(replace(current, optimizer=optimizer), checkpoint_uri)


def shared_by(state: CheckpointState) -> SharedState:
    return state._shared  # noqa: SLF001 - ONNX Runtime's class has no public name for it


class SharedState:
    """The parameters, gradients and moments that every Module of a `CheckpointState` works on."""

    def __init__(self, checkpoint: OrtCheckpoint) -> None:
        self.checkpoint = checkpoint
        self.sessions: list[TrainingSession] = []

    @property
    def _live(self) -> State | None:
        return trainer_of(self.sessions[0]).state if self.sessions else None

    def current(self) -> OrtCheckpoint:
        saved, live = self.checkpoint, self._live
        if live is None or live.awaits_parameters:
            return saved
        return replace(
            as_ort_checkpoint(live), properties=saved.properties, external=saved.external
        )

    def open(self, train_model: Source, eval_model: Source | None) -> TrainingSession:
        self.sessions.append(
            TrainingSession.from_artifacts(self.current(), train_model, eval_model)
        )
        self.adopt(trainer_of(self.sessions[0]).state)
        return self.sessions[-1]

    def adopt(self, state: State) -> None:
        for session in self.sessions:
            trainer_of(session).adopt(state)

    def values(self) -> dict[str, Array]:
        """ONNX Runtime promises live arrays, which is why a Module runs only on the CPU."""
        if live := self._live:
            return cast(HostBuffer, live.parameters).arrays
        return {**self.checkpoint.trainable, **self.checkpoint.frozen}


class Parameter:
    def __init__(self, state: SharedState, name: str) -> None:
        self._state, self.name = state, name
        self.requires_grad = name in state.checkpoint.trainable

    @property
    def data(self) -> Array:
        """A live view, which later steps change."""
        return self._state.values()[self.name]

    @data.setter
    def data(self, value: Any) -> None:
        self.data[...] = checked_values({self.name: value}, self._state.values())[self.name]

    @property
    def grad(self) -> Array | None:
        sessions = self._state.sessions
        return sessions[0].parameters[self.name].grad if sessions else None

    def __repr__(self) -> str:
        return f"Parameter(name={self.name}, requires_grad={self.requires_grad})"


class Parameters:
    """Iterating gives (name, Parameter), sorted by name."""

    def __init__(self, state: SharedState) -> None:
        self._by_name = {name: Parameter(state, name) for name in sorted(state.values())}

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
