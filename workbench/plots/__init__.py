"""The dashboard's pictures, as matplotlib figures. Those with a namesake in `analysis` draw its
result.

>>> session.fit(data, epochs=3)
>>> wb.plots.training_curves(session).savefig("curves.png")
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
