"""How the operators that know about training or chance behave in the current walk."""

import typing
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import onnx_ir as ir

from workbench.arrays import INT32, Array
from workbench.primitives.elementwise import cast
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

drawn: ContextVar[dict[Hashable, Array] | None] = ContextVar("drawn", default=None)
"""The keys of a call that runs some of its work twice, and must get the same numbers again."""


@dataclass
class Mode:
    batch_norm: BatchNorm = "as_exported"
    random_key: Tensor | None = None
    """Given only in a train step."""
    statistics: dict[Tensor, Tensor] = field(default_factory=dict)
    """The running statistics that this walk has moved, and their new values."""
    draws: Counter[str] = field(default_factory=Counter)
    """By node, since a subgraph or a function may draw several times from one seed."""
    round_key: Tensor | None = None
    """In a loop's body. Each round draws other numbers by it, whether the loop is rolled or not."""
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
        draw = partial(_draw, node, self.draws[node], seed)
        if rolling.get():  # it has an origin, so that it is drawn in each run, and does not fold
            key = Tensor((), INT32, origin=Origin(Opaque(draw, (), INT32), (constant(0),)))
        else:
            key = constant(draw())
        return key if self.round_key is None else scramble(key + self.round_key)

    def loop_key(self) -> Tensor:
        """Tells one loop's draws from those of the others."""
        if self.trains:
            return self.next_key()
        self.draws[node := current_node.get()] += 1
        number = constant(self.draws[node], INT32)
        return scramble(number if self.round_key is None else number + self.round_key)

    def in_round(self, loop_key: Tensor, number: Tensor) -> "Mode":
        key = scramble(scramble(cast(number, INT32)) + loop_key)
        if self.trains:
            return Mode(self.batch_norm, key, self.statistics)
        return Mode(self.batch_norm, statistics=dict(self.statistics), round_key=key)


def _draw(node: str, number: int, seed: float | None, *_: Array) -> Array:
    source, entropy = sampling.get(), None if seed is None else [seed_bits(seed), number]
    generator = source.generator if source else np.random.default_rng(entropy)
    key = np.asarray(generator.integers(-(2**31), 2**31), INT32)
    return key if (keys := drawn.get()) is None else keys.setdefault((node, number, seed), key)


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

    return typing.cast(Pure, call)
