from .fitting import fit as fit
from .settings import LogUniform as LogUniform
from .settings import Uniform as Uniform
from .sweeping import sweep as sweep
