"""Which pixels of a picture, or tokens of a text, a score depends on."""

from __future__ import annotations

from abc import ABC, abstractmethod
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
from workbench.engine.call_shapes import free_axes_of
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
_PATCHES_ACROSS, _SHORT_TEXT = 7, 128
_BATCH_BYTES, _TEXTS_AT_ONCE = 1 << 20, 32


class Saliency(NamedTuple):
    values: Array
    """One number per pixel or token, positive where it speaks for the target."""
    image: Array | None
    """As (height, width, 3) bytes."""
    target: int
    name: str
    method: Method
    tokens: list[str] | None = None


def saliency_map(
    subject: Subject,
    data: Data | Array,
    sample: int = 0,
    *,
    target: int | str | None = None,
    method: Method | None = None,
) -> Saliency:
    """What one sample's score owes to each pixel or token.

    The score is that of a class, by default the predicted one, or of an output.

    "gradient" is the slope of that logit by each pixel's brightness. "occlusion" is how far it
    falls when a patch takes the picture's mean colour, and is the default for quantised models.

    For a text, "occlusion" leaves out one token at a time, and is the default unless a text has
    over 128 tokens. "gradient" is the slope by each token's embedding, times that embedding.
    """
    predictor, data = predictor_for(subject, data)
    (batch,) = pick_rows(predictor.probe, data, [sample])
    return last_of(explainer_for(predictor).explaining(batch, sample, target, method))


def pictures_of(predictor: Predictor) -> tuple[str, Images] | None:
    """The first input that holds pictures."""
    samples = predictor.samples
    for name in predictor.inputs:
        if images := Images.of(samples.batches[0][name], samples.feature_names, samples.scaling):
            return name, images
    return None


def explainer_for(predictor: Predictor) -> Explainer:
    if not (predictor.samples.texts or pictures_of(predictor)):
        raise ArgumentError("Saliency is for pictures and texts, and no input holds any.")
    if not Explainer.suits(predictor):
        raise ModelError("Saliency needs one set of scores per sample, and this has none.")
    return (_OfTokens if predictor.samples.texts else _OfPixels)(predictor)


class Explainer(ABC):
    def __init__(self, predictor: Predictor, watched: str | None) -> None:
        """`watched` is the value that the slope is taken by, if there is one."""
        self._predictor, self._watched = predictor, watched or ""
        graph, output = predictor.probe.graph, predictor.probe.output
        self._take = predictor.samples.axes.take
        self._signature = signature_for(graph, [output], predictor.samples.batches[0])
        self._slope = Function(self._backward, predictor.probe.backend, free_axes_of(graph))
        # Rounding has no slope.
        nodes = graph.needed_for([output])[0]
        smooth = watched and not any(node.op_type.endswith("QuantizeLinear") for node in nodes)
        self.methods: list[Method] = ["gradient", "occlusion"] if smooth else ["occlusion"]

    @staticmethod
    def suits(predictor: Predictor) -> bool:
        task = predictor.task
        return task.kind != "verdicts" and sum(size > 1 for size in task.shape) < 2

    def explaining(
        self, batch: Batch, row: int, target: int | str | None, method: Method | None
    ) -> Iterator[Saliency | None]:
        """For the batch's first sample, which is that row. None wherever the caller can give up."""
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
            for values in self._occluding(one, row, seed):  # noqa: B007
                yield None
        found = Saliency(values, None, number, class_name(number, names), method)
        yield self._with_sample(found, one, row)

    def _gradient(self, one: Batch, seed: Array) -> Array:
        size = self._predictor.samples.fixed_size or 1
        seeds = np.zeros((size, seed.size), FLOAT32)
        seeds[0] = seed
        feeds = {**self._signature.convert(self._take(one, [0] * size)), _SEED: seeds}
        found = self._slope(feeds, *self._predictor.probe.buffers())
        return self._summed(found["slope"], found["value"])

    def _backward(
        self, feeds: dict[str, Tensor], parameters: Mapping[str, Tensor] | None = None
    ) -> Program:
        seed, probe = feeds.pop(_SEED), self._predictor.probe
        values = probe.traced(feeds, parameters, [self._watched])
        scores, value = self._predictor.task.read(values[probe.output]), values[self._watched]
        seed = cast(reshape(seed, scores.shape), scores.dtype)
        return Program({"slope": gradients({scores: seed}, [value])[0], "value": value})

    def _scores(self, feeds: Batch, seed: Array) -> Array:
        """Each sample's, for the target."""
        predictor = self._predictor
        values = predictor.scores(feeds)
        if predictor.task.kind != "numbers":
            values = predictor.logits(values)
            values = values[..., 1] - values[..., 0] if predictor.task.kind == "marks" else values
        return np.asarray(values.reshape(len(values), -1)[:, seed != 0][:, 0] * seed.sum())

    @abstractmethod
    def _summed(self, slope: Array, value: Array) -> Array:
        """One number for each pixel or token of the first sample."""

    @abstractmethod
    def _occluding(self, one: Batch, row: int, seed: Array) -> Iterator[Array]:
        """How far the score falls without each part, so far."""

    @abstractmethod
    def _with_sample(self, found: Saliency, one: Batch, row: int) -> Saliency: ...


class _OfPixels(Explainer):
    def __init__(self, predictor: Predictor) -> None:
        pictures = pictures_of(predictor)
        assert pictures
        self._input, self._images = pictures
        dtype = getattr(predictor.probe.graph.inputs[self._input], "dtype", FLOAT32)
        super().__init__(predictor, self._input if is_float(dtype) else None)

    def _summed(self, slope: Array, value: Array) -> Array:
        return np.asarray(self._images.pixels(slope)[0].sum(-1))

    def _with_sample(self, found: Saliency, one: Batch, row: int) -> Saliency:
        (image,) = self._images.coloured(one[self._input], max(found.values.shape))
        return found._replace(image=image)

    def _occluding(self, one: Batch, row: int, seed: Array) -> Iterator[Array]:
        """The mean fall over the patches that cover each pixel."""
        picture = self._images.pixels(x := one[self._input])[0]
        patches = list(product(*map(_spans, picture.shape[:2])))

        def scores(pictures: Array) -> Array:
            feeds = self._take(one, [0] * len(pictures))
            feeds[self._input] = self._images.as_samples(pictures, x)
            return self._scores(feeds, seed)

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


class _OfTokens(Explainer):
    def __init__(self, predictor: Predictor) -> None:
        assert predictor.samples.texts
        self._texts, graph = predictor.samples.texts, predictor.probe.graph
        embeddings = [
            node.outputs[0].name
            for node, index in graph.flows.uses(graph.values[self._texts.ids_name])
            if index == 1 and node.op_type in ("Gather", "GatherBlockQuantized")
        ]
        is_plain = len(embeddings) == 1 and embeddings[0] in graph.values
        super().__init__(predictor, embeddings[0] if is_plain else None)
        # A transformer's slopes are noisy, but occlusion takes a run for each token.
        if self._texts.lengths.max() <= _SHORT_TEXT:
            self.methods.reverse()

    def _summed(self, slope: Array, value: Array) -> Array:
        per_token = (slope * value).sum(-1, FLOAT32)
        return np.asarray(per_token.reshape(self._predictor.samples.fixed_size or 1, -1)[0])

    def _with_sample(self, found: Saliency, one: Batch, row: int) -> Saliency:
        tokens = [token.text for token in self._texts.tokens(row)]
        return found._replace(values=found.values[: len(tokens)], tokens=tokens)

    def _occluding(self, one: Batch, row: int, seed: Array) -> Iterator[Array]:
        """Special tokens stay, since no text is without them."""
        tokens = self._texts.tokens(row)
        places = [place for place, token in enumerate(tokens) if not token.special]
        falls, (whole,) = np.zeros(len(tokens), FLOAT32), self._scores(one, seed)
        yield falls
        size = self._predictor.samples.per_batch(_TEXTS_AT_ONCE)
        for start in range(0, len(places) if len(tokens) > 1 else 0, size):
            group = places[start : start + size]
            falls[group] = whole - self._scores(self._without(one, group), seed)
            yield falls

    def _without(self, one: Batch, places: list[int]) -> Batch:
        """A copy of the sample for each place, in which the later tokens have moved up."""
        inputs, feeds = self._texts.inputs, self._take(one, [0] * len(places))
        kept = np.arange(inputs.length or one[self._texts.ids_name].shape[1] - 1)
        sources = kept + (kept >= np.array(places)[:, None])
        for name, role in inputs.roles.items():
            if role == "positions":
                feeds[name] = feeds[name][:, kept]
            elif role in ("ids", "mask", "types"):
                padding = self._texts.format.tokenizer.padding * (role == "ids")
                feeds[name] = np.append(one[name][0], padding).astype(one[name].dtype)[sources]
        return feeds


def _spans(length: int) -> list[slice]:
    """Each overlaps the next by about half."""
    width = -(-length // _PATCHES_ACROSS)
    starts = np.linspace(0, length - width, 2 * _PATCHES_ACROSS - 1).round().astype(int)
    return [slice(start, start + width) for start in dict.fromkeys(starts.tolist())]
