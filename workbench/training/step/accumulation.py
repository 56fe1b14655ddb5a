"""Joins the batches of one update, so that they equal one large batch.

The gradients are a running mean, weighted as the loss is. One of several losses may have weights of
its own, such as the tokens that count. Its part then has a running mean beside the optimizer's
slots, which corrects the whole.
"""

from collections.abc import Mapping

import numpy as np

from workbench.arrays import FLOAT32, Array, Spec
from workbench.primitives.elementwise import where
from workbench.primitives.tensor import Tensor
from workbench.training.optimizers import Updates
from workbench.training.step.objective import BackwardPass, Named

_PREFIX = "pending_"
_UNKNOWN = -1  # the weight of a part that a checkpoint lacks; its update weighs it as the whole


def part_specs(parts: int, gradients: Mapping[str, Spec]) -> dict[str, Spec]:
    specs: dict[str, Spec] = {}
    for part in range(parts):
        specs |= {f"{_PREFIX}{what}/{part}": Spec((), FLOAT32) for what in ("loss", "weight")}
        specs |= {f"{_PREFIX}gradient_{part}/{name}": kind for name, kind in gradients.items()}
    return specs


def is_part(key: str) -> bool:
    return key.startswith(_PREFIX)


def with_parts_of(own: Mapping[str, Spec], saved: Mapping[str, Array]) -> dict[str, Array]:
    """A saved optimizer state, with the parts that `own` has."""
    unknown = np.array(_UNKNOWN, FLOAT32)
    parts = {
        key: saved.get(key, unknown if key.startswith(f"{_PREFIX}weight/") else np.zeros(*spec))
        for key, spec in own.items()
        if is_part(key)
    }
    return {key: array for key, array in saved.items() if not is_part(key)} | parts


def accumulated(backward: BackwardPass, gradients: Named, slots: Named, progress: Named) -> Updates:
    """The updates that take in one more batch."""
    has_begun = progress["pending"] > 0

    def so_far(entry: Tensor) -> Tensor:
        return where(has_begun, entry, 0)

    def share_of(weight: Tensor, earlier: Tensor) -> Tensor:
        return where(earlier > 0, weight / (earlier + weight), 1)

    (loss, weight), earlier = backward.loss, so_far(progress["pending_weight"])
    share = share_of(weight, earlier)
    updates = {
        gradients[name]: (1 - share) * gradients[name] + share * grad
        for name, grad in backward.gradients.items()
    }
    updates[progress["loss"]] = (1 - share) * where(earlier > 0, progress["loss"], 0) + share * loss
    updates[progress["pending"]] = progress["pending"] + 1
    updates[progress["pending_weight"]] = earlier + weight

    for index, ((loss, weight), grads) in enumerate(backward.parts):
        earlier = so_far(weights := slots[f"{_PREFIX}weight/{index}"])
        own_share = where(earlier < 0, share, share_of(weight, earlier))
        updates[weights] = where(earlier < 0, _UNKNOWN, earlier + weight)
        means = [(progress["loss"], slots[f"{_PREFIX}loss/{index}"], loss)]
        means += [
            (gradients[name], slots[f"{_PREFIX}gradient_{index}/{name}"], grad)
            for name, grad in grads.items()
        ]
        for whole, mean, new in means:
            updates[whole] = updates[whole] + (own_share - share) * (new - mean)
            updates[mean] = (1 - own_share) * mean + own_share * new
    return updates
