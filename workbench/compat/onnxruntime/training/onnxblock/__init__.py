"""Blocks from which training graphs are built, and checkpoints to and from initializers."""

from workbench.compat.onnxruntime.training.onnxblock import blocks, loss, optim
from workbench.compat.onnxruntime.training.onnxblock.block import Block, base, empty_base
from workbench.compat.onnxruntime.training.onnxblock.checkpoints import (
    load_checkpoint_to_model,
    save_checkpoint,
)
from workbench.compat.onnxruntime.training.onnxblock.models import ForwardBlock, TrainingBlock

__all__ = [
    "Block",
    "ForwardBlock",
    "TrainingBlock",
    "base",
    "blocks",
    "empty_base",
    "load_checkpoint_to_model",
    "loss",
    "optim",
    "save_checkpoint",
]
