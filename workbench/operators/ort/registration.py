"""Registers an operator in ONNX Runtime's own domain."""

from functools import partial

from workbench.operators.registry import operator

ort_operator = partial(operator, since=1, domain="com.microsoft")
