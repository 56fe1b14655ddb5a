"""Turns what a user hands to a dashboard into a model or a session, and its data."""

import os
from typing import TypeAlias

import numpy as np

from workbench.analysis.probe import Subject
from workbench.data.dataset import Dataset, is_frame
from workbench.data.loading import load as load_data
from workbench.errors import ArgumentError, ModelError
from workbench.files import PathLike, as_path
from workbench.model.model import Model, load
from workbench.training.batches import Data
from workbench.training.session import TrainingSession

Openable: TypeAlias = Subject | PathLike
OpenableData: TypeAlias = Data | PathLike | None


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
    if isinstance(data, str | os.PathLike) or is_frame(data):
        like = training if isinstance(training, Dataset) else None
        return load_data(data, model=subject, like=like)  # type: ignore[arg-type]
    return data


def require_trainable(model: Model) -> None:
    """A session would find this out only at its first step."""
    for node, name in model._graph.node_ids.items():
        if node.op_type in ("ConvInteger", "MatMulInteger"):
            raise ModelError(
                f"This model is quantised: {name!r} computes with integers, so it can be looked "
                "at, but not trained. Train the float model, and quantise it afterwards."
            )


def lacks_labels(data: object) -> bool:
    return isinstance(data, np.ndarray) or (isinstance(data, Dataset) and not data._labelled)
