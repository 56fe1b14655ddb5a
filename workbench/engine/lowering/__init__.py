"""How each primitive becomes views and kernel calls. Importing a family registers its rules."""

from importlib import import_module
from pkgutil import iter_modules

for _family in iter_modules(__path__, f"{__name__}."):
    import_module(_family.name)
