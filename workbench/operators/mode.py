"""How the operators that know about training or chance behave in the current walk."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Literal, NamedTuple, TypeVar, cast

import numpy as np
import onnx_ir as ir

from workbench.arrays import INT32, Array
from workbench.primitives.loops.rolled import rolling
from workbench.primitives.opaque import Opaque
from workbench.primitives.randomness import scramble
from workbench.primitives.tensor import Origin, Tensor, constant, current_node, require_eager
from workbench.sizes.symbols import current_symbols

BatchNorm = Literal["as_exported", "batch", "running"]
Pure = TypeVar("Pure", bound=Callable[..., Any])

TRAINS_IN_TRAINING_MODE = "Trains in training mode."
"""The doc_string of such a node. It lets a plain inference model be trained properly."""


class Sampling(NamedTuple):
    """Where random operators draw from outside train steps."""

    generator: np.random.Generator
    dropout: bool = False
    """Whether a Dropout in training mode drops."""

    @classmethod
    def as_onnxruntime(cls, random_nodes: Sequence[ir.Node]) -> "Sampling | None":
        """It keeps one generator for all of a model's runs, and obeys Dropout's mode."""
        seeds = [n.attributes["seed"].value for n in random_nodes if "seed" in n.attributes]
        entropy = [seed_bits(seed) for seed in seeds if seed is not None]
        generator = np.random.default_rng(entropy if len(entropy) == len(random_nodes) else None)
        return cls(generator, dropout=True) if random_nodes else None


sampling: ContextVar[Sampling | None] = ContextVar("sampling", default=None)


@dataclass
class Mode:
    batch_norm: BatchNorm = "as_exported"
    random_key: Tensor | None = None
    """Given only in a train step."""
    statistics: dict[Tensor, Tensor] = field(default_factory=dict)
    """The running statistics that this walk has moved, and their new values."""
    draws: Counter[str] = field(default_factory=Counter)
    """By node, so that each round of a Loop draws other numbers from one seed."""
    shared: dict[Hashable, Any] = field(default_factory=dict)
    """The results of functions under `once_per_walk`."""

    @property
    def trains(self) -> bool:
        return self.random_key is not None

    @property
    def drops(self) -> bool:
        """Whether Dropout obeys its training mode."""
        return self.trains or bool((source := sampling.get()) and source.dropout)

    def wakes(self, doc_string: str | None) -> bool:
        """Whether this is a train step, and the node is in inference mode only outside them."""
        return self.trains and doc_string == TRAINS_IN_TRAINING_MODE

    def next_key(self, seed: float | None = None) -> Tensor:
        """For one draw. A node's own `seed` counts only where the caller supplies no randomness."""
        if self.random_key is not None:
            self.random_key = scramble(self.random_key + 1)
            return self.random_key
        if not rolling.get():
            require_eager()
        self.draws[node := current_node.get()] += 1
        entropy = None if seed is None else [seed_bits(seed), self.draws[node]]

        def draw(*_: Array) -> Array:
            source = sampling.get()
            generator = source.generator if source else np.random.default_rng(entropy)
            return np.asarray(generator.integers(-(2**31), 2**31), INT32)

        if not rolling.get():
            return constant(draw())
        # It has an origin, so that it is drawn in each run, and does not fold.
        return Tensor((), INT32, origin=Origin(Opaque(draw, (), INT32), (constant(0),)))


def seed_bits(seed: float) -> int:
    """ONNX's seeds are floats."""
    return int(np.float64(seed).view(np.uint64))


current_mode: ContextVar[Mode | None] = ContextVar("current_mode", default=None)


def mode() -> Mode:
    return current_mode.get() or Mode()


def once_per_walk(function: Pure) -> Pure:
    """For what every layer derives from the same tensors, such as a mask, so that they share it."""

    @wraps(function)
    def call(*arguments: Hashable) -> Any:
        shared, key = mode().shared, (function, current_symbols.get(), *arguments)
        if key not in shared:
            shared[key] = function(*arguments)
        return shared[key]

    return cast(Pure, call)
