"""Datasets."""

from workbench.data.dataset import Dataset
from workbench.data.loading import load
from workbench.data.samples import fashion_mnist, moons, spirals, wave

__all__ = ["Dataset", "fashion_mnist", "load", "moons", "spirals", "wave"]
