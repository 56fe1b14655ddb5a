"""Turns what a user hands to a dashboard into a model or a session, and its data."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from workbench.analysis.probe import Subject
from workbench.arrays import Array
from workbench.data.dataset import Dataset, is_frame, is_labelled
from workbench.data.in_model import input_of
from workbench.data.loading import column_names, read_by_input
from workbench.data.loading import load as load_data
from workbench.data.options import Options
from workbench.data.owners import expected_schema, graph_of
from workbench.data.sources import open_source
from workbench.data.text.language_models import is_language_model
from workbench.errors import ArgumentError
from workbench.files import PathLike, as_path
from workbench.model.model import Model, load
from workbench.training.loop.batches import Data
from workbench.training.session import TrainingSession
from workbench.training.step.objective import LABELS

Openable: TypeAlias = Subject | PathLike
OpenableData: TypeAlias = Data | PathLike | None

_TEXT = {"text", "answer", "tokenizer", "max_length"}


def open_subject(subject: Openable) -> Subject:
    if isinstance(subject, str | os.PathLike):
        return (TrainingSession.from_artifacts if as_path(subject).is_dir() else load)(subject)
    if not isinstance(subject, Model | TrainingSession):
        raise ArgumentError(
            "This needs a Model, a TrainingSession, or the path of an .onnx file or of a folder of "
            f"training artifacts, but got a {type(subject).__name__}. For example: "
            "Workbench('model.onnx', 'data.csv')."
        )
    return subject


def open_data(data: OpenableData, subject: Subject, training: Data | None = None) -> Data | None:
    """A file or a table is read to suit the model, and to match the `training` data."""
    if not (isinstance(data, str | os.PathLike) or is_frame(data)):
        return data
    like = training if isinstance(training, Dataset) else None
    return read_for(subject, data, like=like)


def read_for(subject: Subject | None, source: Any, **options: Any) -> Dataset | dict[str, Array]:
    """Like `load`. An .npz file may hold the model's inputs by name, and labels may be absent."""
    if subject is not None and (feeds := _by_input(subject, source, options)):
        return feeds
    if subject is not None and "label" not in options and has_no_label(subject, source, options):
        options["label"] = []
    return load_data(source, model=subject, **options)


def _by_input(subject: Subject, source: Any, options: Mapping[str, Any]) -> dict[str, Array]:
    if is_frame(source) or expected_schema(subject).text or not _TEXT.isdisjoint(options):
        return {}
    if isinstance(like := options.get("like"), Dataset) and like.text_format:
        return {}
    file, label = open_source(source), options.get("label")
    if file.is_table and input_of(graph_of(subject)) is None:
        given = {name: value for name, value in options.items() if name != "like"}
        return read_by_input(file, Options.of(**given), graph_of(subject))
    if file.kind != "npz":
        return {}
    arrays, inputs = file.arrays(), graph_of(subject).inputs
    if not inputs.keys() <= arrays.keys() or (len(inputs) == 1 and len(arrays) > 1):
        return {}
    labels = {LABELS: arrays[name]} if (name := str(label or LABELS)) in arrays else {}
    return {**{name: arrays[name] for name in inputs}, **labels}


def has_no_label(subject: Subject, source: Any, options: Mapping[str, Any]) -> bool:
    """Whether it is a table of new samples: it has the model's features, but not its label."""
    schema = expected_schema(subject)
    if not (schema.labels and schema.features):
        return False
    found = (
        list(source) if is_frame(source) else column_names(source, options.get("encoding")).names
    )
    names = {str(name).casefold() for name in found}
    features = (name.casefold() for name in schema.features)
    has_features = all(name in names or name.partition("=")[0] in names for name in features)
    labels = [*map(str.casefold, schema.labels), "label", "labels", "target", "class"]
    return has_features and names.isdisjoint(labels)


def lacks_labels(data: object, subject: Subject | None) -> bool:
    """For a language model, texts are their own labels."""
    if subject and isinstance(data, Dataset) and data.text_format and not is_labelled(data):
        return not is_language_model(graph_of(subject), data.text_format.tokenizer)
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        data = data[0]
    if isinstance(data, Mapping):
        return not any(str(name).partition("/")[0] == LABELS for name in data)
    return isinstance(data, np.ndarray) or (isinstance(data, Dataset) and not is_labelled(data))
