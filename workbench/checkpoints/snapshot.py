"""Everything needed to continue a run exactly, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from workbench.arrays import Array
from workbench.data.schema import Schema

BestParameters: TypeAlias = Mapping[tuple[str, int], Mapping[str, Array]]
"""What `EarlyStopping` will go back to, by its goal and the epoch. Read-only, and so shared."""

Masks: TypeAlias = Mapping[str, Array]
"""By pruned parameter, which of its values may be other than zero. Read-only, and so shared."""


class Position(NamedTuple):
    """How far training has come through its data."""

    epoch: int = 0
    samples_done: int = 0
    samples: int = 0
    """In the data that this epoch began on. Other data starts the epoch anew."""
    loss_sum: float = 0.0

    @property
    def part_of_epoch(self) -> float:
        return self.samples_done / self.samples if self.samples else 0


class ListPlace(NamedTuple):
    """How far an epoch that has begun on a list of feeds has come through it."""

    batches_done: int = 0
    batches: int = 0


class Mark(NamedTuple):
    """Something that was done to a run, after `step` steps."""

    step: int
    kind: str
    label: str


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot:
    """A copy of a session's state, for `TrainingSession.restore`. Its fields are internal."""

    parameters: Mapping[str, Array]
    gradients: Mapping[str, Array]
    """Of the trainable parameters, and so also the list of them."""
    optimizer_state: Mapping[str, Array]
    """By "slot/parameter"."""
    progress: Mapping[str, Array]
    """Scalars that the executable keeps, among them the random state."""
    recipe: Mapping[str, Any]
    """The optimizer, schedule, clipping and accumulation, as JSON holds them."""
    seed: int
    position: Position
    losses: Array
    """One per step taken."""
    rates: Array
    """The learning rate of each of those steps, or NaN where it is not known."""
    metrics: tuple[Mapping[str, float], ...]
    properties: Mapping[str, int | float | str]
    """Those of an ONNX Runtime checkpoint, carried along."""
    marks: tuple[Mark, ...]
    batch_size: int | None
    """Of the last `fit` or runner."""
    schema: Schema | None
    """What the parameters expect of the data, if they were trained on a `Dataset`."""
    place_in_list: ListPlace = field(default_factory=ListPlace)
    best_parameters: BestParameters = field(default_factory=dict)
    masks: Masks = field(default_factory=dict)
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The hash of each parameter that a file leaves to the model."""

    def __repr__(self) -> str:
        return f"Snapshot(step {len(self.losses):,})"
