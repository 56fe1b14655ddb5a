"""A page of samples and the selected one in full, as sample_browser.js draws them."""

from collections.abc import Iterator
from functools import lru_cache
from math import ceil

import numpy as np

from workbench.analysis.predictions.images import shrunk
from workbench.analysis.predictions.predictor import ClassScore, Predictor, TokenScores
from workbench.analysis.predictions.results import Predictions, class_number
from workbench.analysis.predictions.saliency import (
    Explainer,
    Method,
    Saliency,
    explainer_for,
    pictures_of,
)
from workbench.analysis.tensors import heat_maps
from workbench.arrays import Array
from workbench.errors import unknown_name
from workbench.widgets.predictions import texts
from workbench.widgets.shared.panel import Content

_PICTURES, _ROWS = 24, 9
_THUMBNAIL, _PORTRAIT = 64, 128
_COLUMNS, _FEATURES, _SCORES = 4, 18, 5


class SampleBrowser:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._samples = predictor, predictor.samples
        self._pictures = pictures_of(predictor)
        explains = (self._pictures or self._samples.texts) and Explainer.suits(predictor)
        self._explainer = explainer_for(predictor) if explains else None
        self._page_size = _PICTURES if self._pictures else _ROWS
        self._image = lru_cache(4 * _PICTURES)(self._make_image)
        self._worst_first, self._page = False, 0
        self._followed: int | None = None
        """The selection that the page was last turned to."""
        self._only: tuple[int | None, int | None] = None, None
        self._target: int | None = None
        self._method: Method | None = self._explainer.methods[0] if self._explainer else None
        self._saliency: tuple[object, object, Saliency] | None = None
        self._scores: tuple[int, object, list[ClassScore]] | None = None
        self._by_token: TokenScores | None = None
        """Of the sample that `_scores` is for."""

    @property
    def choices(self) -> object:
        return self._worst_first, self._page, self._only, self._target, self._method

    def arrange(self, *, worst_first: bool) -> None:
        self._worst_first, self._page, self._followed = worst_first, 0, None

    def only(self, label: int | None, predicted: int | None) -> None:
        self._only = label, predicted

    def turn(self, pages: int) -> None:
        self._page += pages

    def explain(
        self, target: int | None, method: Method | None
    ) -> tuple[int | None, Method | None]:
        """Changes those that are given, and returns both."""
        methods = self._explainer.methods if self._explainer else []
        if method is not None and method not in methods:
            raise unknown_name("saliency method for this model", method, methods)
        if target is not None:
            most = max(self._predictor.classes, self._predictor.positions)
            self._target = class_number(target, most, None)
        self._method = method or self._method
        return self._target, self._method

    def examining(self, index: int) -> Iterator[None]:
        """Finds the sample's scores and its saliency, unless they are known."""
        subject, version = self._subject_of_saliency(index), self._predictor.probe.results_version
        one = self._samples.one(index)
        if not self._scores or self._scores[:2] != (index, version):
            if self._predictor.task.by_token:
                self._by_token = self._predictor.token_scores(one)
            self._scores = index, version, self._predictor.best_scores(one, _SCORES)
            yield None
        if not self._explainer or (self._saliency and self._saliency[:2] == (subject, version)):
            return
        row = self._samples.rows[index]
        for found in self._explainer.explaining(one, row, self._target, self._method):
            if found:
                self._saliency = subject, version, found
            yield None

    def _subject_of_saliency(self, index: int) -> object:
        return index, self._target, self._method

    def caption(self, known: Predictions | None, index: int) -> Content:
        said, label, wrong = ("", "", False) if known is None else known.caption(index)
        loss = None if known is None or known.losses is None else known.losses[index]
        row = self._samples.rows[index]
        return {
            "row": row,
            "origin": self._samples.origin(index),
            "predicted": said,
            "label": label,
            "wrong": wrong,
            "loss": loss,
        }

    def describe(self, known: Predictions | None, selected: int) -> Content:
        order, size = self.order(known), self._page_size
        if selected != self._followed:
            self._followed, self._target = selected, None
            if (places := np.flatnonzero(order == selected)).size:
                self._page = int(places[0]) // size
        self._page = max(min(self._page, ceil(len(order) / size) - 1), 0)
        shown = order[self._page * size :][:size].tolist()
        words = zip(("labelled", "predicted"), self._only, strict=True)
        only = [f"{word} {known.name_of(n)}" for word, n in words if n is not None and known]
        scores = self._scores[2] if self._scores and self._scores[0] == selected else []
        return {
            "first": self._page * size,
            "count": len(order),
            "only": ", ".join(only),
            "columns": None if self._pictures else list(self._cells(selected)),
            "labels": not self._predictor.task.by_token,
            "items": [{"index": i, **self.caption(known, i), **self._glimpse(i)} for i in shown],
            "scores": [score._asdict() for score in scores],
            **self._portrait(selected),
        }

    def order(self, known: Predictions | None) -> Array:
        if known is None:
            return np.arange(0 if self._worst_first else len(self._samples))
        order = known.worst() if self._worst_first else np.arange(len(known))
        if self._only == (None, None):
            return order
        return order[np.isin(order, known.where(label=self._only[0], predicted=self._only[1]))]

    def _glimpse(self, index: int) -> Content:
        if self._pictures:
            return {"image": self._image(index, _THUMBNAIL)}
        return {"cells": list(self._cells(index).values())}

    def _cells(self, index: int) -> dict[str, str]:
        if self._samples.texts:
            return texts.cells(self._samples.texts, self._samples.rows[index])
        return self._features(index, _COLUMNS)

    def _portrait(self, index: int) -> Content:
        if not (self._pictures or self._samples.texts):
            one = self._samples.one(index)
            total = sum(one[name][0].size for name in self._predictor.inputs)
            features = list(self._features(index, _FEATURES).items())
            return {"features": features, "more_features": total - len(features)}
        content: Content = {"method": self._method}
        content["methods"] = self._explainer.methods if self._explainer else []
        found = None
        if self._saliency and self._saliency[0] == self._subject_of_saliency(index):
            found = self._saliency[2]
            content["saliency"] = {"target": found.target, "name": found.name}
        if self._samples.texts:
            scores = self._by_token if self._scores and self._scores[0] == index else None
            return content | texts.portrait(self._predictor, index, found, scores)
        if found:
            heat = heat_maps.as_matrix(shrunk(found.values[None], _PORTRAIT)[0])
            content["saliency"] |= {"levels": heat.levels.tobytes(), "shape": heat.levels.shape}
        return content | {"image": self._image(index, _PORTRAIT)}

    def _make_image(self, index: int, side: int) -> Content:
        assert self._pictures
        name, images = self._pictures
        (picture,) = images.coloured(self._samples.one(index)[name][:1], side)
        opaque = np.dstack([picture, np.full(picture.shape[:2], 255, np.uint8)])
        return {"shape": picture.shape[:2], "colours": opaque.tobytes()}

    def _features(self, index: int, count: int) -> dict[str, str]:
        """The first of each input's, by name, and as they were before any standardizing."""
        one, inputs, found = self._samples.one(index), self._predictor.inputs, {}
        for name in inputs[:count]:
            x = self._samples.unscaled(one[name])
            values = np.ravel(x[0] if x.ndim else x)
            names = self._samples.feature_names or ()
            for i, value in enumerate(values[: max(count // len(inputs), 1)].tolist()):
                title = str(names[i]) if len(names) == len(values) else f"{name}[{i}]"
                text = _number(value) if isinstance(value, float) else str(value)[:60]
                found[f"{title} ({i})" if title in found else title] = text
        return found


def _number(value: float) -> str:
    text = f"{value:,.0f}" if 1e4 <= abs(value) < 1e7 else f"{value:.4g}"
    return text.replace("-", "\N{MINUS SIGN}")
