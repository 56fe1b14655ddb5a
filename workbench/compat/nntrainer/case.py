"""One layer, built with `workbench.nn` and run as nntrainer's tests run it."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import onnx

from workbench.arrays import FLOAT32, INT64, Array, Shape
from workbench.compat.nntrainer import layers
from workbench.compat.nntrainer.layers import LayerRecipe, StoredWeight, padded
from workbench.compat.nntrainer.records import Golden, Layout
from workbench.compat.nntrainer.spelling import LayerProperties, parse_shapes
from workbench.errors import ArgumentError, unknown_name
from workbench.model.model import load
from workbench.nn.layer import Signal
from workbench.nn.models import build_proto
from workbench.operators.mode import Mode, current_mode
from workbench.primitives.tensor import constant, setting

_FUNCTIONS: list[Callable[..., Any]] = [
    layers.addition,
    layers.batch_normalization,
    layers.concat,
    layers.conv1d,
    layers.conv2d,
    layers.dropout,
    layers.embedding,
    layers.fully_connected,
    layers.layer_normalization,
    layers.permute,
    layers.reshape,
    layers.rmsnorm,
    layers.swiglu,
    layers.transpose,
    layers.upsample2d,
    layers.attention,
    layers.gru,
    layers.grucell,
    layers.lstm,
    layers.lstmcell,
    layers.multi_head_attention,
    layers.positional_encoding,
    layers.rnn,
    layers.rnncell,
]
_LAYERS = {function.__name__: function for function in _FUNCTIONS}

_FORWARD_PASSES = 5
_INCOMING_DERIVATIVE = 2.0

Named = dict[str, Array]


class Case:
    def __init__(
        self,
        layer: str,
        properties: Iterable[str],
        input_shapes: str | Sequence[str],
        format: str,
        inference: bool,
    ) -> None:
        if not isinstance(layer, str) or layer not in _LAYERS:
            raise unknown_name("nntrainer layer", layer, _LAYERS)
        if format != "nchw" and (format, layer) != ("nhwc", "fully_connected"):
            raise ArgumentError(
                f"format must be 'nchw', or for fully_connected 'nhwc', not {format!r}."
            )
        shapes = parse_shapes(input_shapes)
        if format == "nhwc":
            shapes = [(b, h, w, c) for b, c, h, w in shapes]
        self._function = _LAYERS[layer]
        self._recipe = LayerRecipe(LayerProperties(layer, properties), inference)
        self._inputs = {f"input{number}": shape for number, shape in enumerate(shapes, 1)}
        self._outputs: dict[str, Shape] = {}

        samples = {name: shape[1:] for name, shape in self._inputs.items()}
        proto = build_proto(samples, self._forward, seed=0)
        self._recipe.properties.check_all_read()
        self._statistics = {} if inference else _switch_to_training(proto)
        for node in proto.graph.node:
            node.ClearField("doc_string")  # the case decides the mode, not the mark for training
        self._model = load(proto)
        # Only one of the layers has parameters, so the rest of the name tells them apart.
        self._parameters = {n.split(".", 1)[1]: p for n, p in self._model.parameters.items()}

        weights = {w.name: self._places(w).shape for w in self._recipe.weights}
        self.layout: Layout = {
            "initial_weights": weights,
            "inputs": self._inputs,
            "outputs": self._outputs,
            "weight_gradients": {w.name: weights[w.name] for w in self._trainable},
            "final_weights": weights,
            "input_derivatives": self._inputs,
        }
        self.table_rows = weights["table"][2] if layer == "embedding" else None
        """For an embedding, whose input holds indices below this."""

    def _forward(self, *inputs: Signal) -> dict[str, Signal]:
        try:
            inspect.signature(self._function).bind(self._recipe, *inputs)
        except TypeError:
            names = list(inspect.signature(self._function).parameters)[1:]
            raise self._recipe.properties.refusal(
                f"takes the inputs ({', '.join(names)}), but input_shapes has {len(inputs)}."
            ) from None
        result = self._function(self._recipe, *inputs)
        listed = result if isinstance(result, tuple) else [result]
        outputs = {f"output{number}": padded(y) for number, y in enumerate(listed, 1)}
        self._outputs = {n: (self._inputs["input1"][0], *y.shape) for n, y in outputs.items()}
        return outputs

    @property
    def _trainable(self) -> list[StoredWeight]:
        return [weight for weight in self._recipe.weights if weight.trainable]

    def _places(self, weight: StoredWeight) -> Array:
        """Where each element of the weight lies in its parameter."""
        parameter = self._parameters[weight.parameter]
        places = weight.view(np.arange(parameter.size).reshape(parameter.shape))
        return places.reshape((1, 1, 1, *places.shape)[-4:])

    def _as_parameters(self, weights: Named) -> Named:
        values = {p.name: np.zeros(p.shape, FLOAT32) for p in self._parameters.values()}
        for weight in self._recipe.weights:
            values[self._name(weight)].flat[self._places(weight)] = weights[weight.name]
        return values

    def _as_weights(self, values: Named, weights: Iterable[StoredWeight]) -> Named:
        return {w.name: values[self._name(w)].take(self._places(w)) for w in weights}

    def _name(self, weight: StoredWeight) -> str:
        return self._parameters[weight.parameter].name

    def bad_index(self, inputs: Named) -> str | None:
        """Describes the first element of an embedding's input that is no index, if any is."""
        if self.table_rows is None:
            return None
        x = inputs["input1"]
        with np.errstate(invalid="ignore"):
            bad = np.argwhere(~((x >= 0) & (x < self.table_rows) & (x == np.floor(x))))
        if not len(bad):
            return None
        place = tuple(bad[0].tolist())
        return (
            f"'input1' holds {x[place]} at {place}, but an embedding with in_dim="
            f"{self.table_rows} takes whole numbers from 0 to {self.table_rows - 1}."
        )

    def run(self, weights: Named, inputs: Named, seed: int) -> Golden:
        indexed = self.table_rows is not None
        feeds = {name: x.astype(INT64 if indexed else FLOAT32) for name, x in inputs.items()}
        values = self._as_parameters(weights)
        model = self._model.with_parameters(values)
        for _ in range(_FORWARD_PASSES):
            with _mode(seed):
                results = model.run(feeds, [*self._outputs, *self._statistics.values()])
            if self._statistics:
                model = model.with_parameters({n: results[y] for n, y in self._statistics.items()})

        incoming = {n: np.full(s, _INCOMING_DERIVATIVE, FLOAT32) for n, s in self._outputs.items()}
        wrt = [*map(self._name, self._trainable), *([] if indexed else feeds)]
        with _mode(seed):
            gradients = model.gradients(feeds, incoming, wrt=wrt)
        final = {name: parameter.value for name, parameter in model.parameters.items()}
        fed = {name: x.astype(FLOAT32) for name, x in feeds.items()}
        return Golden(
            initial_weights=weights,
            inputs=fed,
            outputs={name: results[name] for name in self._outputs},
            weight_gradients=self._as_weights(gradients, self._trainable),
            final_weights=self._as_weights(final, self._recipe.weights),
            # Indices have no derivative: nntrainer records a copy of them.
            input_derivatives={n: x.copy() if indexed else gradients[n] for n, x in fed.items()},
        )


def _mode(seed: int) -> AbstractContextManager[None]:
    """A fresh one for each pass, so that the backward pass draws the forward pass's mask."""
    return setting(current_mode, Mode(random_key=constant(np.int32(seed % 2**31))))


def _switch_to_training(proto: onnx.ModelProto) -> dict[str, str]:
    """Returns, for each running statistic, the value that holds its update."""
    updates = {}
    for node in proto.graph.node:
        if node.op_type == "Dropout":
            switch = onnx.numpy_helper.from_array(np.array(True), f"{node.name}/training_mode")
            proto.graph.initializer.append(switch)
            node.input.append(switch.name)
        elif node.op_type == "BatchNormalization":
            node.attribute.append(onnx.helper.make_attribute("training_mode", 1))
            updates.update({name: f"{name}/updated" for name in node.input[3:]})
            node.output.extend(updates[name] for name in node.input[3:])
    return updates
