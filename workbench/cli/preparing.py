"""What `workbench train` works out before the first step: the data's parts, and its classes."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from workbench.arrays import Array
from workbench.data.alignment import with_classes_aligned
from workbench.data.dataset import Dataset
from workbench.data.loading import first_input, read, read_by_input, read_like
from workbench.data.options import Options
from workbench.data.owners import expected_schema, graph_of
from workbench.data.schema import Schema
from workbench.data.sources import open_source
from workbench.errors import ArgumentError, FeedError
from workbench.model.model import Model
from workbench.training.step.objective import LABELS

Samples = Dataset | Mapping[str, Array]


class Parts(NamedTuple):
    train: Samples
    validation: Samples | None


def read_parts(
    path: Path,
    validation: str | None,
    model: Model,
    schema: Schema,
    options: Options,
    scale: bool,
    seed: int,
) -> Parts:
    """`validation` is a file, or the fraction to hold out."""
    if scale and expected_schema(model).scales_itself:
        raise ArgumentError("This model scales its input already. Leave out --scale.")
    fraction = _fraction(validation)
    if len(model.inputs) > 1:
        if scale or fraction:
            raise ArgumentError("With several inputs, give --validation a file, and no --scale.")
        held_out = _named(Path(validation), model, options) if validation else None
        return Parts(_named(path, model, options), held_out)
    train = read(open_source(path), options, schema, first_input(graph_of(model)))
    if fraction:
        return Parts(*train.split(1 - fraction, seed, scale=scale))
    train = train.standardized() if scale else train
    if validation is None:
        return Parts(train, None)
    source = open_source(validation)
    if source.kind in ("npy", "idx"):  # the labels of one file are not those of another
        options = Options(classes=options.classes)
    return Parts(train, read_like(source, options, train))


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
    if source.is_table:
        feeds = read_by_input(source, options, graph_of(model))
        if LABELS not in feeds:
            raise FeedError(f"'{path}' has only the model's inputs. Add a column of labels.")
        return feeds
    wanted = {**{name: name for name in model.inputs}, LABELS: label}
    arrays = source.arrays() if source.kind == "npz" else None
    if arrays is None or not set(wanted.values()) <= arrays.keys():
        raise FeedError(
            f"The model has several inputs, so '{path}' must be an .npz file with the arrays "
            f"{', '.join(wanted.values())}."
        )
    return {feed: arrays[name] for feed, name in wanted.items()}


def in_former_order(parts: Parts, former: Schema) -> Parts:
    """A new head for the old classes and some more keeps the old ones' numbers."""
    train = parts.train
    if not isinstance(train, Dataset) or Schema.of(train).new_among(former.classes):
        return parts
    return parts._replace(train=with_classes_aligned(train, former))


def class_count(samples: Samples) -> int:
    if names := getattr(samples, "class_names", None):
        return len(names)
    labels = samples.y if isinstance(samples, Dataset) else samples[LABELS]
    if not labels.size or labels.dtype.kind not in "biu":
        raise FeedError("--new-head needs labels that are names or whole numbers.")
    return int(labels.max()) + 1
