"""One or more small uses of each operator, by family. Inputs stay clear of kinks and poles."""

from importlib import import_module
from pkgutil import iter_modules

CASES = [
    case
    for family in iter_modules(__path__)
    for case in import_module(f"{__name__}.{family.name}").CASES
]
