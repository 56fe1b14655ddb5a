"""What the dashboard's panels measure, as plain data. A buffer is a named copy of the parameters,
and None in its place means the current ones.

>>> wb.analysis.dead_units(session, data)
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
