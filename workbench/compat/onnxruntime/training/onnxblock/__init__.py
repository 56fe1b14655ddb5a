"""Losses and optimizers for `generate_artifacts`, and checkpoints to and from initializers."""

from workbench.compat.onnxruntime.training.onnxblock import loss, optim
from workbench.compat.onnxruntime.training.onnxblock.checkpoints import (
    load_checkpoint_to_model,
    save_checkpoint,
)

__all__ = ["load_checkpoint_to_model", "loss", "optim", "save_checkpoint"]
