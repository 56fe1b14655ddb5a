"""Which tokens each token attends to.

The weights are read off the trace, so they are found in fused operators too, which never put them
out.
"""

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from workbench.analysis.probe import Probe, Subject
from workbench.analysis.samples import Samples, pick_rows
from workbench.arrays import FLOAT32, INT64, Array
from workbench.compiler.program import Program
from workbench.data.dataset import Dataset
from workbench.engine.call_shapes import free_axes_of
from workbench.engine.function import Function
from workbench.errors import ArgumentError, ModelError, whole_number
from workbench.model.forward import signature_for
from workbench.primitives import elementwise as ew
from workbench.primitives.attention.attend import Attend
from workbench.primitives.attention.recognition import fusing
from workbench.primitives.softmax import Softmax
from workbench.primitives.tensor import Tensor, ancestry, constant, setting

_LAYER = ""  # no value has this name


class AttentionMap(NamedTuple):
    weights: Array
    """As (heads, tokens, tokens). A row tells where its token looks, and sums to one."""
    tokens: list[str]
    layers: int
    """How many the model has."""


def attention_map(
    subject: Subject, data: Dataset, sample: int = 0, *, layer: int | None = None
) -> AttentionMap:
    """Each head's attention among the tokens of one text.

    `layer` counts from 0. Without it, the result is the mean of all layers.
    """
    samples = Samples(probe := Probe(subject), data)
    if samples.texts is None:
        raise ArgumentError("Attention is shown over tokens. Pass workbench.data.Texts.")
    (batch,) = pick_rows(probe, data, [sample])
    tokens = [token.text for token in samples.texts.tokens(sample)]
    weights, layers = AttentionReader(probe, samples).weights(batch, len(tokens), layer)
    return AttentionMap(weights, tokens, layers)


class AttentionReader:
    """The layer is a feed, so that one executable serves them all."""

    def __init__(self, probe: Probe, samples: Samples) -> None:
        assert samples.texts
        self._probe, self._samples, self._ids = probe, samples, samples.texts.ids_name
        self._signature = signature_for(probe.graph, [probe.output], samples.batches[0])
        self._read = Function(self._build, probe.backend, free_axes_of(probe.graph))

    def weights(
        self, batch: Mapping[str, Array], length: int, layer: int | None
    ) -> tuple[Array, int]:
        """Among the first `length` tokens of the first sample. Also the number of layers."""
        chosen = -1 if layer is None else whole_number("layer", layer, minimum=0)
        one = self._samples.axes.take(batch, [0] * (self._samples.fixed_size or 1))
        feeds = {**self._signature.convert(one), _LAYER: np.array(chosen, INT64)}
        found = self._read(feeds, *self._probe.buffers())
        if chosen >= (layers := int(found["layers"])):
            raise ArgumentError(f"There is no layer {layer}. Choose from 0 to {layers - 1}.")
        return found["weights"][0, :, :length, :length], layers

    def _build(
        self, feeds: dict[str, Tensor], parameters: Mapping[str, Tensor] | None = None
    ) -> Program:
        chosen, (rows, length) = feeds.pop(_LAYER), feeds[self._ids].shape
        with setting(fusing, False):
            output = self._probe.traced(feeds, parameters)[self._probe.output]
        layers = [
            x
            for x in map(_weights_in, ancestry([output]))
            if x is not None
            and x.ndim == 4
            and (x.shape[0], *x.shape[2:]) == (rows, length, length)
        ]
        if not layers or len({x.shape[1] for x in layers}) > 1:
            raise ModelError(
                "This model has no layers of attention among all of its tokens, with the same "
                "number of heads in each. The Node panel shows any value that it computes."
            )
        mean = ew.cast(chosen < 0, FLOAT32) / len(layers)
        parts = (
            ew.cast(x, FLOAT32) * (mean + ew.cast(ew.equal(chosen, index), FLOAT32))
            for index, x in enumerate(layers)
        )
        return Program({"weights": reduce(ew.add, parts), "layers": constant(len(layers), INT64)})


def _weights_in(x: Tensor) -> Tensor | None:
    if x.origin and isinstance(attend := x.origin.primitive, Attend):
        q, k, _, *masks = x.origin.inputs
        return attend.weights(q, k, *masks)
    return x if x.origin and x.origin.primitive == Softmax(x.ndim - 1) else None
