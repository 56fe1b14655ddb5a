"""Datasets."""

from workbench.data.dataset import Dataset
from workbench.data.samples import fashion_mnist

__all__ = ["Dataset", "fashion_mnist"]
