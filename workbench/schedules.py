"""Each schedule is a factor on the learning rate, which first rises for `warmup_steps` updates. Any
function from the step count to a factor is one, too.

>>> wb.TrainingSession(model, schedule=wb.schedules.Cosine(1000, warmup_steps=50))
"""

from workbench.training.schedules import Constant, Cosine, Linear, Step

__all__ = ["Constant", "Cosine", "Linear", "Step"]
