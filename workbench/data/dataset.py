"""Samples with their labels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from workbench.arrays import as_array
from workbench.errors import ArgumentError, FeedError, whole_number


class Dataset:
    """Inputs `x` and labels `y`, with one row per sample."""

    def __init__(
        self,
        x: npt.ArrayLike,
        y: npt.ArrayLike,
        *,
        feature_names: Sequence[str] | None = None,
        class_names: Sequence[str] | None = None,
    ) -> None:
        self.x, self.y = as_array(x, "x"), as_array(y, "y")
        if not self.x.ndim or self.x.shape[:1] != self.y.shape[:1]:
            raise FeedError(
                f"x has shape {self.x.shape} and y has shape {self.y.shape}, but both must have "
                "one row per sample."
            )
        self.feature_names = None if feature_names is None else list(feature_names)
        self.class_names = None if class_names is None else list(class_names)

    def __len__(self) -> int:
        return len(self.x)

    def split(self, fraction: float, seed: int = 0) -> tuple[Dataset, Dataset]:
        """Two random parts, of which the first has `fraction` of the samples."""
        if not 0 < fraction < 1 or not 0 < (count := round(fraction * len(self))) < len(self):
            raise ArgumentError(
                f"A fraction of {fraction} leaves one part of {len(self)} samples empty. Choose "
                "one between 0 and 1, such as 0.8."
            )
        order = np.random.default_rng(whole_number("seed", seed, minimum=0)).permutation(len(self))
        first, second = (
            Dataset(
                self.x[rows],
                self.y[rows],
                feature_names=self.feature_names,
                class_names=self.class_names,
            )
            for rows in (order[:count], order[count:])
        )
        return first, second

    def __repr__(self) -> str:
        classes = f", {len(self.class_names)} classes" if self.class_names else ""
        return f"Dataset({len(self):,} samples of shape {self.x.shape[1:]}{classes})"
