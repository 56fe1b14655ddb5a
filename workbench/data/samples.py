"""The data that comes with the package."""

from pathlib import Path
from typing import Literal

import numpy as np

from workbench.arrays import FLOAT32, INT64
from workbench.data.dataset import Dataset


def bundled(folder: Literal["assets", "notebooks"]) -> Path:
    """A wheel has the folder inside the package, and a checkout has it beside the package."""
    package = Path(__file__).resolve().parents[1]
    inside = package / "bundled" / folder
    return inside if inside.is_dir() else package.parent / folder


def fashion_mnist() -> tuple[Dataset, Dataset]:
    """6,000 training and 1,000 test images of clothes, in ten classes.

    Each row of `x` is 28 × 28 pixels, flattened, from 0 to 1. The images are a sample of
    Fashion-MNIST by Zalando Research, under the MIT licence.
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
