"""Elementwise arithmetic and activation functions."""

import math

import numpy as np

from workbench.compat.onnxruntime.training.generation.rules.table import (
    ForwardNode,
    Gradients,
    rewrite,
    rule,
)
from workbench.compat.onnxruntime.training.generation.values import MICROSOFT, GraphValue

rule("Identity", "Cast", "CastLike")(lambda step, dy: dy)
rule("Neg")(lambda step, dy, x: -dy)
rule("Abs")(lambda step, dy, x: dy * x.op("Sign"))
rule("Exp")(lambda step, dy, x: dy * step.y)
rule("Log")(lambda step, dy, x: dy / x)
rule("Sqrt")(lambda step, dy, x: dy * 0.5 / step.y)
rule("Reciprocal")(lambda step, dy, x: -dy * step.y * step.y)
rule("Erf")(lambda step, dy, x: dy * (-(x * x)).op("Exp") * (2 / math.sqrt(math.pi)))
rule("Sin")(lambda step, dy, x: dy * x.op("Cos"))
rule("Cos")(lambda step, dy, x: -dy * x.op("Sin"))
rule("Tan")(lambda step, dy, x: dy * (step.y * step.y + 1.0))
rule("Sinh")(lambda step, dy, x: dy * x.op("Cosh"))
rule("Cosh")(lambda step, dy, x: dy * x.op("Sinh"))
rule("Asin")(lambda step, dy, x: dy / (1.0 - x * x).op("Sqrt"))
rule("Acos")(lambda step, dy, x: -dy / (1.0 - x * x).op("Sqrt"))
rule("Atan")(lambda step, dy, x: dy / (x * x + 1.0))
rule("Asinh")(lambda step, dy, x: dy / (x * x + 1.0).op("Sqrt"))
rule("Acosh")(lambda step, dy, x: dy / (x * x - 1.0).op("Sqrt"))
rule("Atanh")(lambda step, dy, x: dy / (1.0 - x * x))

rule("Add", "Sum", broadcasts=True)(lambda step, dy, *terms: [dy] * len(terms))
rule("Mean", broadcasts=True)(lambda step, dy, *terms: [dy / float(len(terms))] * len(terms))
rule("Sub", broadcasts=True)(lambda step, dy, a, b: (dy, -dy))
rule("Mul", broadcasts=True)(lambda step, dy, a, b: (dy * b, dy * a))
rule("Div", broadcasts=True)(lambda step, dy, a, b: (dy / b, -dy * step.y / b))


@rule("Where", broadcasts=True)
def where(
    step: ForwardNode, dy: GraphValue, condition: GraphValue, a: GraphValue, b: GraphValue
) -> Gradients:
    return None, condition.where(dy, 0.0), condition.where(0.0, dy)


@rule("Pow", broadcasts=True)
def power(step: ForwardNode, dy: GraphValue, x: GraphValue, exponent: GraphValue) -> Gradients:
    if exponent.fixed is not None and np.all(exponent.fixed == 2):
        return [dy * x * 2.0]
    exponent = exponent.as_float()
    # At x = 0, both formulas would otherwise multiply zero by infinity.
    lowered = exponent.op("Equal", 0.0).where(1.0, exponent - 1.0)
    logarithm = x.op("Equal", 0.0).where(1.0, x).op("Log")
    return dy * exponent * x.op("Pow", lowered), dy * step.y * logarithm


@rule("Max", "Min", broadcasts=True)
def extremum(step: ForwardNode, dy: GraphValue, *candidates: GraphValue) -> Gradients:
    """Candidates that tie share the gradient."""
    wins = [x.op("Equal", step.y).as_float() for x in candidates]
    share = dy / step.op("Sum", *wins)
    return [share * won for won in wins]


@rule("Clip", broadcasts=True)
def clip(
    step: ForwardNode,
    dy: GraphValue,
    x: GraphValue,
    low: GraphValue | None = None,
    high: GraphValue | None = None,
) -> Gradients:
    """A value that lies on a bound keeps its gradient."""
    dlow = dhigh = None
    if high:
        above = (x.op("Max", low) if low else x) > high
        dy, dhigh = above.where(0.0, dy), above.where(dy)
    if low:
        below = x < low
        dy, dlow = below.where(0.0, dy), below.where(dy)
    return dy, dlow, dhigh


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
