"""ONNX Runtime's `onnxruntime.training.api`, which trains from artifacts.

docs/onnxruntime-training.md has an example, and lists what differs.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np

from workbench.arrays import Array
from workbench.compat.onnxruntime.providers import require_cpu
from workbench.compat.onnxruntime.training.checkpoint_state import CheckpointState, shared_by
from workbench.compat.onnxruntime.values import OrtValue, unwrapped
from workbench.errors import ArgumentError, FeedError, quoted, whole_number
from workbench.files import PathLike
from workbench.graph.io.reading import Source
from workbench.training.io.artifacts.optimizer import SuppliedOptimizer
from workbench.training.settings import number
from workbench.training.step.trainer import trainer_of

__all__ = ["CheckpointState", "LinearLRScheduler", "Module", "Optimizer"]


class _Buffer(np.ndarray):
    """An array that also answers to the `.numpy()` of an OrtValue."""

    def numpy(self) -> Array:
        return np.asarray(self)


class Module:
    """Calling it takes a train step, or after `eval()` an eval step."""

    def __init__(
        self,
        train_model_uri: Source,
        state: CheckpointState,
        eval_model_uri: Source | None = None,
        device: str = "cpu",
        session_options: object = None,
    ) -> None:
        require_cpu(device)
        if not isinstance(state, CheckpointState):
            raise ArgumentError(
                "The second argument must be CheckpointState.load_checkpoint(path)."
            )
        self.training = True
        self._shared, self._reset_pending = shared_by(state), False
        self._session = self._shared.open(train_model_uri, eval_model_uri)

    def __call__(self, *user_inputs: Any) -> Any:
        """The loss, or a tuple of all outputs: OrtValues if all inputs are, and else arrays."""
        names, session = self.input_names(), self._session
        if len(user_inputs) != len(names):
            raise FeedError(f"Got {len(user_inputs)} inputs, but the graph takes {quoted(names)}.")
        feeds = dict(zip(names, map(unwrapped, user_inputs), strict=True))
        if self.training and self._reset_pending:
            with (trainer := trainer_of(session)).lock:
                outputs = trainer.overwriting_train_step(feeds)
            self._reset_pending = False
        else:
            outputs = (session.train_step if self.training else session.eval_step)(feeds)
        wraps = user_inputs and all(isinstance(x, OrtValue) for x in user_inputs)
        results = tuple(OrtValue(np.asarray(y)) if wraps else y for y in outputs.values())
        return results[0] if len(results) == 1 else results

    def train(self, mode: bool = True) -> Self:
        """Makes later calls train steps, or eval steps if `mode` is False."""
        self.training = mode
        return self

    def eval(self) -> Self:
        """Makes later calls eval steps."""
        return self.train(False)

    def lazy_reset_grad(self) -> None:
        """The gradients stay readable until the next train step overwrites them."""
        self._reset_pending = True

    def input_names(self) -> list[str]:
        """What a call takes in the current mode."""
        session = self._session
        return session.training_input_names if self.training else session.eval_input_names

    def output_names(self) -> list[str]:
        """What a call returns in the current mode."""
        session = self._session
        return session.training_output_names if self.training else session.eval_output_names

    def get_parameters_size(self, trainable_only: bool = True) -> int:
        """The length of the flat buffer."""
        return self._session.parameters_size(trainable_only=trainable_only)

    def get_contiguous_parameters(self, trainable_only: bool = False) -> _Buffer:
        """A copy of the parameters as one flat buffer."""
        return self._session.get_contiguous_parameters(trainable_only=trainable_only).view(_Buffer)

    def copy_buffer_to_parameters(self, buffer: Any, trainable_only: bool = True) -> None:
        """Sets the parameters from a flat buffer."""
        values = buffer.numpy() if hasattr(buffer, "numpy") else buffer
        self._session.load_parameters_buffer(values, trainable_only=trainable_only)

    def export_model_for_inferencing(
        self, inference_model_uri: PathLike, graph_output_names: list[str]
    ) -> None:
        """Writes an .onnx file with these outputs and the current parameters."""
        self._session.export(inference_model_uri, graph_output_names)


class Optimizer:
    """Updates a `Module`'s parameters, as the optimizer model says."""

    def __init__(self, optimizer_uri: Source, module: Module) -> None:
        # ONNX Runtime's Module has no public name for either.
        self._session, shared = module._session, module._shared  # noqa: SLF001
        state = trainer_of(self._session).state
        recipe = replace(state.recipe, optimizer=SuppliedOptimizer.read(optimizer_uri))
        shared.adopt(state.changed(state.gradients, recipe))

    def step(self) -> None:
        """Updates the parameters from their gradients."""
        self._session.optimizer_step()

    def set_learning_rate(self, learning_rate: float) -> None:
        """Sets the learning rate of later steps."""
        self._session.learning_rate = learning_rate

    def get_learning_rate(self) -> float:
        """The learning rate of the next step."""
        return self._session.learning_rate


class LinearLRScheduler:
    """From 0 up to `initial_lr`, and down to 0. It counts the optimizer's steps, not its own."""

    def __init__(
        self, optimizer: Optimizer, warmup_step_count: int, total_step_count: int, initial_lr: float
    ) -> None:
        self._optimizer, self._peak = optimizer, number("initial_lr", initial_lr)
        self._warmup = whole_number("warmup_step_count", warmup_step_count, minimum=0)
        self._total = whole_number("total_step_count", total_step_count, minimum=0)
        if self._warmup > self._total:
            raise ArgumentError(
                f"warmup_step_count ({self._warmup}) is above total_step_count ({self._total}). "
                "ONNX Runtime swaps the two; if this script makes up for that, swap them back."
            )
        self.step()

    def step(self) -> None:
        """Sets the learning rate for the optimizer's next step."""
        done = self._optimizer._session.step_count  # noqa: SLF001 - nor has its Optimizer
        if done < self._warmup:
            factor = done / self._warmup
        else:
            factor = max(0, (self._total - done) / max(1, self._total - self._warmup))
        self._optimizer.set_learning_rate(self._peak * factor)
