"""Runs a model as Vespa's `OnnxEvaluator` does. Its conversions wrap and clamp silently."""

import re
import warnings
from collections.abc import Iterable, Mapping
from typing import NamedTuple, overload

import numpy as np

from workbench.arrays import Array, DType, is_float
from workbench.compat.vespa.tensor import Tensor
from workbench.compat.vespa.types import Dimension, TensorType
from workbench.data.owners import graph_of
from workbench.engine.support import require_support
from workbench.errors import FeedError, ModelError, quoted, unknown_name
from workbench.graph import types as onnx_types
from workbench.graph.io.reading import Source
from workbench.model.model import load

Inputs = Mapping[str, Tensor | str]
_CELL_TYPES = {
    "float64": "double",
    "float32": "float",
    "float16": "float",
    "bfloat16": "bfloat16",
    "int8": "int8",
    "int16": "double",
    "int32": "double",
    "int64": "double",
}


class IdAndType(NamedTuple):
    id: str
    """The normalised name."""
    type: TensorType


def _normalised(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_$@]", "_", name)


class _Side:
    """A model's inputs, or its outputs."""

    def __init__(self, kind: str, declared: Mapping[str, onnx_types.ValueType]) -> None:
        self._kind = kind
        self._onnx_names: dict[str, str] = {}
        self.types: dict[str, onnx_types.TensorType] = {}
        for name, value_type in declared.items():
            if not isinstance(value_type, onnx_types.TensorType):
                raise ModelError(
                    f"The {kind} {name!r} is a {value_type}, but Vespa takes only tensors. Export "
                    "the model without sequences and maps (in skl2onnx, with zipmap=False)."
                )
            if (other := self._onnx_names.setdefault(_normalised(name), name)) != name:
                raise ModelError(
                    f"The {kind}s {other!r} and {name!r} are both {_normalised(name)!r} to Vespa, "
                    "which would not load the model. Rename one."
                )
            self.types[name] = value_type

    def onnx_name(self, name: str) -> str:
        if name in self.types:
            return name
        if name not in self._onnx_names:
            raise unknown_name(self._kind, name, self._onnx_names)
        return self._onnx_names[name]

    def listing(self) -> dict[str, IdAndType]:
        return {
            name: IdAndType(_normalised(name), _vespa_type(declared.dtype, declared.shape or ()))
            for name, declared in self.types.items()
        }


class OnnxEvaluator:
    """A model from a path or bytes, with the names, types and conversions that it has in Vespa."""

    def __init__(self, source: Source) -> None:
        self._model = load(source)
        require_support(graph_of(self._model))
        self._inputs = _Side("input", self._model.inputs)
        self._outputs = _Side("output", self._model.outputs)

    @property
    def inputs(self) -> dict[str, IdAndType]:
        """By ONNX name, each input's normalised name and type."""
        return self._inputs.listing()

    @property
    def outputs(self) -> dict[str, IdAndType]:
        """By ONNX name, each output's normalised name and type."""
        return self._outputs.listing()

    @property
    def input_info(self) -> dict[str, TensorType]:
        """Types by normalised name."""
        return dict(self.inputs.values())

    @property
    def output_info(self) -> dict[str, TensorType]:
        """Types by normalised name."""
        return dict(self.outputs.values())

    @overload
    def evaluate(self, inputs: Inputs, output: None = None) -> dict[str, Tensor]: ...

    @overload
    def evaluate(self, inputs: Inputs, output: str) -> Tensor: ...

    def evaluate(self, inputs: Inputs, output: str | None = None) -> Tensor | dict[str, Tensor]:
        """One output, or all of them by normalised name.

        An input is a `Tensor` or its literal. Names may be ONNX's or normalised.
        """
        wanted = None if output is None else self._outputs.onnx_name(output)
        results = {
            _normalised(name): _to_vespa(values, f"Output {name!r}")
            for name, values in self._model.run(self._feeds(inputs), wanted).items()
        }
        return results if wanted is None else results[_normalised(wanted)]

    def _feeds(self, inputs: Inputs) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            raise FeedError(f"Expected a dict of tensors by name, not a {type(inputs).__name__}.")
        feeds = {}
        for spelling, given in inputs.items():
            name = self._inputs.onnx_name(spelling)
            if name in feeds:
                raise FeedError(
                    f"Input {name!r} is also given as {_normalised(name)!r}. Vespa would use "
                    "either value, so pass only one."
                )
            tensor = given if isinstance(given, Tensor) else Tensor.parse(given)
            feeds[name] = _to_onnx(tensor, self._inputs.types[name].dtype, f"Input {name!r}")
        if missing := [name for name in self._inputs.types if name not in feeds]:
            raise FeedError(f"Vespa needs every input, so {quoted(missing)} must be given too.")
        return feeds


def _vespa_type(dtype: DType, shape: Iterable[onnx_types.Dimension]) -> TensorType:
    dimensions = [
        Dimension(f"d{axis}", size if isinstance(size, int) and size > 0 else None)
        for axis, size in enumerate(shape)
    ]
    return TensorType(_CELL_TYPES.get(dtype.name, "double"), dimensions)


def _check_supported(dtype: DType, what: str) -> None:
    if dtype.name not in _CELL_TYPES:
        raise ModelError(
            f"{what} holds {'text' if dtype.hasobject else dtype}, which Vespa cannot convert. "
            f"Export the model with one of {quoted(_CELL_TYPES)} there."
        )


def _to_onnx(tensor: Tensor, dtype: DType, what: str) -> Array:
    """Neither the tensor's cell type nor the names of its dimensions matter."""
    _check_supported(dtype, what)
    values = tensor.numpy()
    if not is_float(dtype):
        wide = _truncated(values, np.dtype(np.int64 if dtype == np.int64 else np.int32))
        return wide.astype(dtype)  # keeps the low bits
    with np.errstate(over="ignore", invalid="ignore"):
        return (values if dtype == np.float64 else values.astype(np.float32)).astype(dtype)


def _truncated(values: Array, dtype: DType) -> Array:
    """Java's cast to int or long."""
    limits = np.iinfo(dtype)
    values = np.nan_to_num(values.astype(np.float64))
    too_large = values >= float(limits.max)  # not clipped: a double cannot hold long's maximum
    fitting = np.where(too_large, 0, np.maximum(values, limits.min)).astype(dtype)
    return np.where(too_large, limits.max, fitting)


def _to_vespa(values: Array, what: str) -> Tensor:
    _check_supported(values.dtype, what)
    found = _vespa_type(values.dtype, values.shape)
    axes = [int(dimension.name[1:]) for dimension in found.dimensions]
    if axes != sorted(axes):
        warnings.warn(
            f"{what} has {values.ndim} axes. Vespa sorts d10 before d2 without moving the cells, "
            "so they are mislabelled, here as there. Reshape it to at most 10 axes.",
            stacklevel=2,
        )
    return Tensor(found, values.reshape([values.shape[axis] for axis in axes]))
