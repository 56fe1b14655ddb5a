"""The dashboard's panels, which also work alone. Each takes the arguments of `Workbench`, or a
dashboard to share, and has `.close()`.

Their traits are internal.

>>> panel = wb.widgets.CurvesPanel(session, data)
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
