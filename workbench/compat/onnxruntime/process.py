"""ONNX Runtime's settings for the whole process."""

from collections.abc import Sequence
from operator import index

import numpy as np
import onnx_ir as ir

from workbench.backends.cpu.runtime.threads import default_thread_count, set_num_threads
from workbench.errors import whole_number
from workbench.operators.mode import Sampling

_seed: int | None = None


def set_seed(seed: int) -> None:
    """For the random operators of later sessions, unless all have seeds of their own."""
    global _seed
    _seed = index(seed) % 2**64


def sampling_for(random_nodes: Sequence[ir.Node]) -> Sampling | None:
    sampling = Sampling.as_onnxruntime(random_nodes)
    if sampling and _seed is not None and any("seed" not in n.attributes for n in random_nodes):
        return sampling._replace(generator=np.random.default_rng(_seed))
    return sampling


def set_global_thread_pool_sizes(intra_op_num_threads: int, inter_op_num_threads: int = 0) -> None:
    """Up to the number of cores. 0 leaves the count as it is."""
    if threads := whole_number("intra_op_num_threads", intra_op_num_threads, minimum=0):
        set_num_threads(min(threads, default_thread_count()))


def _ignore(*arguments: object, **keywords: object) -> None:
    """Has no effect: there is no log, telemetry, library to load or allocator to choose."""


set_default_logger_severity = set_default_logger_verbosity = _ignore
disable_telemetry_events = enable_telemetry_events = preload_dlls = _ignore
create_and_register_allocator = _ignore


class OrtArenaCfg:
    """Only for `create_and_register_allocator`, which has no effect."""

    __init__ = _ignore


class OrtMemoryInfo:
    """Only for `create_and_register_allocator`, which has no effect."""

    __init__ = _ignore
