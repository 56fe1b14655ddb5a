"""ONNX Runtime's Python interface: `import workbench.compat.onnxruntime as ort`."""

from importlib.metadata import version

from workbench.compat.onnxruntime.options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    set_default_logger_severity,
)
from workbench.compat.onnxruntime.providers import get_available_providers, get_device
from workbench.compat.onnxruntime.session import InferenceSession

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]

__version__ = version("onnx-workbench")
