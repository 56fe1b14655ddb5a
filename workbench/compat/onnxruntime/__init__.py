"""ONNX Runtime's Python interface: `import workbench.compat.onnxruntime as ort`.

>>> import workbench.compat.onnxruntime as ort
>>> ort.InferenceSession("model.onnx").run(None, {"input": data.x})
"""

from importlib.metadata import version

from workbench.compat.onnxruntime.binding import IOBinding
from workbench.compat.onnxruntime.descriptions import ModelMetadata, NodeArg
from workbench.compat.onnxruntime.enums import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtAllocatorType,
    OrtExecutionProviderDevicePolicy,
    OrtMemType,
)
from workbench.compat.onnxruntime.options import RunOptions, SessionOptions
from workbench.compat.onnxruntime.process import (
    OrtArenaCfg,
    OrtMemoryInfo,
    create_and_register_allocator,
    disable_telemetry_events,
    enable_telemetry_events,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
)
from workbench.compat.onnxruntime.providers import (
    get_all_providers,
    get_available_providers,
    get_device,
)
from workbench.compat.onnxruntime.session import InferenceSession
from workbench.compat.onnxruntime.values import OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtExecutionProviderDevicePolicy",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "create_and_register_allocator",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]

__version__ = version("onnx-workbench")
