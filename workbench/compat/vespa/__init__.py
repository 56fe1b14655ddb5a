"""Vespa's tensors and ONNX evaluator, to check a ranking model before deploying it.

>>> from workbench.compat.vespa import OnnxEvaluator
>>> OnnxEvaluator("model.onnx").evaluate({"input": "tensor<float>(d0[1],d1[2]):[[0, 1]]"})
"""

from workbench.compat.vespa.evaluator import OnnxEvaluator
from workbench.compat.vespa.tensor import Tensor
from workbench.compat.vespa.types import TensorType

__all__ = ["OnnxEvaluator", "Tensor", "TensorType"]
