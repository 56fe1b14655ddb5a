"""Datasets."""

from workbench.data.dataset import Dataset
from workbench.data.loading import load
from workbench.data.samples import fashion_mnist, moons, spirals, wave
from workbench.data.text.texts import Texts

__all__ = ["Dataset", "Texts", "fashion_mnist", "load", "moons", "spirals", "wave"]
