"""Carries `ModelProto.training_info`, which `onnx_ir` has no place for, from loading to saving.

Its graphs continue the main graph and refer to its values by name. So it is written only while
those are as they were.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import onnx
import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.graph.contents import values_by_name
from workbench.graph.io.external import ExternalData
from workbench.graph.io.preparing import graphs_in
from workbench.graph.metadata import TRAINING_INFO
from workbench.graph.types import Dimension, shape_of


class _Declared(NamedTuple):
    is_initializer: bool
    dtype: ir.DataType | None
    shape: tuple[Dimension, ...] | None

    @classmethod
    def of(cls, value: ir.Value) -> "_Declared":
        return cls(value.is_initializer(), value.dtype, shape_of(value))

    def is_met_by(self, value: ir.Value | None) -> bool:
        """What either leaves open, such as a batch size that was made free, is no difference."""
        if value is None or (self.is_initializer and not value.is_initializer()):
            return False
        if self.dtype and value.dtype and self.dtype != value.dtype:
            return False
        if self.shape is None or (shape := shape_of(value)) is None:
            return True
        sizes = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(
            old == new for old, new in sizes if isinstance(old, int) and isinstance(new, int)
        )


class _Kept(NamedTuple):
    steps: tuple[bytes, ...]
    values: dict[str, _Declared]
    """Those of the main graph that it refers to."""
    operands: set[str]
    """The names that its nodes compute with. A Gradient node only says where to differentiate."""
    own_names: set[str]
    functions: dict[ir.OperatorIdentifier, int]
    """The number of inputs of each that it calls."""


def keep(model: ir.Model, steps: Sequence[onnx.TrainingInfoProto], folder: Path | None) -> None:
    """To be called before any edit."""
    if not steps:
        return
    steps = [deepcopy(step) for step in steps]
    graphs = [g for step in steps for part in _parts(step) for g in graphs_in(part)]
    try:
        _inline_tensors(graphs, ExternalData(folder, mapped=False))
    except (WorkbenchError, ValueError):
        return  # the model itself does not need what is missing
    nodes = [node for graph in graphs for node in graph.node]
    values = values_by_name(model.graph)
    referred = {name for step in steps for name in _references(step)}
    defined = {name for step in steps for name in _definitions(step.algorithm)}
    called = {(node.domain, node.op_type, node.overload) for node in nodes}
    model.graph.meta[TRAINING_INFO] = _Kept(
        tuple(step.SerializeToString() for step in steps),
        {name: _Declared.of(values[name]) for name in referred & values.keys()},
        {name for node in nodes if not _is_gradient(node) for name in node.input},
        defined - values.keys(),
        {name: len(model.functions[name].inputs) for name in called & model.functions.keys()},
    )


def still_valid(model: ir.Model) -> tuple[bytes, ...]:
    """The serialised steps. Each may depend on those before, so it is all of them or none."""
    kept: _Kept | None = model.graph.meta.get(TRAINING_INFO)
    if kept is None:
        return ()
    values = values_by_name(model.graph)
    functions = {name: len(function.inputs) for name, function in model.functions.items()}
    valid = (
        all(declared.is_met_by(values.get(name)) for name, declared in kept.values.items())
        and kept.own_names.isdisjoint(values)
        and kept.functions.items() <= functions.items()
    )
    return kept.steps if valid else ()


def drop_if_it_computes_with(model: ir.Model, name: str) -> None:
    """For a value that keeps its name but changes its meaning."""
    if (kept := model.graph.meta.get(TRAINING_INFO)) and name in kept.operands:
        del model.graph.meta[TRAINING_INFO]


def _parts(step: onnx.TrainingInfoProto) -> tuple[onnx.GraphProto, ...]:
    return step.initialization, step.algorithm


def _is_gradient(node: onnx.NodeProto) -> bool:
    return (node.domain, node.op_type) == ("ai.onnx.preview.training", "Gradient")


def _references(step: onnx.TrainingInfoProto) -> Iterator[str]:
    yield from (binding.key for binding in (*step.initialization_binding, *step.update_binding))
    yield from (binding.value for binding in step.update_binding)
    for graph in graphs_in(step.algorithm):
        yield from (value.name for value in graph.output)
        for node in graph.node:
            yield from node.input
            for attribute in node.attribute if _is_gradient(node) else ():
                yield from (x.decode(errors="replace") for x in (attribute.s, *attribute.strings))


def _definitions(algorithm: onnx.GraphProto) -> Iterator[str]:
    for graph in graphs_in(algorithm):
        yield from (value.name for value in graph.input)
        yield from (tensor.name for tensor in graph.initializer)
        yield from (name for node in graph.node for name in node.output if name)


def _inline_tensors(graphs: list[onnx.GraphProto], external: ExternalData) -> None:
    """The model may be saved to another folder."""
    for graph in graphs:
        for tensor in [*graph.initializer, *(a.t for node in graph.node for a in node.attribute)]:
            if onnx.external_data_helper.uses_external_data(tensor):
                outside = ir.serde.deserialize_tensor(tensor)
                assert isinstance(outside, ir.ExternalTensor)
                tensor.raw_data = external.read(outside).tobytes()
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")
