"""Builds standard ONNX models from a list of layers."""

from workbench.nn.activations import GELU, ReLU, Sigmoid, Softmax, Tanh
from workbench.nn.dense import Dense, Flatten
from workbench.nn.network import sequential

__all__ = ["GELU", "Dense", "Flatten", "ReLU", "Sigmoid", "Softmax", "Tanh", "sequential"]
