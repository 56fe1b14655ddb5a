"""The data that comes with the package, and small made-up datasets."""

from pathlib import Path
from typing import Literal

import numpy as np

from workbench.arrays import FLOAT32, INT64, Array
from workbench.data.dataset import Dataset
from workbench.errors import ArgumentError, whole_number


def bundled(folder: Literal["assets", "notebooks"]) -> Path:
    """A wheel has the folder inside the package, and a checkout has it beside the package."""
    package = Path(__file__).resolve().parents[1]
    inside = package / "bundled" / folder
    return inside if inside.is_dir() else package.parent / folder


def fashion_mnist() -> tuple[Dataset, Dataset]:
    """6,000 training and 1,000 test images of clothes, in ten classes.

    Each row of `x` is 28 × 28 pixels, flattened, from 0 to 1. The images are a sample of
    Fashion-MNIST by Zalando Research, under the MIT licence.

    >>> train, test = wb.data.fashion_mnist()
    """
    with np.load(bundled("assets") / "fashion_mnist.npz") as arrays:
        train, test = (
            Dataset(
                arrays[f"{part}_images"].reshape(-1, 28 * 28).astype(FLOAT32) / 255,
                arrays[f"{part}_labels"].astype(INT64),
                class_names=arrays["class_names"].tolist(),
            )
            for part in ("train", "test")
        )
    return train, test


def spirals(*, samples: int = 600, classes: int = 3, noise: float = 0.03, seed: int = 0) -> Dataset:
    """Points in the plane on one spiral arm per class. They lie from about -1 to 1."""
    classes = whole_number("classes", classes, minimum=2)
    order, along, scatter = _draw(samples, noise, seed)
    labels, radius = order % classes, 0.15 + 0.85 * along
    angle = 2 * np.pi * (along + labels / classes)
    points = radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return _in_the_plane(points + scatter, labels, [f"arm {i + 1}" for i in range(classes)])


def moons(*, samples: int = 400, noise: float = 0.1, seed: int = 0) -> Dataset:
    """Points in the plane on two interlocking half circles. Each is a class."""
    order, along, scatter = _draw(samples, noise, seed)
    labels = order % 2
    upper = np.stack([np.cos(np.pi * along) - 0.5, np.sin(np.pi * along) - 0.25], axis=1)
    points = np.where(labels[:, None], -upper, upper)
    return _in_the_plane(points + scatter, labels, ["upper", "lower"])


def wave(*, samples: int = 400, noise: float = 0.1, seed: int = 0) -> Dataset:
    """A regression on one feature.

    y is sin(2πx) plus noise, for x from -1 to 1. Both have one column.
    """
    _, along, scatter = _draw(samples, noise, seed)
    x = 2 * along[:, None] - 1
    y = np.sin(2 * np.pi * x) + scatter[:, :1]
    return Dataset(x.astype(FLOAT32), y.astype(FLOAT32), feature_names=["x"])


def _draw(samples: int, noise: float, seed: int) -> tuple[Array, Array, Array]:
    """For each sample: its place in a random order, a number from 0 to 1, and two of noise."""
    samples = whole_number("samples", samples, minimum=1)
    if not isinstance(noise, int | float | np.floating) or not 0 <= noise < np.inf:
        raise ArgumentError(f"noise must be a number of at least 0, not {noise!r}.")
    random = np.random.default_rng(whole_number("seed", seed, minimum=0))
    order = random.permutation(samples).astype(np.int64)
    return order, random.random(samples), random.normal(0, noise, (samples, 2))


def _in_the_plane(points: Array, labels: Array, class_names: list[str]) -> Dataset:
    x = points.astype(FLOAT32)
    return Dataset(x, labels, feature_names=["x1", "x2"], class_names=class_names)
