"""Datasets from your own files, and a few to try things on.

>>> train, test = wb.data.load("table.csv", label="kind").split(0.8, scale=True)
"""

from workbench.data.dataset import Dataset
from workbench.data.loading import load
from workbench.data.samples import fashion_mnist, moons, spirals, wave
from workbench.data.text.texts import Texts

__all__ = ["Dataset", "Texts", "fashion_mnist", "load", "moons", "spirals", "wave"]
