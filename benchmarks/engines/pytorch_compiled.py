from collections.abc import Callable
from functools import partial

import torch
from torch._inductor import config

from benchmarks.engines import pytorch

config.freezing = True  # for inference: folds BatchNorm and packs the weights


def _compiled(function: Callable) -> Callable:
    torch.compiler.reset()  # the last job's shapes must not make this one's dynamic
    return torch.compile(function, dynamic=False)


trainer = partial(pytorch.trainer, compiler=_compiled)
predictor = partial(pytorch.predictor, compiler=_compiled)
