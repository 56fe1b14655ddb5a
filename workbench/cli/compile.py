"""`workbench compile`"""

import pkgutil
from importlib import import_module

import numpy as np

from workbench import nn
from workbench.backends import cpu
from workbench.backends.cpu.codegen.library import cache_folder
from workbench.backends.cpu.kernel import NativeFunction
from workbench.cli.reporting import note
from workbench.training.session import TrainingSession


def compile_kernels() -> None:
    """Compile the kernels for this processor now, so that no first run waits for them."""
    compiled = {function.address for function in _numba_functions()}
    _train_typical_models()
    note(f"{len(compiled)} kernels are ready in '{cache_folder()}'.")


def _numba_functions() -> list[NativeFunction]:
    modules = pkgutil.walk_packages(cpu.__path__, f"{cpu.__name__}.")
    values = [value for module in modules for value in vars(import_module(module.name)).values()]
    return [value for value in values if isinstance(value, NativeFunction)]


def _train_typical_models() -> None:
    """Loops are generated for each expression, so only the common ones can be made ahead."""
    dense = [nn.Flatten(), nn.Dense(64), nn.ReLU(), nn.Dense(10)]
    convolution = [nn.Conv2d(16, 3), nn.BatchNorm(), nn.ReLU(), nn.MaxPool2d(2)]
    images, labels = np.zeros((64, 1, 28, 28), np.float32), np.zeros(64, np.int64)
    for layers in (dense, [*convolution, *dense]):
        session = TrainingSession(nn.sequential(images.shape[1:], layers))
        session.fit((images, labels), validation=(images, labels), progress=False)
