"""Which pixels of a picture a score depends on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import product
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from workbench.analysis.cancellable import last_of
from workbench.analysis.predictions.images import Images
from workbench.analysis.predictions.predictor import Batch, Predictor, predictor_for
from workbench.analysis.predictions.results import class_name, class_number
from workbench.analysis.probe import Subject
from workbench.analysis.samples import pick_rows
from workbench.arrays import FLOAT32, Array, is_float
from workbench.compiler.program import Program
from workbench.engine.function import Function
from workbench.errors import ArgumentError, ModelError, unknown_name
from workbench.model.forward import signature_for
from workbench.primitives.differentiation import gradients
from workbench.primitives.elementwise import cast
from workbench.primitives.movement import reshape
from workbench.primitives.tensor import Tensor
from workbench.training.loop.batches import Data

Method = Literal["gradient", "occlusion"]

_SEED = ""  # no value has this name
_PATCHES_ACROSS = 7
_BATCH_BYTES = 1 << 20


class Saliency(NamedTuple):
    values: Array
    """One number per pixel, positive where it speaks for the target."""
    image: Array
    """As (height, width, 3) bytes."""
    target: int
    name: str
    method: Method


def saliency_map(
    subject: Subject,
    data: Data | Array,
    sample: int = 0,
    *,
    target: int | str | None = None,
    method: Method | None = None,
) -> Saliency:
    """For one sample's score of a class, by default the predicted one, or of an output.

    "gradient" is the slope of that logit by each pixel's brightness. "occlusion" is how far it
    falls when a patch takes the picture's mean colour, and is the default for quantised models.
    """
    predictor, data = predictor_for(subject, data)
    (batch,) = pick_rows(predictor.probe, data, [sample])
    return last_of(Explainer(predictor).explaining(batch, target, method))


def pictures_of(predictor: Predictor) -> tuple[str, Images] | None:
    """The first input that holds pictures."""
    samples = predictor.samples
    for name in predictor.inputs:
        if images := Images.of(samples.batches[0][name], samples.feature_names, samples.scaling):
            return name, images
    return None


class Explainer:
    def __init__(self, predictor: Predictor) -> None:
        if (pictures := pictures_of(predictor)) is None:
            raise ArgumentError("Saliency is for pictures, and none of the inputs holds any.")
        if not self.suits(predictor):
            raise ModelError("Saliency needs one set of scores per sample, and this has none.")
        self._predictor, (self._input, self._images) = predictor, pictures
        graph, output = predictor.probe.graph, predictor.probe.output
        self._take = predictor.samples.axes.take
        self._signature = signature_for(graph, [output], predictor.samples.batches[0])
        self._slope = Function(self._backward, backend=predictor.probe.backend)
        # Rounding has no slope.
        nodes = graph.needed_for([output])[0]
        rounds = any(node.op_type.endswith("QuantizeLinear") for node in nodes)
        smooth = not rounds and is_float(getattr(graph.inputs[self._input], "dtype", FLOAT32))
        self.methods: list[Method] = ["gradient", "occlusion"] if smooth else ["occlusion"]

    @staticmethod
    def suits(predictor: Predictor) -> bool:
        task = predictor.task
        return task.kind != "verdicts" and sum(size > 1 for size in task.shape) < 2

    def explaining(
        self, batch: Batch, target: int | str | None, method: Method | None
    ) -> Iterator[Saliency | None]:
        """For the batch's first sample. None wherever the caller can give up."""
        predictor, method = self._predictor, method or self.methods[0]
        if method not in self.methods:
            raise unknown_name("saliency method for this model", method, self.methods)
        one = self._take({name: batch[name] for name in predictor.inputs}, [0])
        size, names = prod(predictor.task.shape), predictor.samples.class_names or ()
        binary = predictor.task.kind == "marks" and size == 1
        if target is None:
            target = next((s.number for s in predictor.best_scores(one, 1)), 0)
        number = class_number(target, 2 if binary else size, names)
        seed = np.zeros(size, FLOAT32)
        seed[0 if binary else number] = -1 if binary and not number else 1

        if method == "gradient":
            values = self._gradient(one, seed)
        else:
            for values in self._occluding(one, seed):  # noqa: B007
                yield None
        image = self._images.coloured(one[self._input], max(values.shape))[0]
        yield Saliency(values, image, number, class_name(number, names), method)

    def _gradient(self, one: Batch, seed: Array) -> Array:
        size = self._predictor.samples.fixed_size or 1
        seeds = np.zeros((size, seed.size), FLOAT32)
        seeds[0] = seed
        feeds = {**self._signature.convert(self._take(one, [0] * size)), _SEED: seeds}
        slope = self._slope(feeds, *self._predictor.probe.buffers())["slope"]
        return np.asarray(self._images.pixels(slope)[0].sum(-1))

    def _backward(
        self, feeds: dict[str, Tensor], parameters: Mapping[str, Tensor] | None = None
    ) -> Program:
        seed, probe = feeds.pop(_SEED), self._predictor.probe
        values = probe.traced(feeds, parameters, [self._input])
        scores = self._predictor.task.read(values[probe.output])
        seed = cast(reshape(seed, scores.shape), scores.dtype)
        return Program({"slope": gradients({scores: seed}, [values[self._input]])[0]})

    def _occluding(self, one: Batch, seed: Array) -> Iterator[Array]:
        """The mean fall over the patches that cover each pixel, so far."""
        predictor, x = self._predictor, one[self._input]
        picture = self._images.pixels(x)[0]
        patches = list(product(*map(_spans, picture.shape[:2])))

        def scores(pictures: Array) -> Array:
            feeds = self._take(one, [0] * len(pictures))
            feeds[self._input] = self._images.as_samples(pictures, x)
            values = predictor.scores(feeds)
            if predictor.task.kind != "numbers":
                values = predictor.logits(values)
                values = (
                    values[..., 1] - values[..., 0] if predictor.task.kind == "marks" else values
                )
            return np.asarray(values.reshape(len(pictures), -1)[:, seed != 0][:, 0] * seed.sum())

        (whole,), filling = scores(picture[None]), picture.mean((0, 1))
        falls, covers = np.zeros((2, *picture.shape[:2]))
        size = max(_BATCH_BYTES // picture.nbytes, 1)
        for start in range(0, len(patches), size):
            group = patches[start : start + size]
            pictures = np.repeat(picture[None], len(group), 0)
            for hidden, patch in zip(pictures, group, strict=True):
                hidden[patch] = filling
            for patch, score in zip(group, scores(pictures), strict=True):
                falls[patch] += whole - score
                covers[patch] += 1
            yield (falls / np.maximum(covers, 1)).astype(FLOAT32)


def _spans(length: int) -> list[slice]:
    """Each overlaps the next by about half."""
    width = -(-length // _PATCHES_ACROSS)
    starts = np.linspace(0, length - width, 2 * _PATCHES_ACROSS - 1).round().astype(int)
    return [slice(start, start + width) for start in dict.fromkeys(starts.tolist())]
