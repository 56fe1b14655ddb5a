"""The optimizers for which `generate_artifacts` can write a graph."""

import math
from numbers import Real
from typing import Any

import onnx
from onnx import TensorProto, helper

from workbench.compat.onnxruntime.training.generation.builder import MICROSOFT
from workbench.errors import ArgumentError

__all__ = ["SGD", "AdamW", "ClipGradNorm"]


class ClipGradNorm:
    """Scales all gradients down together, until their L2 norm is at most `max_norm`."""

    def __init__(self, max_norm: float) -> None:
        self._max_norm = _number("max_norm", max_norm)


class Optimizer:
    _OPERATOR: str
    _INPUTS: tuple[str, ...]
    _MOMENTS: tuple[str, ...]

    def __init__(self, clip_grad: ClipGradNorm | None = None) -> None:
        if not isinstance(clip_grad, ClipGradNorm | None):
            raise ArgumentError(f"clip_grad must be a ClipGradNorm(max_norm), not {clip_grad!r}.")
        self._clip_grad = clip_grad
        self._attributes: dict[str, Any] = {}

    def _model(self, opset: int) -> onnx.ModelProto:
        """It knows no parameter's name or shape, and updates everything in place."""
        nodes, read = [], list(self._INPUTS)
        if self._clip_grad:
            read[read.index("gradients")] = "clipped"
            limit = self._clip_grad._max_norm
            nodes.append(_node("InplaceClipGradNorm", ["gradients"], "clipped", max_norm=limit))
        nodes.append(_node(self._OPERATOR, read, "updated", **self._attributes))
        sequences = ("params", "gradients", *self._MOMENTS)
        inputs = [
            helper.make_tensor_value_info("learning_rate", TensorProto.FLOAT, [1]),
            helper.make_tensor_value_info("step", TensorProto.INT64, [1]),
            *(
                helper.make_tensor_sequence_value_info(x, TensorProto.FLOAT, None)
                for x in sequences
            ),
        ]
        updated = helper.make_tensor_value_info("updated", TensorProto.BOOL, [1])
        return helper.make_model(
            helper.make_graph(nodes, "optimizer", inputs, [updated]),
            opset_imports=[helper.make_opsetid(MICROSOFT, 1), helper.make_opsetid("", opset)],
            ir_version=10,
        )


class SGD(Optimizer):
    """Plain gradient descent, without momentum or decay."""

    _OPERATOR = "SGDOptimizerV2"
    _INPUTS = ("learning_rate", "params", "gradients")
    _MOMENTS = ("first_order_moments",)  # unused, but ONNX Runtime feeds it


class AdamW(Optimizer):
    """Unlike in PyTorch, `eps` acts before the bias correction, and decay after the update."""

    _OPERATOR = "AdamWOptimizer"
    _MOMENTS = ("first_order_moments", "second_order_moments")
    _INPUTS = ("learning_rate", "step", "params", "gradients", *_MOMENTS)

    def __init__(
        self,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        clip_grad: ClipGradNorm | None = None,
    ) -> None:
        super().__init__(clip_grad)
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise ArgumentError(f"betas must be two numbers, such as (0.9, 0.999), not {betas!r}.")
        self._attributes = {
            "alpha": _number("betas[0]", betas[0], below=1),
            "beta": _number("betas[1]", betas[1], below=1),
            "epsilon": _number("eps", eps),
            "weight_decay": _number("weight_decay", weight_decay),
            "correct_bias": int(bool(bias_correction)),
            "adam_mode": 1,
        }


def _node(operator: str, inputs: list[str], output: str, **attributes: Any) -> onnx.NodeProto:
    return helper.make_node(operator, inputs, [output], operator, domain=MICROSOFT, **attributes)


def _number(name: str, value: object, below: float = math.inf) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < below:
        raise ArgumentError(f"{name} must be at least 0 and less than {below}, not {value!r}.")
    return float(value)
