"""Sweeps and data-parallel training on a Dask cluster. It needs the extra `cluster`."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from workbench.errors import MissingExtraError

if TYPE_CHECKING:
    from workbench.cluster.fitting import fit
    from workbench.cluster.settings import LogUniform, Uniform
    from workbench.cluster.sweeping import sweep

__all__ = ["LogUniform", "Uniform", "fit", "sweep"]

_HOMES = {"LogUniform": "settings", "Uniform": "settings", "fit": "fitting", "sweep": "sweeping"}


def __getattr__(name: str) -> Any:
    # Late, so that `from workbench import *` works without Dask, and a worker loads no pandas.
    if name not in _HOMES:
        raise AttributeError(f"module 'workbench.cluster' has no attribute {name!r}")
    if lacking := [module for module in ("distributed", "threadpoolctl") if not find_spec(module)]:
        raise MissingExtraError(
            f"workbench.cluster needs Dask, but {lacking[0]!r} is not installed. In a clone of "
            'the project, run: pip install ".[cluster]"'
        )
    return getattr(import_module(f"workbench.cluster.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
