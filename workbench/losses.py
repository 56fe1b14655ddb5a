"""Losses with options. A `TrainingSession` also takes their names, or a function.

>>> wb.TrainingSession(model, loss=wb.losses.CrossEntropy(label_smoothing=0.1))
"""

from workbench.training.losses.classification import BCEWithLogits, CrossEntropy
from workbench.training.losses.loss import L1, MSE, Huber

__all__ = ["L1", "MSE", "BCEWithLogits", "CrossEntropy", "Huber"]
