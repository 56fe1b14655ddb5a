"""What `workbench train` works out before the first step: the data's parts, and the loss."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from workbench.arrays import Array, is_float
from workbench.data.dataset import Dataset
from workbench.data.loading import read
from workbench.data.meaning import scales_its_input
from workbench.data.options import Options
from workbench.data.rows import chunks
from workbench.data.sources import open_source
from workbench.errors import ArgumentError, FeedError
from workbench.model.model import Model
from workbench.training.losses import ending_of
from workbench.training.objective import LABELS

Samples = Dataset | Mapping[str, Array]


class Parts(NamedTuple):
    train: Samples
    validation: Samples | None


def read_parts(
    path: Path, validation: str | None, model: Model, options: Options, scale: bool, seed: int
) -> Parts:
    """`validation` is a file, or the fraction to hold out."""
    if scale and scales_its_input(model._graph):
        raise ArgumentError("This model scales its input already. Leave out --scale.")
    fraction = _fraction(validation)
    if len(model.inputs) > 1:
        if scale or fraction:
            raise ArgumentError("With several inputs, give --validation a file, and no --scale.")
        held_out = _named(Path(validation), model, options) if validation else None
        return Parts(_named(path, model, options), held_out)
    train = read(open_source(path), options, model, None)
    if fraction:
        return Parts(*train.split(1 - fraction, seed, scale=scale))
    train = train.standardized() if scale else train
    if validation is None:
        return Parts(train, None)
    source = open_source(validation)
    if source.kind in ("npy", "idx"):  # the labels of one file are not those of another
        options = Options(classes=options.classes)
    return Parts(train, read(source, options, None, train))


def _fraction(text: str | None) -> float | None:
    try:
        fraction = float(text or "")
    except ValueError:
        return None
    if not 0 < fraction < 1:
        raise ArgumentError(f"--validation takes a file, or a fraction such as 0.2, not {text}.")
    return fraction


def _named(path: Path, model: Model, options: Options) -> Mapping[str, Array]:
    source, label = open_source(path), str(options.label or LABELS)
    wanted = {**{name: name for name in model.inputs}, LABELS: label}
    arrays = source.arrays() if source.kind == "npz" else None
    if arrays is None or not set(wanted.values()) <= arrays.keys():
        raise FeedError(
            f"The model has several inputs, so '{path}' must be an .npz file with the arrays "
            f"{', '.join(wanted.values())}."
        )
    return {feed: arrays[name] for feed, name in wanted.items()}


def labels_of(samples: Samples) -> Array:
    return samples.y if isinstance(samples, Dataset) else samples[LABELS]


def class_count(samples: Samples) -> int:
    if names := getattr(samples, "class_names", None):
        return len(names)
    labels = labels_of(samples)
    if not labels.size or labels.dtype.kind not in "biu":
        raise FeedError("--new-head needs labels that are names or whole numbers.")
    return int(labels.max()) + 1


def suitable_loss(model: Model, samples: Samples) -> str:
    """Cross entropy for a class per sample. For labels in the output's shape, binary cross
    entropy if they are classes or all 0 and 1, and otherwise the squared error.
    """
    output, declared = next(iter(model.outputs.items()))
    labels, shape = labels_of(samples), getattr(declared, "shape", None)
    scores = [size for size in (shape or (None, None))[1:] if size != 1]
    if len(scores) > sum(size != 1 for size in labels.shape[1:]):
        return "cross_entropy"
    ending = ending_of(model._graph, output)
    binary = all(np.isin(chunk, (0, 1)).all() for _, chunk in chunks(labels))
    if ending and ending.op_type != "Sigmoid" and binary:
        return "cross_entropy"  # which explains what to do with one-hot labels
    named = getattr(samples, "class_names", None) and not is_float(labels.dtype)
    return "bce_with_logits" if binary or named else "mse"
