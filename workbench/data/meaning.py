"""What a model's columns and class numbers stand for, in a session and in a file."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import onnx_ir as ir

from workbench.arrays import INT64, Array, is_float
from workbench.data.classes import loosely
from workbench.data.dataset import Dataset
from workbench.data.rows import derived
from workbench.data.scaling import Scaling
from workbench.data.shapes import sample_fits
from workbench.errors import ArgumentError, FeedError, ModelError, quoted
from workbench.graph.building import Builder
from workbench.graph.graph import Graph
from workbench.graph.metadata import CLASS_NAMES, FEATURE_NAMES, STANDARDIZES_INPUT
from workbench.graph.training_info import drop_if_it_computes_with
from workbench.graph.types import TensorType, format_shape

Data = TypeVar("Data", bound=Dataset)


class Meaning(NamedTuple):
    feature_names: list[str] | None = None
    class_names: list[str] | None = None
    scaling: Scaling | None = None
    """What the data must have undergone before it is fed."""

    @classmethod
    def of(cls, data: Dataset) -> Meaning:
        return cls(data.feature_names, data.class_names, data.scaling)

    @classmethod
    def stored_in(cls, graph: Graph) -> Meaning:
        labels = [str(label) for label in graph.classifier.labels or ()]
        labels = [] if labels == [str(number) for number in range(len(labels))] else labels
        return cls(_names(graph.ir, FEATURE_NAMES), _names(graph.ir, CLASS_NAMES) or labels or None)

    def applied(self, data: Data) -> Data:
        """With these columns' order and these classes' numbers, where it has the same names."""
        order = _positions(self.feature_names, data.feature_names)
        if order and order != sorted(order) and len(order) == data.x.shape[-1]:
            x = derived(data.x, change=partial(np.take, indices=order, axis=-1))
            scaling = data.scaling and data.scaling.reordered(order)
            data = data._with(x=x, feature_names=self.feature_names, scaling=scaling)
        numbers = _positions(data.class_names, self.class_names)
        if numbers == list(range(len(numbers or ()))):
            return data._with(class_names=self.class_names)
        if numbers and data.y.dtype.kind in "iu" and data.y.ndim == 1:
            y, names = np.array(data.y, INT64), self.class_names
            named = (y >= 0) & (y < len(numbers))  # others, such as -100, are there to be ignored
            y[named] = np.array(numbers)[y[named]]
            return data._with(y=y, class_names=names)
        return data

    def require(self, data: Dataset) -> None:
        """Refuses test data whose numbers would mean something else, even after `applied`."""
        ours, theirs = self.class_names, data.class_names
        if ours and theirs and ours != theirs and set(ours) & set(theirs):
            raise FeedError(
                f"This data has the classes {quoted(theirs)}, but the training data had "
                f"{quoted(ours)}. Load both with the same classes=[...]."
            )
        if self.scaling != data.scaling:
            raise FeedError(
                "This data is not scaled as the training data was, so its results would be wrong. "
                "Use split(0.8, scale=True), or test.standardized(like=train)."
            )


def labels_for(classes: Sequence[int] | Sequence[str] | None, data: Dataset) -> Array:
    """The data's labels, as a model takes them whose graph names its `classes`."""
    if not classes or not data.class_names:
        return data.y
    numbers = _positions(data.class_names, [str(label) for label in classes])
    if numbers is None and classes == tuple(range(len(classes))):
        return data.y  # such a model only numbers them
    if numbers is None:
        raise FeedError(
            f"The data has the classes {quoted(data.class_names)}, but the model's are "
            f"{quoted(classes)}. For other classes, use model.replace_head."
        )
    taken = numbers if isinstance(classes[0], str) else [classes[number] for number in numbers]
    return np.asarray(np.array(taken, INT64)[np.asarray(data.y)])


def _positions(wanted: list[str] | None, among: list[str] | None) -> list[int] | None:
    """None unless each is there. Letter case counts only where it tells names apart."""
    exact = {str(name): index for index, name in enumerate(among or ())}
    loose = {loosely(name): index for name, index in exact.items()}
    found = [exact.get(str(name), loose.get(loosely(str(name)), -1)) for name in wanted or ()]
    return found if found and -1 not in found and len(set(found)) == len(found) else None


def _names(model: ir.Model, key: str) -> list[str] | None:
    try:
        names = json.loads(model.metadata_props.get(key, "null"))
    except (ValueError, RecursionError):  # another tool's use of the same key
        return None
    return [str(name) for name in names] if isinstance(names, list) and names else None


def scales_its_input(graph: Graph) -> bool:
    return STANDARDIZES_INPUT in graph.ir.metadata_props


def with_meaning(graph: Graph, data: Dataset, known: Meaning) -> ir.Model:
    """A model that takes the raw features of `data`, and has its names as metadata."""
    if not isinstance(data, Dataset):
        raise ArgumentError(f"data must be the training Dataset, not a {type(data).__name__}.")
    data = known.applied(data)
    model = graph.ir.clone()
    for key, names in [(FEATURE_NAMES, data.feature_names), (CLASS_NAMES, data.class_names)]:
        if names:
            model.metadata_props[key] = json.dumps([str(name) for name in names])
    if data.scaling is not None:
        name, declared = next(iter(graph.inputs.items()))
        if len(graph.inputs) > 1 or not (
            isinstance(declared, TensorType) and is_float(declared.dtype)
        ):
            raise ModelError("Scaling can only go into a model that has one input, of floats.")
        if not sample_fits(data.x.shape[1:], declared):
            raise FeedError(
                f"The data has shape {data.x.shape}, but the model takes "
                f"{format_shape(declared.shape)}. Pass the dataset that it was trained on."
            )
        _prepend(model, name, data.scaling)
        model.metadata_props[STANDARDIZES_INPUT] = "true"
    return model


def _prepend(model: ir.Model, name: str, scaling: Scaling) -> None:
    raw = next(value for value in model.graph.inputs if value.name == name)
    assert raw.dtype is not None
    readers = list(raw.uses())
    rank = len(raw.shape) if raw.shape else scaling.mean.ndim + 1
    drop_if_it_computes_with(model, name)
    builder = Builder(model)
    builder.before = next(iter(model.graph), None)
    # Raw features may be too large for float16, so a narrow type is widened meanwhile.
    wide = raw.dtype if raw.dtype.itemsize >= 4 else ir.DataType.FLOAT
    x = raw if wide == raw.dtype else builder.node("scaling", "Cast", raw, to=wide)
    for operator, numbers in [("Sub", scaling.mean), ("Div", scaling.std)]:
        x = builder.with_constant("scaling", operator, x, numbers.astype(wide.numpy()), rank)
    x = x if wide == raw.dtype else builder.node("scaling", "Cast", x, to=raw.dtype)
    for node, index in readers:
        node.replace_input_with(index, x)
