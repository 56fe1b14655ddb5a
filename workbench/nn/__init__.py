"""Builds standard ONNX models from layers.

>>> layers = [wb.nn.Conv2d(8, 3), wb.nn.ReLU(), wb.nn.GlobalAvgPool(), wb.nn.Dense(10)]
>>> cnn = wb.nn.sequential((1, 28, 28), layers)
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
