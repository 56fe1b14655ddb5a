"""Activation functions."""

from workbench.compat.onnxruntime.training.generation.rules.table import (
    ForwardNode,
    Gradients,
    rewrite,
    rule,
)
from workbench.compat.onnxruntime.training.generation.values import MICROSOFT, GraphValue

rule("Relu")(lambda step, dy, x: dy.op("ReluGrad", step.y, domain=MICROSOFT))
rule("Sigmoid")(lambda step, dy, x: dy.op("SigmoidGrad", step.y, domain=MICROSOFT))
rule("Tanh")(lambda step, dy, x: dy.op("TanhGrad", step.y, domain=MICROSOFT))
rule("Softplus")(lambda step, dy, x: dy * x.op("Sigmoid"))
rule("Softsign")(lambda step, dy, x: dy / (x.op("Abs") + 1.0).op("Pow", 2.0))
rule("LeakyRelu")(lambda step, dy, x, *, alpha=0.01: (x > 0.0).where(dy, dy * alpha))
rule("ThresholdedRelu")(lambda step, dy, x, *, alpha=1.0: (x > alpha).where(dy))
rule("Shrink")(lambda step, dy, x, *, lambd=0.5: (x.op("Abs") > lambd).where(dy))
rule("Elu")(lambda step, dy, x, *, alpha=1.0: dy * (x > 0.0).where(1.0, step.y + alpha))
rule("Celu")(lambda step, dy, x, *, alpha=1.0: dy * (x > 0.0).where(1.0, step.y / alpha + 1.0))
rewrite("Mish")(lambda step, x: x * x.op("Softplus").op("Tanh"))
rewrite("HardSwish")(lambda step, x: x * x.op("HardSigmoid", alpha=1 / 6, beta=0.5))


@rule("Selu")
def selu(
    step: ForwardNode,
    dy: GraphValue,
    x: GraphValue,
    *,
    alpha: float = 1.67326319,
    gamma: float = 1.05070102,
) -> GraphValue:
    return dy * (x > 0.0).where(gamma, step.y + gamma * alpha)


@rule("PRelu", broadcasts=True)
def prelu(step: ForwardNode, dy: GraphValue, x: GraphValue, slope: GraphValue) -> Gradients:
    positive = x > 0.0
    return positive.where(dy, dy * slope), positive.where(0.0, dy * x)


@rule("HardSigmoid")
def hard_sigmoid(
    step: ForwardNode, dy: GraphValue, x: GraphValue, *, alpha: float = 0.2, beta: float = 0.5
) -> GraphValue:
    line = x * alpha + beta
    return (line < 0.0).op("Or", line > 1.0).where(0.0, dy * alpha)


@rule("Gelu")
@rule("Gelu", domain=MICROSOFT)
def gelu(
    step: ForwardNode, dy: GraphValue, x: GraphValue, *, approximate: str = "none"
) -> GraphValue:
    return dy.op("FastGeluGrad" if approximate == "tanh" else "GeluGrad", x, domain=MICROSOFT)


@rule("Softmax", "LogSoftmax")
def softmax(step: ForwardNode, dy: GraphValue, x: GraphValue, *, axis: int = -1) -> GraphValue:
    return dy.op(f"{step.node.op_type}Grad_13", step.y, axis=axis, domain=MICROSOFT)
