"""Learning-rate schedules. Any function from the step count to a factor is one, too."""

from workbench.training.schedules import Constant, Cosine, Linear, Step

__all__ = ["Constant", "Cosine", "Linear", "Step"]
