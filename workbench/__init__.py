"""Open an ONNX model, look inside it, train it live and export it again.

The names in `__init__.pyi` are public, and so are those that the modules among them list in
`__all__`. All other modules are internal.
"""

import lazy_loader

# numba, Jupyter and matplotlib take seconds to import, so each name waits until it is used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
