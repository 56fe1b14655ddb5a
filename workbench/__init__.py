"""Open an ONNX model, look inside it, train it live and export it again.
The examples in all docstrings use the names below.

The names in `__init__.pyi` are public, and so are those that the modules among them list in
`__all__`. All other modules are internal.

>>> import workbench as wb
>>> data = wb.data.moons()
>>> feeds = {"input": data.x[:8], "labels": data.y[:8]}
>>> model = wb.nn.sequential((2,), [wb.nn.Dense(8), wb.nn.ReLU(), wb.nn.Dense(2)])
>>> session = wb.TrainingSession(model)
"""

import lazy_loader

# numba, Jupyter and matplotlib take seconds to import, so each name waits until it is used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
