"""All that changes while a model trains."""

import math
from array import array
from collections.abc import Collection, Mapping
from dataclasses import asdict

import numpy as np

from workbench.arrays import FLOAT32, INT64, Array, DType, Shape
from workbench.checkpoints.snapshot import Position, Snapshot
from workbench.engine.program import Bank
from workbench.errors import ArgumentError, CheckpointError, quoted
from workbench.training.optimizers import OPTIMIZERS, Optimizer


class State:
    """The banks that tapes work on, and the record of the run."""

    def __init__(
        self, parameters: Bank, trainable: Collection[str], optimizer: Optimizer, seed: int
    ) -> None:
        self.parameters = parameters
        types = {name: (x.shape, FLOAT32) for name, x in parameters.items() if name in trainable}
        self.gradients, self._next_gradients = Bank(types), Bank(types)
        self.optimizer_state = Bank(_optimizer_types(optimizer, types))
        self._coefficients = Bank(dict.fromkeys(optimizer._coefficients(), ((), FLOAT32)))
        self.optimizer = optimizer
        # The tape itself counts steps and keeps the loss, so Ctrl-C cannot come between them.
        self._progress = Bank.of({"steps": np.array(0, INT64), "loss": np.array(math.nan, FLOAT32)})
        self._steps, self._loss = self._progress["steps"], self._progress["loss"]
        self.seed = seed
        self.position = Position()
        self.losses = array("f")
        self.metrics: list[dict[str, float]] = []

    @property
    def optimizer(self) -> Optimizer:
        return self._optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        """Only its numbers may differ from the last one's."""
        with np.errstate(over="ignore"):
            self._coefficients.write({k: np.array(v) for k, v in optimizer._coefficients().items()})
        self._optimizer = optimizer

    @property
    def banks(self) -> tuple[Bank, ...]:
        """In the order of `programs.Banks`."""
        return (
            self.parameters,
            self.gradients,
            self._next_gradients,
            self.optimizer_state,
            self._coefficients,
            self._progress,
        )

    def settle(self, *, new_gradients: bool) -> None:
        """Records the step that a tape has just committed, if it did."""
        if self._steps.item() > len(self.losses):
            if new_gradients:
                self.gradients, self._next_gradients = self._next_gradients, self.gradients
            self.losses.append(self._loss.item())

    def snapshot(self) -> Snapshot:
        return Snapshot(
            parameters=self.parameters.copies(),
            gradients=self.gradients.copies(),
            optimizer=type(self.optimizer).__name__,
            optimizer_settings=asdict(self.optimizer),
            optimizer_state=self.optimizer_state.copies(),
            seed=self.seed,
            position=self.position,
            losses=np.array(self.losses, FLOAT32),
            last_loss=self._loss.item(),
            metrics=tuple(map(dict, self.metrics)),
        )

    def restored(self, snapshot: Snapshot, source: str) -> "State":
        """The state that `snapshot` describes. It takes over this one's parameter bank."""
        _require_fit(source, "parameters", snapshot.parameters, self.parameters)
        try:
            optimizer = OPTIMIZERS[snapshot.optimizer](**snapshot.optimizer_settings)
        except (KeyError, TypeError, ArgumentError):
            raise CheckpointError(
                f"{source} uses the optimizer {snapshot.optimizer!r} with settings that this "
                f"release does not know: {snapshot.optimizer_settings}. Upgrade onnx-workbench."
            ) from None
        state = State(self.parameters, snapshot.gradients, optimizer, snapshot.seed)
        _require_fit(source, "gradients", snapshot.gradients, state.gradients)
        _require_fit(source, "optimizer state", snapshot.optimizer_state, state.optimizer_state)

        state.gradients.write(snapshot.gradients)
        state.optimizer_state.write(snapshot.optimizer_state)
        state._steps[...], state._loss[...] = len(snapshot.losses), snapshot.last_loss
        state.position = snapshot.position
        state.losses.frombytes(snapshot.losses.tobytes())
        state.metrics = list(map(dict, snapshot.metrics))
        state.parameters.write(snapshot.parameters)
        return state


def _optimizer_types(
    optimizer: Optimizer, trainable: Mapping[str, tuple[Shape, DType]]
) -> dict[str, tuple[Shape, DType]]:
    types: dict[str, tuple[Shape, DType]] = {}
    for name, type_ in trainable.items():
        types[f"step/{name}"] = (), INT64
        types.update((f"{slot}/{name}", type_) for slot in optimizer._slots)
    return types


def _require_fit(source: str, what: str, given: Mapping[str, Array], own: Bank) -> None:
    faults = {
        "missing": quoted(name for name in own if name not in given),
        "unexpected": quoted(name for name in given if name not in own),
        "misshapen": ", ".join(
            f"{name!r} is {x.dtype} {x.shape}, not {own[name].dtype} {own[name].shape}"
            for name, x in given.items()
            if name in own and (x.shape, x.dtype) != (own[name].shape, own[name].dtype)
        ),
    }
    found = "; ".join(
        f"{kind}: {names}" for kind, names in faults.items() if names not in ("", "none")
    )
    if found:
        raise CheckpointError(
            f"{source} does not fit this model's {what} ({found}). Open it with the model that it "
            "was saved from."
        )
