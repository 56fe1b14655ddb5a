"""Makes the Fashion-MNIST sample and the sample model in this folder.

apt-get install dataset-fashion-mnist
python assets/make_assets.py
"""

import argparse
import gzip
from pathlib import Path

import numpy as np

import workbench as wb

HERE = Path(__file__).parent
SOURCE = "/usr/share/datasets/fashion-mnist"
CLASS_NAMES = [
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
]


def read_idx(path: Path) -> np.ndarray:
    content = gzip.decompress(path.read_bytes())
    rank = content[3]
    shape = np.frombuffer(content, ">u4", count=rank, offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape)


def first_of_each_class(labels: np.ndarray, count: int) -> np.ndarray:
    rows = [np.flatnonzero(labels == label)[:count] for label in range(len(CLASS_NAMES))]
    return np.sort(np.concatenate(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--source", type=Path, default=SOURCE)
    source = parser.parse_args().source

    arrays = {"class_names": np.array(CLASS_NAMES)}
    for part, prefix, per_class in [("train", "train", 600), ("test", "t10k", 100)]:
        labels = read_idx(source / f"{prefix}-labels-idx1-ubyte.gz")
        rows = first_of_each_class(labels, per_class)
        arrays[f"{part}_images"] = read_idx(source / f"{prefix}-images-idx3-ubyte.gz")[rows]
        arrays[f"{part}_labels"] = labels[rows]
    np.savez_compressed(HERE / "fashion_mnist.npz", **arrays)

    layers = [wb.nn.Dense(500), wb.nn.ReLU(), wb.nn.Dense(10)]
    wb.nn.sequential((784,), layers, seed=0).save(HERE / "fashion_mlp.onnx")


if __name__ == "__main__":
    main()
