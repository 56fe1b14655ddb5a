"""Sweeps and data-parallel training on a Dask cluster. It needs the extra `cluster`.

>>> settings = {"learning_rate": [0.01, 0.1]}
>>> runs = wb.cluster.sweep(model, data, settings, client=client)  # a Dask client
"""

from importlib.util import find_spec

import lazy_loader

from workbench.errors import MissingExtraError

# Late, so that `from workbench import *` works without Dask, and a worker loads no pandas.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    lacking = [module for module in ("distributed", "threadpoolctl") if not find_spec(module)]
    if lacking and name in __all__:
        raise MissingExtraError(
            f"workbench.cluster needs Dask, but {lacking[0]!r} is not installed. In a clone of "
            'the project, run: pip install ".[cluster]"'
        )
    return _load(name)
