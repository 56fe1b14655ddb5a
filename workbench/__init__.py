"""Open an ONNX model, look inside it, train it live and export it again.

The names below, and those of `workbench.nn` and `workbench.data`, are public. All other modules
are internal.
"""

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

if TYPE_CHECKING:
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
    "TrainingSession",
    "Workbench",
    "WorkbenchError",
    "data",
    "load",
    "losses",
    "nn",
    "ops",
    "register_operator",
    "schedules",
    "set_num_threads",
]


def __getattr__(name: str) -> Any:
    # Jupyter's modules take long to import, so they wait until the dashboard is used.
    if name == "Workbench":
        from workbench.widgets.dashboard import Workbench

        return Workbench
    raise AttributeError(f"module 'workbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
