"""Open an ONNX model, look inside it, train it live and export it again.

The names below are public, and so are those that the modules among them list in `__all__`. All
other modules are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench import analysis, cluster, data, losses, nn, ops, plots, schedules, widgets
    from workbench.backends.cpu.runtime.threads import set_num_threads
    from workbench.errors import WorkbenchError
    from workbench.graph.types import TensorType
    from workbench.model.model import Model, load
    from workbench.operators.registry import register_operator
    from workbench.primitives.tensor import Tensor
    from workbench.training.history import History
    from workbench.training.loop.callbacks import Callback, EarlyStopping
    from workbench.training.loop.runner import Runner
    from workbench.training.optimizers import SGD, Adagrad, Adam, AdamW, RMSprop
    from workbench.training.session import TrainingSession
    from workbench.training.timeline.timeline import Timeline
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

_HOMES = {
    "errors": ["WorkbenchError"],
    "graph.types": ["TensorType"],
    "backends.cpu.runtime.threads": ["set_num_threads"],
    "model.model": ["Model", "load"],
    "operators.registry": ["register_operator"],
    "primitives.tensor": ["Tensor"],
    "training.loop.callbacks": ["Callback", "EarlyStopping"],
    "training.history": ["History"],
    "training.optimizers": ["SGD", "Adagrad", "Adam", "AdamW", "RMSprop"],
    "training.loop.runner": ["Runner"],
    "training.session": ["TrainingSession"],
    "training.timeline.timeline": ["Timeline"],
    "widgets.dashboard": ["Workbench"],
}


def __getattr__(name: str) -> Any:
    # numba, Jupyter and matplotlib take seconds to import, so each waits until it is used.
    if name not in __all__:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    home = next((home for home, names in _HOMES.items() if name in names), None)
    module = import_module(f"workbench.{home or name}")
    globals()[name] = getattr(module, name) if home else module
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
