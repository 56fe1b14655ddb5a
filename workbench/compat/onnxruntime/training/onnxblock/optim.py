"""The optimizers for which `generate_artifacts` can write a graph."""

import math
from functools import partial
from numbers import Real
from typing import Any

import onnx_ir as ir

from workbench.compat.onnxruntime.training.generation.values import MICROSOFT
from workbench.compat.onnxruntime.training.onnxblock.models import ForwardBlock
from workbench.errors import ArgumentError
from workbench.graph.building import Builder

__all__ = ["SGD", "AdamW", "ClipGradNorm"]


class ClipGradNorm:
    """Scales all gradients down together, until their L2 norm is at most `max_norm`."""

    def __init__(self, max_norm: float) -> None:
        self.max_norm = _number("max_norm", max_norm)


class Optimizer(ForwardBlock):
    _OPERATOR: str
    _INPUTS: tuple[str, ...]
    _MOMENTS: tuple[str, ...]

    def __init__(self, clip_grad: ClipGradNorm | None = None) -> None:
        if not isinstance(clip_grad, ClipGradNorm | None):
            raise ArgumentError(f"clip_grad must be a ClipGradNorm(max_norm), not {clip_grad!r}.")
        self._clip_grad = clip_grad
        self._attributes: dict[str, Any] = {}

    def build(self, parameters: object = None) -> str:
        """Fills an `empty_base`."""
        opset = next(x.version for x in self.base.opset_import if not x.domain)
        self.base.CopyFrom(ir.serde.serialize_model(self.model(opset)))
        return str(self.base.graph.output[0].name)

    def model(self, opset: int) -> ir.Model:
        """It knows no parameter's name or shape, and updates everything in place."""
        tensors = ir.SequenceType(ir.TensorType(ir.DataType.FLOAT))
        inputs = {
            "learning_rate": ir.val("learning_rate", ir.DataType.FLOAT, [1]),
            "step": ir.val("step", ir.DataType.INT64, [1]),
            **{x: ir.val(x, type=tensors) for x in ("params", "gradients", *self._MOMENTS)},
        }
        graph = ir.Graph(
            [*inputs.values()], [], nodes=[], opset_imports={"": opset}, name="optimizer"
        )
        builder = Builder(ir.Model(graph, ir_version=10))
        node = partial(builder.node, "optimizer", domain=MICROSOFT)
        if clip := self._clip_grad:
            inputs["gradients"] = node(
                "InplaceClipGradNorm", inputs["gradients"], max_norm=clip.max_norm
            )
        updated = node(self._OPERATOR, *(inputs[x] for x in self._INPUTS), **self._attributes)
        updated.name, updated.dtype, updated.shape = "updated", ir.DataType.BOOL, ir.Shape([1])
        graph.outputs.append(updated)
        return builder.model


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


def _number(name: str, value: object, below: float = math.inf) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < below:
        raise ArgumentError(f"{name} must be at least 0 and less than {below}, not {value!r}.")
    return float(value)
