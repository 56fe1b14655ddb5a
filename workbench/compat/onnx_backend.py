"""The interface of `onnx.backend.base.Backend`, at module level, as ONNX's test runner takes it.

>>> import onnx
>>> from workbench.compat import onnx_backend
>>> onnx_backend.prepare(onnx.load("model.onnx")).run([data.x])
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from workbench.data.owners import graph_of
from workbench.engine.support import require_support
from workbench.errors import ArgumentError, FeedError, WorkbenchError, quoted
from workbench.model.model import Model, load
from workbench.operators.mode import Sampling, sampling
from workbench.primitives.tensor import setting

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(BackendRep):
    def __init__(self, model: Model) -> None:
        require_support(graph_of(model))
        self._model, self._sampling = model, Sampling.as_onnxruntime(graph_of(model).random_nodes)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the graph's order, a dict, or one array."""
        names = list(self._model.inputs)
        if isinstance(inputs, list | tuple):
            if len(inputs) > len(names):
                raise FeedError(f"Got {len(inputs)} inputs, but the model has {quoted(names)}.")
            inputs = dict(zip(names, inputs, strict=False))
        with setting(sampling, self._sampling):
            results = self._model.run(inputs)
        return _as_tuple(results, [v.name or "" for v in graph_of(self._model).ir.graph.outputs])


def _as_tuple(results: Mapping[str, Any], names: Sequence[str]) -> tuple[Any, ...]:
    return namedtupledict("Outputs", names)(*(results[name] for name in names))


class _Backend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether the device is the CPU."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether `prepare` takes it."""
        try:
            cls.prepare(model, device, **kwargs)
        except WorkbenchError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> _Prepared:
        """Opens a model, to `run` it many times. `engine` and `data_dir` are as in
        `workbench.load`.
        """
        if not cls.supports_device(device):
            raise ArgumentError(f"Only the device 'CPU' is supported, not {device!r}.")
        options = {name: kwargs[name] for name in ("engine", "data_dir") if name in kwargs}
        return _Prepared(load(model, **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node on tensors, at the keyword `opset_version` or else at the newest."""
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        helper, outputs = onnx.helper, [name for name in node.output if name]
        graph = helper.make_graph(
            [node],
            "node",
            [],
            # The outputs' types are only known once the node has run, and nothing reads these.
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
            [onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in given.items()],
        )
        versions = (v.since_version for v in onnx.defs.get_all_schemas() if v.domain == node.domain)
        opset = helper.make_opsetid(
            node.domain, kwargs.get("opset_version") or max(versions, default=1)
        )
        return cls.prepare(helper.make_model(graph, opset_imports=[opset]), device).run([])


is_compatible = _Backend.is_compatible
prepare = _Backend.prepare
run_model = _Backend.run_model
run_node = _Backend.run_node
supports_device = _Backend.supports_device
