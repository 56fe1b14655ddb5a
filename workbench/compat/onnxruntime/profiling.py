"""A session's profile, as ONNX Runtime's file of Chrome trace events."""

import json
import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from workbench.compat.onnxruntime.providers import CPU
from workbench.data.owners import graph_of
from workbench.files import replacing
from workbench.model.model import Model


class Profiler:
    def __init__(self, prefix: str) -> None:
        self.start_ns, self._origin = time.time_ns(), time.perf_counter()
        self._path = f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self.start_ns % 10**9}.json"
        self._events: list[dict[str, Any]] = []
        self._last: tuple[Mapping[str, Any], float] | None = None

    @contextmanager
    def timing_run(self, feeds: Mapping[str, Any]) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._add("Session", "model_run", start, time.perf_counter() - start)
        self._last = deepcopy(feeds), start  # bound memory may be gone by the end

    def write(self, model: Model) -> str:
        """A run is one native call, so the steps of the last one are timed again, one by one."""
        graph = graph_of(model)
        if self._last and graph.inputs.keys() <= self._last[0].keys():
            feeds, start = self._last
            operators = {name: node.op_type for node, name in graph.node_ids.items()}
            for step in model.profile(feeds).rows:
                details = {"op_name": operators.get(step.node, step.step), "provider": CPU}
                self._add("Node", f"{step.node}_kernel_time", start, step.seconds, **details)
                start += step.seconds
        with replacing(self._path, None) as file:
            file.write(json.dumps(self._events, indent=0).encode())
        return self._path

    def _add(self, category: str, name: str, start: float, seconds: float, **details: str) -> None:
        where = {"cat": category, "pid": os.getpid(), "tid": threading.get_native_id()}
        when = {"dur": round(1e6 * seconds), "ts": round(1e6 * (start - self._origin)), "ph": "X"}
        self._events.append({**where, **when, "name": name, "args": details})
