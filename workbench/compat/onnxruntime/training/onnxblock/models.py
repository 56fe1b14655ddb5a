"""Blocks whose results become a model's outputs."""

from collections.abc import Sequence
from typing import Any

import onnx
import onnx_ir as ir
from onnx import numpy_helper

from workbench.compat.onnxruntime.training.generation.graphs import training_graph, with_loss
from workbench.compat.onnxruntime.training.generation.source import read_forward
from workbench.compat.onnxruntime.training.onnxblock.block import Block, typed_values, value_names
from workbench.errors import ArgumentError, unknown_name
from workbench.transforms.export import in_inference_mode


def set_outputs(model: onnx.ModelProto, result: object) -> None:
    """`result` is what a block returned."""
    names = [result] if isinstance(result, str) else result
    if not isinstance(names, Sequence) or not names or not all(isinstance(x, str) for x in names):
        raise ArgumentError(f"build must return the name of a value, or several, not {result!r}.")
    for name in set(names).difference(known := value_names(model.graph)):
        raise unknown_name("value in the graph", name, known)
    values = typed_values(model)[1]
    outputs = [ir.serde.serialize_value(values[name]) for name in names]
    model.graph.ClearField("output")
    model.graph.output.extend(outputs)


class ForwardBlock(Block):
    """A block that builds a model without gradients."""

    _model: onnx.ModelProto | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = super().__call__(*args, **kwargs)
        set_outputs(self.base, result)
        self._model = self.base
        return result

    def to_model_proto(self) -> onnx.ModelProto:
        """The model that calling the block built."""
        if self._model is None:
            raise _not_built()
        return self._model


class TrainingBlock(Block):
    """A block that builds a training graph. The first of its results is the loss."""

    def __init__(self) -> None:
        self._trains: dict[str, bool] = {}
        self._models: tuple[onnx.ModelProto, onnx.ModelProto] | None = None

    def requires_grad(self, argument_name: str, value: bool = True) -> None:
        """Says whether the parameter of that name trains."""
        self._trains[argument_name] = value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = super().__call__(*args, **kwargs)
        set_outputs(self.base, result)
        trainable = [name for name, trains in self._trains.items() if trains]
        frozen = [name for name, trains in self._trains.items() if not trains]
        self._forward = read_forward(self.base, trainable, frozen)
        objective = with_loss(self._forward, None, [], [])
        training, evaluating = (
            training_graph(objective, self._forward),
            in_inference_mode(objective),
        )
        self._models = ir.serde.serialize_model(training), ir.serde.serialize_model(evaluating)
        self.base.CopyFrom(self._models[0])
        return result

    def to_model_proto(self) -> tuple[onnx.ModelProto, onnx.ModelProto]:
        """The training graph and the eval graph."""
        if self._models is None:
            raise _not_built()
        return self._models

    def parameters(self) -> tuple[list[onnx.TensorProto], list[onnx.TensorProto]]:
        """The trainable and the frozen ones, as `save_checkpoint` takes them."""
        if self._models is None:
            raise _not_built()
        trainable, frozen = (
            [numpy_helper.from_array(array, name) for name, array in arrays.items()]
            for arrays in (self._forward.trainable, self._forward.frozen)
        )
        return trainable, frozen


def _not_built() -> ArgumentError:
    return ArgumentError("Call the block first, inside `with onnxblock.base(model):`.")
