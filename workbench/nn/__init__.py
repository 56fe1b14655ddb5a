"""Builds standard ONNX models from layers."""

from workbench.nn.activations import GELU, Dropout, LeakyReLU, ReLU, Sigmoid, SiLU, Softmax, Tanh
from workbench.nn.attention import Attention, MultiheadAttention, PositionalEncoding
from workbench.nn.convolution import Conv1d, Conv2d
from workbench.nn.dense import Dense, Embedding
from workbench.nn.models import network, sequential
from workbench.nn.normalization import BatchNorm, LayerNorm, RMSNorm
from workbench.nn.recurrent import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell
from workbench.nn.resampling import (
    AvgPool1d,
    AvgPool2d,
    GlobalAvgPool,
    GlobalMaxPool,
    MaxPool1d,
    MaxPool2d,
    Upsample,
)
from workbench.nn.shapes import Branches, Concat, Flatten, Permute, Reshape, Residual

__all__ = [
    "GELU",
    "GRU",
    "LSTM",
    "RNN",
    "Attention",
    "AvgPool1d",
    "AvgPool2d",
    "BatchNorm",
    "Branches",
    "Concat",
    "Conv1d",
    "Conv2d",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GRUCell",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "LSTMCell",
    "LayerNorm",
    "LeakyReLU",
    "MaxPool1d",
    "MaxPool2d",
    "MultiheadAttention",
    "Permute",
    "PositionalEncoding",
    "RMSNorm",
    "RNNCell",
    "ReLU",
    "Reshape",
    "Residual",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Tanh",
    "Upsample",
    "network",
    "sequential",
]
