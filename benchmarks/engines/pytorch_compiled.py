from functools import partial

from benchmarks.engines import pytorch

prepare = partial(pytorch.prepare, compiled=True)
