"""Runs a model as Vespa's `OnnxEvaluator` does."""

import re
from collections.abc import Mapping
from typing import NamedTuple, overload

from workbench.arrays import Array
from workbench.compat.vespa.conversions import to_onnx, to_vespa, vespa_type
from workbench.compat.vespa.tensor import Tensor
from workbench.compat.vespa.types import TensorType
from workbench.data.owners import graph_of
from workbench.engine.support import require_support
from workbench.errors import FeedError, ModelError, quoted, unknown_name
from workbench.graph import types as onnx_types
from workbench.graph.io.reading import Source
from workbench.model.model import load

Inputs = Mapping[str, Tensor | str]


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
            name: IdAndType(_normalised(name), vespa_type(declared.dtype, declared.shape or ()))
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
            _normalised(name): to_vespa(values, f"Output {name!r}")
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
            feeds[name] = to_onnx(tensor, self._inputs.types[name].dtype, f"Input {name!r}")
        if missing := [name for name in self._inputs.types if name not in feeds]:
            raise FeedError(f"Vespa needs every input, so {quoted(missing)} must be given too.")
        return feeds
