"""Losses with options. A `TrainingSession` also takes their names, or a function."""

from workbench.training.classification import BCEWithLogits, CrossEntropy
from workbench.training.losses import L1, MSE, Huber

__all__ = ["L1", "MSE", "BCEWithLogits", "CrossEntropy", "Huber"]
