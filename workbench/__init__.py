"""Open an ONNX model, look inside it, train it live and export it again.

The names below are public, and so are those that the modules among them list in `__all__`. All
other modules are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from workbench import data, losses, nn, ops, schedules
from workbench.errors import WorkbenchError
from workbench.graph.types import TensorType
from workbench.kernels.pool import set_num_threads
from workbench.model.model import Model, load
from workbench.operators.registry import register_operator
from workbench.primitives.tensor import Tensor
from workbench.training.callbacks import Callback, EarlyStopping
from workbench.training.history import History
from workbench.training.optimizers import SGD, Adagrad, Adam, AdamW, RMSprop
from workbench.training.runner import Runner
from workbench.training.session import TrainingSession
from workbench.training.timeline import Timeline

if TYPE_CHECKING:
    from workbench import analysis, cluster, plots, widgets
    from workbench.widgets.dashboard import Workbench

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "Callback",
    "EarlyStopping",
    "History",
    "Model",
    "RMSprop",
    "Runner",
    "Tensor",
    "TensorType",
    "Timeline",
    "TrainingSession",
    "Workbench",
    "WorkbenchError",
    "analysis",
    "cluster",
    "data",
    "load",
    "losses",
    "nn",
    "ops",
    "plots",
    "register_operator",
    "schedules",
    "set_num_threads",
    "widgets",
]


def __getattr__(name: str) -> Any:
    # Jupyter and matplotlib take long to import, so they wait until they are used.
    if name == "Workbench":
        return import_module("workbench.widgets.dashboard").Workbench
    if name in __all__:
        return import_module(f"workbench.{name}")
    raise AttributeError(f"module 'workbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
